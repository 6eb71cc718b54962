import { classifyResult, isSuccess } from '../../core/classification/classify-result.ts'
import { failed, getTag, isObject, type Cancelled, type Failed } from '../../core/errors.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import { getDeadline } from '../../core/execution/scope-timing.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { sleepAsQueueTime } from '../../core/execution/suspend.ts'
import { AttemptGroup, AttemptToken } from '../../core/idempotency/attempt-group.ts'
import { OPEN_GATE, type RetryGate } from '../../core/idempotency/budget.ts'
import { createDecorator, Instance } from '../../core/instance/instance.ts'
import { markReaders, type Failover } from '../../core/result-marks.ts'
import { getError, left, type Result } from '../../core/result.ts'
import { computeDelay } from '../../core/time/backoff.ts'
import type { AnyError, Decorator, Guarded, Source, UnsafeAny } from '../../core/types.ts'
import { retrySchema, type RetryOptions, type RetrySettings, type SharedRetryOptions } from './options.ts'

/** An event of a retry. `error` is undefined if the attempt returned a value. A cancelled call emits no last event. */
export type RetryEvent =
  | { readonly _tag: 'Retrying'; readonly attempt: number; readonly delayMs: number; readonly error: unknown }
  | { readonly _tag: 'Succeeded'; readonly attempts: number }
  | { readonly _tag: 'GaveUp'; readonly attempts: number; readonly error: unknown }

/** Counts of the calls through a retry, and of their extra attempts. */
export interface RetryMetrics {
  readonly succeededWithoutRetry: number
  readonly succeededWithRetry: number
  readonly failedWithoutRetry: number
  readonly failedWithRetry: number
  readonly retries: number
}

/** One attempt of a call, and the delay that preceded it. */
interface RetryCall {
  readonly inner: Step
  readonly scope: Scope
  readonly done: ResultCallback
  readonly token: AttemptToken
  readonly attempt: number
  readonly previousDelayMs: number
}

/** Repeats calls that fail. Made by `makeRetry`. */
export class Retry extends Instance<RetrySettings<UnsafeAny, UnsafeAny>, RetryEvent> {
  declare readonly kind: 'Retry'
  readonly #counts = {
    succeededWithoutRetry: 0,
    succeededWithRetry: 0,
    failedWithoutRetry: 0,
    failedWithRetry: 0,
    retries: 0,
  }

  metrics(): RetryMetrics {
    return { ...this.#counts }
  }

  declare update: (changes: SharedRetryOptions) => void

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback): void {
    const token = new AttemptToken(new AttemptGroup(scope.context.attemptToken, this.options.budget), 0)
    this.counters.calls++
    this.counters.running++
    this.#runAttempt({ inner, scope, done, token, attempt: 1, previousDelayMs: 0 })
  }

  #runAttempt(call: RetryCall): void {
    const { inner, scope, token, attempt } = call
    const { context, settings } = scope
    scope.context = { ...context, attemptToken: token }
    const waitForReady = settings.waitForReady || this.options.maxAttempts === Infinity
    if (attempt !== settings.attempt || waitForReady) scope.settings = { ...settings, attempt, waitForReady }
    inner(scope, (result) => {
      scope.context = context
      scope.settings = settings
      this.#onAttemptResult(call, result, waitForReady)
    })
  }

  #onAttemptResult(call: RetryCall, result: Result, waitForReady: boolean): void {
    if (call.scope.interruption) return this.#completeCall(call, result)
    let hasSucceeded = false
    try {
      const { retryOnResult } = this.options
      const failover = markReaders.findFailover?.(result, call.token.sequenceNumber)
      hasSucceeded =
        retryOnResult && result._tag === 'Right'
          ? !retryOnResult(result.right)
          : isSuccess(result) && !failover
      if (
        !hasSucceeded &&
        this.#isRetryable(call.token, result, failover) &&
        this.#tryScheduleRetry(call, result, failover, waitForReady)
      )
        return
    } catch (cause) {
      call.scope.disposer.dispose(result)
      result = left(failed(cause))
    }
    this.#recordFinalResult(call, result, hasSucceeded)
  }

  /** By default, an endpoint error or a local rejection is retried if another endpoint can take the call. */
  #isRetryable(token: AttemptToken, result: Result, failover: Failover | undefined): boolean {
    if (token.group.hasStartedOperation || markReaders.isNonRepeatable?.(result, token.sequenceNumber))
      return false
    const { retryOn, retryOnResult } = this.options
    const { outcomeClass, repeatable = true } = classifyResult(result)
    const canMove = failover?.delayMs !== undefined
    return result._tag === 'Left'
      ? repeatable && (retryOn(result.left) || (canMove && !this.explicitOptions.retryOn))
      : !!retryOnResult || (outcomeClass === 'endpointError' ? canMove : repeatable)
  }

  /** Schedules the next attempt if `maxAttempts`, the limits on the delay and the budget permit it. */
  #tryScheduleRetry(
    call: RetryCall,
    result: Result,
    failover: Failover | undefined,
    waitForReady: boolean,
  ): boolean {
    const { scope, token, attempt, previousDelayMs } = call
    const { maxAttempts, backoff, maxDelayMs, budget } = this.options
    const error = getError(result)
    const { outcomeClass, retryAfterMs = 0 } = classifyResult(result)
    // A waiting call inside this attempt marks the token too, but exempts no retry that does not wait.
    const isInOutage = waitForReady && token.isInOutage
    const isCounted =
      !isInOutage &&
      !(waitForReady && (outcomeClass === 'throttled' || (failover?.isImmediate && outcomeClass === 'local')))
    const failureCount = isInOutage ? 0 : token.failureCount! + Number(isCounted)
    if (failureCount >= maxAttempts) return false
    const pushbackMs = failover?.delayMs ?? retryAfterMs
    // Only the backoff paces a throttled call that got no delay from the server, so it has to grow.
    const backoffAttempt = outcomeClass === 'throttled' && !pushbackMs ? attempt : failureCount || 1
    let delayMs =
      failover?.isImmediate && this.explicitOptions.backoff === undefined
        ? 0
        : Math.min(computeDelay(backoff, backoffAttempt, error, previousDelayMs), maxDelayMs)
    // A circuit is still open at exactly `retryAfterMs`.
    if (pushbackMs >= delayMs) delayMs = pushbackMs + Number(getTag(error) === 'CircuitOpen')
    if (waitForReady ? delayMs === Infinity : delayMs > maxDelayMs) return false
    if (scope.now() + delayMs >= getDeadline(scope) && !scope.settings.waitForReady) return false
    scope.settings.batchItem?.onDelay(pushbackMs)
    // Contention does not indicate overload, and a transaction can only commit by retrying it.
    const isFree = !budget || !isCounted || outcomeClass === 'contention' || failover?.isFree
    const gate = isFree ? OPEN_GATE : budget.authorizeRetry(error, waitForReady)
    if (gate) this.#scheduleRetry(call, result, delayMs, failureCount, gate)
    return !!gate
  }

  #scheduleRetry(
    call: RetryCall,
    result: Result,
    delayMs: number,
    failureCount: number,
    gate: RetryGate,
  ): void {
    const { scope, token, attempt } = call
    const startAttempt = (): void => {
      if (scope.interruption) return this.#completeCall(call, toCancelledResult(scope.interruption))
      // A shared execution that the attempt joined may have started an operation during the backoff.
      if (result._tag === 'Left' && token.group.hasStartedOperation)
        return this.#recordFinalResult(call, result, false)
      const nextToken = new AttemptToken(token.group, failureCount)
      this.#runAttempt({ ...call, token: nextToken, attempt: attempt + 1, previousDelayMs: delayMs })
    }
    token.revoke()
    this.#counts.retries++
    this.emit?.({ _tag: 'Retrying', attempt, delayMs, error: getError(result) })
    scope.disposer.dispose(result)
    sleepAsQueueTime(scope, delayMs, startAttempt, () => gate(scope, startAttempt))
  }

  #recordFinalResult(call: RetryCall, result: Result, hasSucceeded: boolean): void {
    const { scope, token, attempt: attempts } = call
    const { budget } = this.options
    const counts = this.#counts
    this.counters.classifier?.classifyCall(scope, result)
    if (hasSucceeded) {
      if (budget) budget.depositTokens(token.group, scope.now())
      if (attempts === 1) counts.succeededWithoutRetry++
      else counts.succeededWithRetry++
      this.emit?.({ _tag: 'Succeeded', attempts })
    } else {
      if (attempts === 1) counts.failedWithoutRetry++
      else counts.failedWithRetry++
      this.emit?.({ _tag: 'GaveUp', attempts, error: getError(result) })
    }
    this.#completeCall(call, result)
  }

  #completeCall({ token, done }: RetryCall, result: Result): void {
    this.counters.running--
    token.group.end()
    done(result)
  }
}

/**
 * Creates a retry that can be shared, updated and monitored.
 * @param options The number of attempts, the backoff, the predicates and the budget.
 */
export const makeRetry = (options: SharedRetryOptions = {}): Retry => new Retry(retrySchema, options)

type WithoutPredicates = Omit<SharedRetryOptions, 'retryOn' | 'retryOnResult'> & {
  readonly retryOn?: never
  readonly retryOnResult?: never
}

/** In a `flow` the error type is not known yet, but a predicate can still read `_tag`. */
interface Tagged {
  readonly _tag?: string
}

/** An uninhabited type. It lets a `pipe` infer the parameter types of the predicates, while a `flow` stays generic. */
type InferenceSite<E, A> = Source<E, A> & { readonly isNoSource: true }

/**
 * Repeats a call that fails, and returns the result of the last attempt.
 * @param retry A retry, or the options for one.
 */
export function withRetry(retry?: Retry | WithoutPredicates): Decorator<never>
export function withRetry<E = AnyError, A = UnsafeAny>(
  options: RetryOptions<(NoInfer<E> & Tagged) | Failed | Cancelled, NoInfer<A>>,
): <E2 = never, A2 = never>(
  source: Source<E2, A2> | InferenceSite<E, A>,
) => Guarded<E2 | Failed | Cancelled, A2>
export function withRetry(retry: Retry | RetryOptions<UnsafeAny, UnsafeAny> = {}): Decorator<never> {
  return createDecorator(retrySchema, isObject(retry) && 'kind' in retry ? retry : makeRetry(retry))
}
