import { getQueueLimits } from '../../core/concurrency/wait-queue.ts'
import {
  bulkheadFull,
  failed,
  getPropertySafely,
  type BulkheadFull,
  type Cancelled,
  type Failed,
} from '../../core/errors.ts'
import { runInContext } from '../../core/execution/async-context.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { createTask, getStep, validateSource } from '../../core/execution/task.ts'
import { Instance, type NameOption } from '../../core/instance/instance.ts'
import {
  finiteDuration,
  integer,
  name,
  validateOption,
  type OptionsInput,
  type Rule,
  type Schema,
} from '../../core/instance/options.ts'
import { left, right, type Result } from '../../core/result.ts'
import { runAfterMicrotasks, setTimer } from '../../core/time/timer.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { Batch } from './batch.ts'
import { Dispatcher } from './dispatcher.ts'

interface Settings extends NameOption {
  /** How long a batch collects keys. Default 0: the calls of one tick. */
  readonly windowMs: number
  /** The maximum number of keys in a batch. Default 1000. */
  readonly maxBatchSize: number
  /** The maximum number of running batches. Default 10. */
  readonly maxConcurrentBatches: number
  /** The maximum number of queued batches. Default 100 000. */
  readonly maxQueueSize: number
}

/** The options of `makeCollapser`. */
export type CollapserOptions = OptionsInput<Settings>

/** A batch returned no value for `key`. It is a client error. */
export interface Missing {
  readonly _tag: 'Missing'
  readonly message: string
  readonly name: string
  readonly key: unknown
  readonly transient: false
}

/** An event of a batch. */
export type CollapserEvent =
  | { readonly _tag: 'BatchStarted'; readonly size: number }
  | { readonly _tag: 'BatchFailed'; readonly error: unknown }

/** The unfinished batches of a collapser, and counts of its calls and batches. */
export interface CollapserMetrics {
  readonly running: number
  readonly calls: number
  readonly batches: number
  readonly failedBatches: number
}

/** Loads many keys in one operation. Keys are compared as in a `Map`: objects by identity. */
export type BatchSource<K, E, A> = (keys: readonly K[]) => Source<E, ReadonlyMap<K, A>>

export const collapserSchema: Schema<Settings> = {
  kind: 'Collapser',
  fields: {
    name,
    windowMs: { rule: finiteDuration, byDefault: 0 },
    maxBatchSize: { rule: integer(1), byDefault: 1000 },
    maxConcurrentBatches: { rule: integer(1), byDefault: 10 },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 100_000 },
  },
}

const mapRule: Rule = {
  allowed: 'a Map',
  test: (value) => typeof getPropertySafely(value, 'has') === 'function',
}

/** Merges calls for single keys into batches. Made by `makeCollapser`. */
export class Collapser<K, E, A> extends Instance<Settings, CollapserEvent> {
  declare readonly kind: 'Collapser'
  readonly #source: BatchSource<K, E, A>
  readonly #dispatcher = new Dispatcher<K>(this.options.maxConcurrentBatches, (batch) =>
    this.#createLoadStep(batch),
  )
  readonly #counts = { batches: 0, failedBatches: 0 }
  /** The batches that are collecting keys, by `waitForReady`. A call that cannot wait must not join one that does. */
  readonly #openBatches = new Map<boolean, Batch<K>>()

  /** @internal */
  constructor(source: BatchSource<K, E, A>, options: CollapserOptions) {
    super(collapserSchema, options)
    validateSource(source)
    this.#source = source
  }

  metrics(): CollapserMetrics {
    const { running, calls } = this.counters
    return { running, calls, ...this.#counts }
  }

  /**
   * Returns a task that adds a key to the next batch and returns its value.
   * @param key The key to load.
   */
  get(key: K): Guarded<E | Failed | Cancelled | Missing | BulkheadFull, A> {
    return createTask((scope, done) => this.run(undefined, scope, done, key))
  }

  /** @internal */
  run(_inner: undefined, scope: Scope, done: ResultCallback, key: K): void {
    if (scope.interruption) return done(toCancelledResult(scope.interruption))
    const batch = this.#getOpenBatch(key, scope)
    if (!batch) return done(left(bulkheadFull(this.name)))
    this.counters.calls++
    batch.addCall(key, scope, (result) => done(this.#selectValue(result, key)))
  }

  /** @internal */
  protected override onUpdate(): void {
    this.#dispatcher.limit.concurrency = this.options.maxConcurrentBatches
  }

  /** Returns a batch with capacity for `key`, or `undefined` if the queue is full. */
  #getOpenBatch(key: K, scope: Scope): Batch<K> | undefined {
    const { maxBatchSize, windowMs } = this.options
    let batch = this.#openBatches.get(scope.settings.waitForReady)
    if (batch && batch.keyReferenceCounts.size >= maxBatchSize && !batch.keyReferenceCounts.has(key)) {
      this.#dispatchBatch(batch)
      batch = undefined
    }
    batch ??= this.#openBatch(scope)
    if (batch && windowMs > 0 && batch.keyReferenceCounts.size + 1 >= maxBatchSize)
      this.#dispatchIfFull(batch)
    return batch
  }

  #openBatch(scope: Scope): Batch<K> | undefined {
    const { maxConcurrentBatches, maxQueueSize, windowMs } = this.options
    const limits = getQueueLimits(scope, { maxQueueSize, maxWaitMs: Infinity })
    if (this.counters.running >= maxConcurrentBatches + limits.maxQueueSize) return undefined
    const batch: Batch<K> = new Batch(scope, (result) => this.#onBatchEnd(batch, result))
    const dispatch = (): void => this.#dispatchBatch(batch)
    this.counters.running++
    this.#openBatches.set(batch.waitForReady, batch)
    batch.windowTimer = windowMs > 0 ? setTimer(windowMs, dispatch) : runAfterMicrotasks(dispatch)
    return batch
  }

  /** A full batch does not wait for the end of `windowMs`. */
  #dispatchIfFull(batch: Batch<K>): void {
    void Promise.resolve().then(
      () => batch.keyReferenceCounts.size >= this.options.maxBatchSize && this.#dispatchBatch(batch),
    )
  }

  /** Returns whether `batch` was open. */
  #closeBatch(batch: Batch<K>): boolean {
    if (this.#openBatches.get(batch.waitForReady) !== batch) return false
    batch.windowTimer?.cancel()
    return this.#openBatches.delete(batch.waitForReady)
  }

  #dispatchBatch(batch: Batch<K>): void {
    if (this.#closeBatch(batch)) this.#dispatcher.enqueueBatch(batch)
  }

  #createLoadStep({ keyReferenceCounts, scope }: Batch<K>): Step {
    const keys = [...keyReferenceCounts.keys()]
    if (keys.length === 0) return (_scope, done) => done(toCancelledResult(scope.interruption!))
    this.#counts.batches++
    this.emit?.({ _tag: 'BatchStarted', size: keys.length })
    try {
      return getStep(runInContext(scope.context, this.#source, keys))
    } catch (cause) {
      return (_scope, done) => done(left(failed(cause)))
    }
  }

  #onBatchEnd(batch: Batch<K>, result: Result | undefined): void {
    this.#closeBatch(batch)
    this.#dispatcher.queue.delete(batch)
    this.counters.running--
    if (result) this.counters.classifier?.classifyCall(batch.scope, result)
    if (result?._tag !== 'Left') return
    this.#counts.failedBatches++
    this.emit?.({ _tag: 'BatchFailed', error: result.left })
  }

  #selectValue(result: Result, key: K): Result {
    if (result._tag === 'Left') return result
    try {
      validateOption(this.kind, 'the value of a batch', result.right, mapRule)
      const values = result.right as ReadonlyMap<K, A>
      const value = values.get(key)
      if (value !== undefined || values.has(key)) return right(value)
    } catch (cause) {
      return left(failed(cause))
    }
    const message = `Collapser "${this.name}": the batch returned no value for the requested key`
    return left<Missing>({ _tag: 'Missing', message, name: this.name, key, transient: false })
  }
}

/**
 * Creates a collapser.
 * @param source Returns the source of a `Map` with the value of each key.
 * @param options The batching window and the limits.
 */
export const makeCollapser = <K, E = never, A = never>(
  source: BatchSource<K, E, A>,
  options: CollapserOptions = {},
): Collapser<K, E, A> => new Collapser(source, options)
