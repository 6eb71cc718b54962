import { getPropertySafely, type Cancelled, type Failed } from '../../core/errors.ts'
import { watchSignal } from '../../core/execution/abort-signal.ts'
import { createAttemptStep, type Attempt } from '../../core/execution/attempt.ts'
import { createTask, validateSource } from '../../core/execution/task.ts'
import {
  callback,
  positiveDuration,
  resolveOptions,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import { trackPendingWork } from '../../core/lifetime/pending-work.ts'
import { closeWhenCollected } from '../../core/lifetime/stream-finalizer.ts'
import { streamHandles } from '../../core/lifetime/resource-ownership.ts'
import { createStreamReader, type StreamReader } from '../../core/lifetime/stream-reader.ts'
import { isAsyncIterable, right } from '../../core/result.ts'
import type { Context, Guarded, UnsafeAny } from '../../core/types.ts'
import { getItemError } from './error-item.ts'
import { DEFAULT_IDLE_MS, MonitoredStream } from './monitored-stream.ts'

interface Settings<A> {
  /** The timeout for each item after the first, and for the first read of the returned stream. Default 60 000. */
  readonly idleMs: number
  /** Whether an item completes the call, as opposed to a preamble. By default, every item does, except an error item. */
  readonly isContent: (item: A) => boolean
}

/** The options of `fromStream`. */
export type StreamOptions<A> = OptionsInput<Settings<A>>

type Items<A> = AsyncIterable<A> | ReadableStream<A>

/** The call succeeds at this many items even if none has content. */
const MAX_BUFFERED_ITEMS = 1000

const schema: Schema<Settings<UnsafeAny>> = {
  kind: 'fromStream',
  fields: {
    idleMs: { rule: positiveDuration, byDefault: DEFAULT_IDLE_MS },
    isContent: { rule: callback, byDefault: (item: unknown) => !getItemError(item) },
  },
}

/** The iterator is a separate object, so that it can be garbage collected while a bulkhead retains `stream`. */
const createIterator = <A>(stream: MonitoredStream<A>): AsyncIterableIterator<A> => {
  const iterator: AsyncIterableIterator<A> = {
    next: stream.next.bind(stream),
    return: stream.return.bind(stream),
    [Symbol.asyncIterator]: () => iterator,
  }
  streamHandles.set(iterator, stream.handle)
  closeWhenCollected(iterator, stream.handle)
  return iterator
}

const readUntilContent = async <A>(
  reader: StreamReader<A>,
  attempt: Attempt,
  { idleMs, isContent }: Settings<A>,
): Promise<MonitoredStream<A>> => {
  const { signal } = attempt
  const closeSource = (reason: unknown): void => void trackPendingWork(attempt.scope, reader.close(reason))
  const unwatch = watchSignal(signal, { interrupt: () => closeSource(signal.reason) })
  const items: A[] = []
  const isLastItem = (item: A): boolean => {
    try {
      return items.push(item) >= MAX_BUFFERED_ITEMS || isContent(item)
    } catch (cause) {
      closeSource(cause)
      throw cause
    }
  }
  try {
    for (;;) {
      signal.throwIfAborted()
      const item = await reader.read()
      if (!item.done && !isLastItem(item.value)) continue
      const itemError = item.done && items.map(getItemError).find(Boolean)
      if (itemError) throw itemError
      const stream = new MonitoredStream(reader, items, attempt, idleMs)
      if (item.done) stream.handle.end()
      return stream
    }
  } catch (cause) {
    void reader.close(cause)
    throw cause
  } finally {
    unwatch()
  }
}

/**
 * Creates a task whose value is a stream. It succeeds at the first item with content, so time limiters, retries and
 * hedges cover the wait for that item. Bulkheads and circuit breakers track the stream until it ends.
 * @param open Returns an async iterable or a `ReadableStream`, or a promise of either.
 * @param options `idleMs` and `isContent`.
 */
export const fromStream = <A>(
  open: (context: Context) => Items<A> | PromiseLike<Items<A>>,
  options?: StreamOptions<NoInfer<A>>,
): Guarded<Failed | Cancelled, AsyncIterable<A>> => {
  validateSource(open)
  // Any value can arrive as `options`, as in `array.map(fromStream)`.
  const settings = resolveOptions<Settings<A>>(schema, typeof options === 'object' ? options : {})
  const openStream = async (attempt: Attempt): Promise<AsyncIterableIterator<A>> => {
    const source = await open(attempt)
    if (!isAsyncIterable(source) && !getPropertySafely(source, 'getReader')) {
      const message = `fromStream: the source must be an AsyncIterable, but got a value of type ${typeof source}`
      throw Object.assign(new TypeError(message), { transient: false })
    }
    return createIterator(await readUntilContent(createStreamReader(source), attempt, settings))
  }
  return createTask(createAttemptStep(openStream, right))
}
