import type { Either } from 'fp-ts/lib/Either.js'
import { toError } from '../../core/classification/to-error.ts'
import { fanOutSchema, type FanOutOptions } from '../../core/concurrency/fan-out.ts'
import { cancelled, getPropertySafely, type Cancelled, type Failed } from '../../core/errors.ts'
import {
  callback,
  positiveDuration,
  resolveOptions,
  validateOption,
  type Rule,
  type Schema,
} from '../../core/instance/options.ts'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import { isAsyncIterable, isIterable } from '../../core/result.ts'
import { StarvationDetector } from '../../core/time/starvation-detector.ts'
import type { Source } from '../../core/types.ts'
import { InputReader } from './input-reader.ts'
import { ItemScheduler } from './item-scheduler.ts'
import { ProgressTimer } from './progress-timer.ts'
import { WeakSignalWatch } from './weak-signal-watch.ts'

/** The options of `traverseStream`. */
export interface TraverseStreamOptions extends FanOutOptions {
  /** Stops the reading and cancels the running items, whose results are still yielded. */
  readonly signal?: AbortSignal | undefined
  /** How long items may run without a success, excluding server delays, rate limits and polls. Default 600 000. */
  readonly outageTimeoutMs?: number | undefined
}

/** The result of one item of `traverseStream`. `index` is its position in the input. */
export interface ItemResult<I, E, A> {
  readonly item: I
  readonly index: number
  readonly result: Either<E, A>
}

interface Settings {
  readonly concurrency: number
  readonly signal: AbortSignal | undefined
  readonly outageTimeoutMs: number
}

const traverseStreamSchema: Schema<Settings> = {
  kind: 'traverseStream',
  fields: {
    concurrency: fanOutSchema.fields.concurrency,
    signal: {
      rule: {
        allowed: 'an AbortSignal',
        test: (value) => callback.test(getPropertySafely(value, 'addEventListener')),
      },
    },
    outageTimeoutMs: { rule: positiveDuration, byDefault: 600_000 },
  },
}

const itemsRule: Rule = {
  allowed: 'an iterable or an async iterable',
  test: (value) => isAsyncIterable(value) || isIterable(value),
}

const createOutageError = (timeoutMs: number): Error =>
  toError({
    _tag: 'TimedOut',
    message: `traverseStream: no item succeeded within outageTimeoutMs (${timeoutMs} ms); the rest of the input is unread`,
    name: 'traverseStream',
    timeoutMs,
  })

/** `onLeave` is called as soon as the consumer ends the iteration. */
interface Consumer {
  onLeave?: () => void
}

/** A generator defers `return` and `throw` until its pending `next` has settled, which an outage can delay for long. */
const reportLeaving = <G extends AsyncGenerator>(generator: G, consumer: Consumer): G => {
  for (const method of ['return', 'throw'] as const) {
    const end = generator[method].bind(generator)
    generator[method] = (argument: unknown) => {
      consumer.onLeave?.()
      return end(argument)
    }
  }
  return generator
}

async function* generateResults<I>(
  items: Iterable<I> | AsyncIterable<I>,
  createSource: (item: I, index: number) => Source<unknown, unknown>,
  { concurrency, signal, outageTimeoutMs }: Settings,
  consumer: Consumer,
): AsyncGenerator<ItemResult<I, unknown, unknown>, void, undefined> {
  let outageError: Error | undefined
  let wake: (() => void) | undefined
  const onChange = (): void => {
    progressTimer.setBusy(running.size > 0)
    wake?.()
  }
  const stop = (reason: unknown): void => {
    input.close()
    scheduler.cancel(cancelled(reason))
    onChange()
  }
  const starvationDetector = new StarvationDetector()
  const readItems = (): void => {
    while (
      scheduler.capacity > 0 &&
      !input.isEnded &&
      !input.isReading &&
      !starvationDetector.shouldYield(onChange)
    )
      input.readItem()
  }
  const progressTimer = new ProgressTimer(outageTimeoutMs, () =>
    stop((outageError = createOutageError(outageTimeoutMs))),
  )
  const scheduler = new ItemScheduler({
    concurrency,
    callOptions: signal && { signal },
    progressTimer,
    isInputEnded: (): boolean => input.isEnded,
    createSource,
    onChange,
  })
  const input = new InputReader(items, {
    onItem(item) {
      progressTimer.setBusy(true)
      scheduler.addItem(item)
    },
    onChange() {
      readItems()
      if (input.isEnded) onChange()
    },
  })
  const { running, completed } = scheduler
  const watch = signal && new WeakSignalWatch(signal, stop, input.closeIterator)
  const stopForConsumer = (consumer.onLeave = (): void =>
    stop('The consumer of traverseStream has left its loop'))
  try {
    for (;;) {
      readItems()
      const call = completed.first
      // Nothing else may refer to a consumer that waits for a read of the input.
      watch?.setPinned(!call)
      if (call) {
        yield { item: call.item, index: call.index, result: call.result! }
        completed.delete(call)
      } else if (input.isEnded && !input.isReading && running.size === 0) break
      else await new Promise<void>((resolve) => (wake = resolve))
    }
  } finally {
    // If the consumer has left the loop, it owns only the result that it has received.
    if (completed.first) completed.delete(completed.first)
    stopForConsumer()
    for (let call = completed.first; call; call = call.next) closeResources(call.result!)
    watch?.close()
    progressTimer.setBusy(false)
    starvationDetector.cancel()
  }
  if (outageError) throw outageError
  if (input.failure) throw input.failure.cause
}

/**
 * Runs a task for each item with `waitForReady`, and yields one result for each item that it has read, in completion
 * order. It reads the input only as fast as the results are consumed.
 * @param items The inputs. If reading them throws, so does the iterator, after the results of the running items.
 * @param f Returns the source for an item and its index.
 * @param options The concurrency (default 10), a signal and the outage timeout.
 */
export const traverseStream = <I, E = never, A = never>(
  items: Iterable<I> | AsyncIterable<I>,
  f: (item: I, index: number) => Source<E, A>,
  options: TraverseStreamOptions = {},
): AsyncGenerator<ItemResult<I, E | Failed | Cancelled, A>, void, undefined> => {
  validateOption(traverseStreamSchema.kind, 'items', items, itemsRule)
  validateOption(traverseStreamSchema.kind, 'f', f, callback)
  const consumer: Consumer = {}
  const results = generateResults(items, f, resolveOptions(traverseStreamSchema, options), consumer)
  return reportLeaving(results, consumer) as never
}
