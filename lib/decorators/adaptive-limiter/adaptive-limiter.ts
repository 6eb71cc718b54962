import { getCallStart } from '../../core/classification/call-timing.ts'
import { OutcomeClassifier } from '../../core/classification/outcome-classifier.ts'
import { ConcurrencyLimiter, type BulkheadEvent } from '../../core/concurrency/concurrency-limiter.ts'
import { exposePermit } from '../../core/concurrency/nested-calls.ts'
import { getPriorityIndex, PRIORITIES, type Priority } from '../../core/concurrency/priority.ts'
import { getPropertySafely, getTag, type BulkheadFull } from '../../core/errors.ts'
import { getDeadline, isDeadlineExceeded } from '../../core/execution/scope-timing.ts'
import type { CallStart, ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { createBackend } from '../../core/instance/backend.ts'
import { createDecorator } from '../../core/instance/instance.ts'
import { oneOf, resolveOptions, type Schema } from '../../core/instance/options.ts'
import { getError, type Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import type { Decorator } from '../../core/types.ts'
import { LimitController } from './limit-controller.ts'
import { AdaptiveSemaphore, type AdmissionControl } from './adaptive-semaphore.ts'
import { adaptiveLimiterSchema, type AdaptiveLimiterOptions, type AdaptiveSettings } from './options.ts'
import type { Outcome } from './limiter-state.ts'
import type { PoolBackend } from './pool-backend.ts'
import { SamplePool } from './sample-pool.ts'

/** A call that times out within this ratio of the mean deadline is an `earlyTimeout`. */
const EARLY_TIMEOUT_RATIO = 0.95
/** The deadline that is assumed for a call without one is at least this multiple of the no-load latency. */
const MIN_DEADLINE_LATENCY_FACTOR = 2

interface LimitChanged {
  readonly _tag: 'LimitChanged'
  readonly limit: number
}

/** An event of an adaptive limiter: a bulkhead event, or a change of the limit. */
export type AdaptiveLimiterEvent = BulkheadEvent | LimitChanged

/** A bulkhead that derives its concurrency limit from measured latency. Created by `makeAdaptiveLimiter`. */
export class AdaptiveLimiter extends ConcurrencyLimiter<AdaptiveSettings, LimitChanged> {
  declare readonly kind: 'AdaptiveLimiter'
  readonly #controller = new LimitController()
  readonly #pool = this.#createPool()
  readonly #admission: AdmissionControl = this.#pool ?? this.#controller
  /** @internal */
  protected readonly semaphore: AdaptiveSemaphore = new AdaptiveSemaphore(this, this.#admission)
  readonly #classifier = new OutcomeClassifier()
  /** The `timeoutMs` of an inner time limiter, which is known only from its `TimedOut` error. */
  #innerTimeoutMs = Infinity
  #lastEmittedLimit = this.limit

  /** @internal */
  constructor(options: AdaptiveLimiterOptions) {
    super(adaptiveLimiterSchema, options)
  }

  get limit(): number {
    const { minLimit, maxLimit } = this.options
    return Math.min(maxLimit, Math.max(minLimit, Math.ceil(this.#admission.limit)))
  }

  /** @internal */
  run(
    inner: Step,
    scope: Scope,
    done: ResultCallback,
    priority: Priority = scope.settings.priority ?? 'normal',
  ): void {
    const { semaphore } = this
    // Under a limit, a call inside an admitted call is part of it.
    if (this.#admission.limit < Infinity && scope.context.permits?.has(this)) return inner(scope, done)
    const deadlineMs = this.#getDeadlineMs(scope)
    if (this.#controller.recordArrival(deadlineMs, semaphore.queue.size, scope.now())) semaphore.drain()
    this.#pool?.recordArrival(getPriorityIndex(priority), scope.now())
    const { maxQueueSize } = this.options
    const maxWaitMs = this.options.maxWaitMs ?? Math.max(0, this.#admission.state.getMaxWaitMs(deadlineMs))
    const step: Step = (admittedScope, onResult) => this.#runAndRecord(inner, admittedScope, onResult)
    this.runWithPermit(step, scope, done, { maxWaitMs, maxQueueSize }, priority)
    // The permit that this arrival has drawn goes to the head of the queue.
    if (this.#pool && semaphore.queue.first) semaphore.drain()
  }

  /** @internal Whether a call would start now. */
  isReady(): boolean {
    const { semaphore } = this
    if (semaphore.queue.first) return false
    return semaphore.getNextAvailableTime() <= now() || this.#pool?.drawPermit(getPriorityIndex()) === true
  }

  #createPool(): SamplePool | undefined {
    const backend = createBackend<AdaptiveLimiter, PoolBackend>(this)
    return backend && new SamplePool(backend, this.#controller, () => this.#onExchange())
  }

  /** A call that waits without a limit draws again after each exchange, because no other call may arrive. */
  #onExchange(): void {
    const head = this.semaphore.queue.first
    if (head?.scope.settings.waitForReady)
      this.#pool!.recordArrival(getPriorityIndex(head.request.priority), now())
    this.semaphore.drain()
  }

  #getDeadlineMs(scope: Scope): number {
    const deadlineMs = Math.min(getDeadline(scope) - scope.now(), this.#innerTimeoutMs)
    return deadlineMs < Infinity
      ? Math.max(1, deadlineMs)
      : Math.max(this.options.deadlineMs, MIN_DEADLINE_LATENCY_FACTOR * this.#controller.noLoadLatencyMs)
  }

  #runAndRecord(inner: Step, scope: Scope, done: ResultCallback): void {
    const start = getCallStart(scope)
    const call = this.#controller.recordStart(start.time)
    if (this.#admission.limit < Infinity) inner = exposePermit(this, inner)
    inner(scope, (result) => {
      const sample = this.#controller.recordCompletion(
        call,
        this.#classifyOutcome(scope, result, start),
        scope.now(),
      )
      this.#pool?.recordSample(sample)
      if (this.limit !== this.#lastEmittedLimit) {
        this.#lastEmittedLimit = this.limit
        this.emit?.({ _tag: 'LimitChanged', limit: this.limit })
      }
      done(result)
    })
  }

  #classifyOutcome(scope: Scope, result: Result, start: CallStart): Outcome {
    const error = getError(result)
    const latencyMs = scope.now() - start.time
    const isInnerTimeout = !scope.interruption && getTag(error) === 'TimedOut'
    if (isInnerTimeout) this.#innerTimeoutMs = Number(getPropertySafely(error, 'timeoutMs')) || Infinity
    else if (latencyMs > this.#innerTimeoutMs) this.#innerTimeoutMs = Infinity
    const outcomeClass = this.#classifier.classifyCall(scope, result, start)
    if (outcomeClass === 'local' || outcomeClass === 'throttled') return 'other'
    if (outcomeClass !== 'dependencyFailure') return 'response'
    if (!isInnerTimeout && !isDeadlineExceeded(scope)) return 'other'
    return latencyMs < EARLY_TIMEOUT_RATIO * this.#controller.deadlineMs && !isInnerTimeout
      ? 'earlyTimeout'
      : 'timeout'
  }
}

const callSchema: Schema<{ readonly priority: Priority | undefined }> = {
  kind: 'withAdaptiveLimiter',
  fields: { priority: { rule: oneOf(...PRIORITIES) } },
}

/**
 * Creates an adaptive limiter. Share one between all calls to a dependency.
 *
 * @param options The bounds of the limit and of the wait queue.
 */
export const makeAdaptiveLimiter = (options: AdaptiveLimiterOptions = {}): AdaptiveLimiter =>
  new AdaptiveLimiter(options)

/**
 * Runs a call when the concurrency limit permits it, or fails with `BulkheadFull`. Apply it inside a time limiter.
 *
 * @param limiter The result of `makeAdaptiveLimiter`.
 * @param options `priority` overrides the priority of each call.
 */
export const withAdaptiveLimiter = (
  limiter: AdaptiveLimiter,
  options?: { readonly priority?: Priority | undefined },
): Decorator<BulkheadFull> =>
  createDecorator(
    adaptiveLimiterSchema,
    limiter,
    options === undefined ? undefined : resolveOptions(callSchema, options).priority,
  )
