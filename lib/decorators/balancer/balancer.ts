import { getCallStart } from '../../core/classification/call-timing.ts'
import { classifyResult } from '../../core/classification/classify-result.ts'
import { attachFailover } from '../../core/classification/failover.ts'
import type { Failover } from '../../core/result-marks.ts'
import { isFailureClass } from '../../core/classification/types.ts'
import {
  failed,
  getCauseChain,
  isPermanentRejection,
  isRejection,
  type Cancelled,
  type Failed,
  type NoEndpoint,
} from '../../core/errors.ts'
import { runInContext } from '../../core/execution/async-context.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import {
  getEffectiveResult,
  type RecordOutcome,
  type ResultCallback,
  type Scope,
  type Step,
} from '../../core/execution/scope.ts'
import { createTask, getStep, validateSource } from '../../core/execution/task.ts'
import { getEnclosingTokens } from '../../core/idempotency/attempt-group.ts'
import { getClassifier } from '../../core/instance/call-counters.ts'
import { isCustomRejection } from '../../core/instance/custom-part.ts'
import { Instance, validateInstance } from '../../core/instance/instance.ts'
import { text, validateOption, type OptionsInput } from '../../core/instance/options.ts'
import { getError, left, type Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { EndpointAttempts, type EndpointAttempt } from './endpoint-attempts.ts'
import { EndpointSelector } from './endpoint-selector.ts'
import { EndpointSet } from './endpoint-set.ts'
import type { Endpoint } from './endpoint.ts'
import { balancerSchema, type BalancerOptions, type BalancerSettings } from './options.ts'
import { OutlierDetector, type BalancerEvent, type EndpointCall } from './outlier-detector.ts'

/** The state and call counters of an endpoint. */
export interface EndpointMetrics {
  readonly label: string
  readonly isFallback: boolean
  /** `'out'` is ejected and receives only probes while another endpoint is active. `'down'` also enables fallbacks. */
  readonly state: 'in' | 'returning' | 'out' | 'down'
  readonly latencyMs: number
  readonly running: number
  readonly calls: number
  readonly failed: number
}

/** The metrics of each endpoint and fallback, and the number of calls rejected with `NoEndpoint`. */
export interface BalancerMetrics {
  readonly endpoints: readonly EndpointMetrics[]
  readonly refused: number
}

/** A probe that returns a stream counts as a success once the stream has been open for this long. */
const PROBE_STREAM_MS = 5000

/** A client-side load balancer that prefers the endpoint with the lowest expected latency. Created by `makeBalancer`. */
export class Balancer<T> extends Instance<BalancerSettings<T>, BalancerEvent> {
  declare readonly kind: 'Balancer'
  readonly #classifier = getClassifier(this.counters)
  readonly #selector = new EndpointSelector<T>()
  readonly #endpoints = new EndpointSet<T>()
  readonly #attempts = new EndpointAttempts<T>()
  readonly #outlierDetector = new OutlierDetector(this.#selector, this)
  #rejectedCount = 0

  /** @internal */
  constructor(options: BalancerOptions<T>) {
    super(balancerSchema, options)
    this.validateUpdate({})
    this.onUpdate()
  }

  metrics(): BalancerMetrics {
    const time = now()
    const endpoints = this.#endpoints.all.map((endpoint): EndpointMetrics => {
      const { label, isFallback, isEjected, latencyMs, counts } = endpoint
      const state = endpoint.isDown(time)
        ? 'down'
        : isEjected
          ? 'out'
          : endpoint.getSlowStartWeight(time) < 1
            ? 'returning'
            : 'in'
      return { label, isFallback, state, latencyMs, ...counts }
    })
    return { endpoints, refused: this.#rejectedCount }
  }

  /** @internal Also calls `label` for each endpoint, so that an update is atomic. */
  override validateUpdate(changes: OptionsInput<BalancerSettings<T>>): BalancerSettings<T> {
    const settings = super.validateUpdate(changes)
    const { endpoints, fallbacks, label } = settings
    if (label)
      for (const value of [...endpoints, ...fallbacks])
        validateOption(this.kind, 'the result of label', label(value), text)
    return settings
  }

  /** @internal */
  override isAtRest(): boolean {
    return this.counters.running === 0
  }

  /** @internal */
  protected override onUpdate(): void {
    this.#endpoints.applySettings(this.options)
    this.#selector.setEndpoints(this.#endpoints.all)
  }

  /** @internal */
  run(
    _inner: undefined,
    scope: Scope,
    done: ResultCallback,
    createSource: (endpoint: T) => Source<unknown, unknown>,
  ): void {
    this.counters.calls++
    const selector = this.#selector
    const start = getCallStart(scope)
    const tokens = getEnclosingTokens(scope.context.attemptToken).filter(({ group }) => !group.hasEnded)
    const endpoint = selector.selectEndpoint(start.time, this.#attempts.getTried(tokens))
    if (!endpoint) return done(this.#rejectCall())
    let step: Step
    try {
      step = getStep(runInContext(scope.context, createSource, endpoint.value))
    } catch (cause) {
      return done(left(failed(cause)))
    }
    const call: EndpointCall<T> = {
      endpoint,
      startedAt: start.time,
      isProbe: endpoint.isEjected,
      isSlow: false,
    }
    const attempt: EndpointAttempt = { tokens, startedAt: start.time }
    this.counters.running++
    endpoint.recordStart(selector.getLogicalTime(start.time), selector.roundsPerCall)
    this.#attempts.add(endpoint, attempt)
    this.emit?.({ _tag: 'Chosen', endpoint: endpoint.label })
    const { settings } = scope
    if (settings.waitForReady && this.#canMove(endpoint, attempt))
      scope.settings = { ...settings, waitForReady: false }
    step(scope, (result) => {
      scope.settings = settings
      const hasSucceeded = classifyResult(result).outcomeClass === 'success'
      const recordOutcome = this.#createOutcomeRecorder(call)
      const maxDeferralMs = call.isProbe ? PROBE_STREAM_MS : Infinity
      this.#outlierDetector.recordLatency(call, hasSucceeded, scope.now())
      if (!scope.pendingWork?.streams?.deferOutcome(result, start, recordOutcome, maxDeferralMs))
        recordOutcome(scope, result, start)
      if (hasSucceeded) this.#recordSuccess(endpoint, attempt, scope.now())
      else this.#recordFailure(endpoint, attempt, getEffectiveResult(scope, result), scope)
      done(result)
    })
  }

  /** Whether a retry would move the call if `endpoint` rejected it, which is better than waiting there. */
  #canMove(endpoint: Endpoint<T>, attempt: EndpointAttempt): boolean {
    return (
      attempt.tokens.some(
        ({ failureCount, group }) => failureCount !== undefined && !group.hasStartedOperation,
      ) && this.#planFailover(endpoint, attempt, attempt.startedAt).isImmediate
    )
  }

  #planFailover(endpoint: Endpoint<T>, attempt: EndpointAttempt, time: number): Failover {
    return this.#selector.planFailover(
      time,
      new Map(this.#attempts.getTried(attempt.tokens)).set(endpoint, attempt),
    )
  }

  #createOutcomeRecorder(call: EndpointCall<T>): RecordOutcome {
    return (scope, result, start) => {
      const outcomeClass = this.#classifier.classifyCall(scope, result, start)
      const error = getError(getEffectiveResult(scope, result))
      this.counters.running--
      call.endpoint.counts.running--
      if (isFailureClass(outcomeClass))
        call.endpoint.recordPushback(scope.now(), classifyResult(result).retryAfterMs ?? 0)
      this.#outlierDetector.recordOutcome(call, outcomeClass, error, scope.now())
    }
  }

  #recordSuccess(endpoint: Endpoint<T>, { tokens }: EndpointAttempt, time: number): void {
    this.#attempts.delete(endpoint, tokens)
    for (const [other, { outcomeClass, startedAt, error }] of this.#attempts.getTried(tokens)) {
      if (outcomeClass !== 'endpointError') continue
      this.#attempts.delete(other, tokens)
      this.#outlierDetector.confirmEndpointError(other, startedAt, error, time)
    }
  }

  /** Tells the enclosing retries and breakers about the other endpoints, unless the call should not move. */
  #recordFailure(endpoint: Endpoint<T>, attempt: EndpointAttempt, result: Result, scope: Scope): void {
    const { outcomeClass, retryAfterMs = 0 } = classifyResult(result)
    const error = (attempt.error = getError(result))
    const isRejected = getCauseChain(error).some((cause) => isRejection(cause) || isCustomRejection(cause))
    if (isRejected) {
      // A call that can never fit a rate limit says nothing about other calls to the endpoint.
      const isPermanent = getCauseChain(error).some(isPermanentRejection)
      // A call that waits can return to the endpoint, as after throttling.
      const canReturn = scope.settings.waitForReady && outcomeClass === 'local' && !isPermanent
      attempt.outcomeClass = canReturn ? 'throttled' : 'local'
      if (!isPermanent) endpoint.recordPushback(scope.now(), retryAfterMs)
    } else if (outcomeClass !== 'local') attempt.outcomeClass = outcomeClass
    if (isRejected || isFailureClass(outcomeClass) || outcomeClass === 'endpointError')
      attachFailover(result, this.#planFailover(endpoint, attempt, scope.now()))
  }

  #rejectCall(): Result {
    this.#rejectedCount++
    return left<NoEndpoint>({
      _tag: 'NoEndpoint',
      message: `Balancer "${this.name}" has no endpoints`,
      name: this.name,
    })
  }
}

/**
 * Creates a balancer. Share one between all calls to a dependency.
 *
 * @param options The endpoints, and optionally fallbacks and a label function.
 */
export const makeBalancer = <T>(options: BalancerOptions<T>): Balancer<T> => new Balancer(options)

/**
 * Creates a task that runs on one endpoint. An enclosing retry or hedge sends each attempt to a different endpoint.
 *
 * @param balancer The result of `makeBalancer`.
 * @param createSource Returns the source to run on the selected endpoint.
 */
export const balance = <T, E = never, A = never>(
  balancer: Balancer<T>,
  createSource: (endpoint: T) => Source<E, A>,
): Guarded<E | Failed | Cancelled | NoEndpoint, A> => {
  validateInstance(balancerSchema, balancer)
  validateSource(createSource)
  return createTask((scope, done) =>
    scope.interruption
      ? done(toCancelledResult(scope.interruption))
      : balancer.run(undefined, scope, done, createSource),
  )
}
