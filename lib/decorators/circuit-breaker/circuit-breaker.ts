import { getCallStart, getExecutionMs } from '../../core/classification/call-timing.ts'
import { exposePermit } from '../../core/concurrency/nested-calls.ts'
import { failed, type CircuitOpen, type Failed } from '../../core/errors.ts'
import {
  getEffectiveResult,
  type CallStart,
  type RecordOutcome,
  type ResultCallback,
  type Scope,
  type Step,
} from '../../core/execution/scope.ts'
import { createBackend } from '../../core/instance/backend.ts'
import { getClassifier } from '../../core/instance/call-counters.ts'
import { createDecorator, Instance, logCallbackError } from '../../core/instance/instance.ts'
import { oneOf, validateOption } from '../../core/instance/options.ts'
import { getError, left, type Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import { setTimer, type Timer } from '../../core/time/timer.ts'
import type { Decorator } from '../../core/types.ts'
import type { CircuitBackend } from './circuit-backend.ts'
import { CircuitWaitQueue, markOutage, tryWaitForCircuit } from './circuit-wait-queue.ts'
import { breakerSchema, type BreakerSettings, type CircuitBreakerOptions } from './options.ts'
import { detectOutage, endOutage, startEarlyProbe } from './outage-transitions.ts'
import { getOutcomeFlags } from './outcome-flags.ts'
import { FAILED } from './sliding-window.ts'
import { createSnapshot, type CircuitBreakerSnapshot } from './snapshot.ts'
import { CircuitStateMachine, STATES, type CircuitState, type Permit } from './state-machine.ts'
import type { CircuitBreakerEvent, CircuitBreakerMetrics } from './types.ts'

/** Rejects calls to a dependency that is failing or slow. Created by `makeCircuitBreaker`. */
export class CircuitBreaker extends Instance<BreakerSettings, CircuitBreakerEvent> {
  declare readonly kind: 'CircuitBreaker'
  /** @internal */
  readonly stateMachine: CircuitStateMachine = new CircuitStateMachine(this)
  /** @internal */
  readonly waitQueue: CircuitWaitQueue = new CircuitWaitQueue(this.stateMachine)
  #halfOpenTimer: Timer | undefined
  readonly #classifier = getClassifier(this.counters)
  readonly #backend = createBackend<CircuitBreaker, CircuitBackend>(this)
  readonly #counts = { succeeded: 0, failed: 0, ignored: 0, refused: 0 }

  get state(): CircuitState {
    return this.stateMachine.advance(now()).state
  }

  metrics(): CircuitBreakerMetrics {
    const { state, window } = this.stateMachine.advance(now())
    const { counts } = window
    window.expire?.(now())
    return {
      state,
      failureRate: this.stateMachine.getRate(counts.failedCalls),
      slowCallRate: this.stateMachine.getRate(counts.slowCalls),
      ...counts,
      running: this.counters.running,
      queued: this.waitQueue.queue.size,
      ...this.#counts,
    }
  }

  /**
   * Makes a manual transition. Entering the current state restarts it.
   *
   * @param state The state to enter.
   */
  transitionTo(state: CircuitState): void {
    validateOption(this.kind, 'state', state, oneOf(...STATES))
    this.stateMachine.outageDetector?.reset()
    if (state === 'open') this.stateMachine.open(now())
    else this.stateMachine.enter(state, now())
    this.#backend?.onManualTransition()
  }

  /** Returns the state and the window as plain JSON, for `restoreCircuitBreaker` in another process. */
  snapshot(): CircuitBreakerSnapshot {
    return createSnapshot(this.stateMachine)
  }

  override subscribe(listener: (event: CircuitBreakerEvent) => unknown): () => void {
    const unsubscribe = super.subscribe(listener)
    this.#scheduleHalfOpen()
    return unsubscribe
  }

  /** Closes the circuit and empties its window. */
  reset(): void {
    this.transitionTo('closed')
    this.emit?.({ _tag: 'Reset' })
  }

  /** @internal */
  onTransition(from: CircuitState, to: CircuitState): void {
    this.#backend?.onTransition(to)
    this.#scheduleHalfOpen()
    if (from !== to) this.emit?.({ _tag: 'StateChanged', from, to })
    this.waitQueue.onTransition()
  }

  /** Reads the state when the wait has passed, so that a subscriber gets the event without any traffic. */
  #scheduleHalfOpen(): void {
    const { epoch, waitMs } = this.stateMachine
    this.#halfOpenTimer?.cancel()
    if (epoch.state === 'open' && this.emit)
      this.#halfOpenTimer = setTimer(Math.max(0, epoch.since + waitMs - now()) + 1, () => this.state).unref()
  }

  /** @internal */
  protected override onUpdate(): void {
    this.stateMachine.applyOptions(now())
    this.#scheduleHalfOpen()
  }

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback): void {
    this.counters.calls++
    ;(this.#backend ?? this).admitOrReject(inner, scope, done)
  }

  /** @internal */
  admitOrReject(inner: Step, scope: Scope, done: ResultCallback): void {
    if (this.explicitOptions.waitDurationInOpenStateMs === undefined && !this.#backend)
      startEarlyProbe(this.stateMachine, scope)
    const permit = this.stateMachine.admit(scope.now())
    if (permit) this.runAdmitted(permit, inner, scope, done)
    else this.waitOrReject(inner, scope, done)
  }

  /** @internal */
  runAdmitted(permit: Permit, inner: Step, scope: Scope, done: ResultCallback): void {
    const start = getCallStart(scope)
    this.counters.running++
    if (permit.epoch) inner = exposePermit(this, inner)
    inner(scope, (result) => {
      // Bound the deferral of a probe, so that an endless stream cannot keep the circuit half-open.
      const isDeferred = scope.pendingWork?.streams?.deferOutcome(
        result,
        start,
        this.#createDeferredRecorder(permit),
        permit.epoch && this.stateMachine.waitMs,
        this.options.failOnResult,
      )
      if (isDeferred) return done(result)
      const failure = this.#completeCall(permit, scope, result, start)
      if (failure) scope.disposer.dispose(result)
      done(failure ? left(failure) : result)
    })
  }

  #createDeferredRecorder(permit: Permit): RecordOutcome {
    return (scope, result, start) => {
      const failure = this.#completeCall(permit, scope, result, start)
      if (failure) logCallbackError(failure.cause)
    }
  }

  /** Records the outcome of a call. Returns `Failed` if a predicate or the backoff throws. */
  #completeCall(permit: Permit, scope: Scope, innerResult: Result, start: CallStart): Failed | undefined {
    const outcomeClass = this.#classifier.classifyCall(scope, innerResult, start)
    const result = getEffectiveResult(scope, innerResult)
    const error = getError(result)
    const endedAt = scope.now()
    let outcome: number | undefined
    let failure: Failed | undefined
    this.counters.running--
    try {
      outcome = getOutcomeFlags(this.options, result, outcomeClass, getExecutionMs(scope, start))
    } catch (cause) {
      // The call is ignored, and its permit is still released.
      failure = failed(cause)
    }
    const isFailure = outcome! & FAILED
    if (outcome === undefined) this.#counts.ignored++
    else if (isFailure) this.#counts.failed++
    else this.#counts.succeeded++
    this.emit?.({
      _tag: outcome === undefined ? 'Ignored' : isFailure ? 'Failed' : 'Succeeded',
      durationMs: endedAt - start.time,
      error,
    })
    try {
      if (isFailure && outcomeClass !== 'throttled') detectOutage(this.stateMachine, start, endedAt, result)
      else if (outcome !== undefined || outcomeClass === 'clientError' || outcomeClass === 'contention')
        endOutage(this.stateMachine, endedAt)
      this.stateMachine.complete(permit, outcome, endedAt, error)
    } catch (cause) {
      failure = failed(cause)
    }
    if (isFailure && this.stateMachine.openings > 0) markOutage(scope)
    permit.onOutcome?.(outcome)
    return failure
  }

  /** @internal */
  waitOrReject(inner: Step, scope: Scope, done: ResultCallback): void {
    const { name, stateMachine, waitQueue } = this
    const readmit: Step = () => (this.#backend ?? this).admitOrReject(inner, scope, done)
    const { state, since } = stateMachine.epoch
    // A call inside a probe is part of it. A copy of the epoch is a permit whose outcome the window ignores.
    if (state === 'half-open' && scope.context.permits?.has(this))
      return this.runAdmitted({ ...stateMachine.epoch }, inner, scope, done)
    if (tryWaitForCircuit(waitQueue, readmit, scope, done)) return
    const retryAfterMs = Math.max(
      1,
      Math.ceil(stateMachine.waitMs - (state === 'open' ? scope.now() - since : 0)),
    )
    this.#counts.refused++
    this.emit?.({ _tag: 'Refused', retryAfterMs })
    done(
      left<CircuitOpen>({
        _tag: 'CircuitOpen',
        message: `Circuit "${name}" is ${state}`,
        name,
        retryAfterMs,
      }),
    )
  }
}

/**
 * Creates a circuit breaker. Share one between all calls to a dependency.
 *
 * @param options The thresholds, the sliding window and the wait in the open state.
 */
export const makeCircuitBreaker = (options: CircuitBreakerOptions = {}): CircuitBreaker =>
  new CircuitBreaker(breakerSchema, options)

/**
 * Records the outcome of each call. While the circuit is open, returns `CircuitOpen` without running the call.
 *
 * @param breaker The result of `makeCircuitBreaker`.
 */
export const withCircuitBreaker = (breaker: CircuitBreaker): Decorator<CircuitOpen> =>
  createDecorator(breakerSchema, breaker)
