import { classifyResult } from '../../core/classification/classify-result.ts'
import { getQueueLimits } from '../../core/concurrency/wait-queue.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { markReaders } from '../../core/result-marks.ts'
import type { Result } from '../../core/result.ts'
import { sequence } from '../../core/sequence.ts'
import type { AdjustPermits, PermitRequest, PermitSource, PermitSourceOwner } from './permit-source.ts'

const MINUTE_MS = 60_000
const HOUR_MS = 60 * MINUTE_MS

/** Bounds a delay from a server, so that a wrong header cannot stop all calls for long. Above a day, it is invalid. */
export const limitServerDelay = (delayMs: number): number =>
  delayMs > 24 * HOUR_MS ? MINUTE_MS : Math.min(delayMs, HOUR_MS)

/** The rate limiter, as its calls see it. */
export interface CallOwner extends PermitSourceOwner {
  readonly kind: string
  readonly name: string
  /** The source of `requests`, which also holds the pause. */
  readonly source: PermitSource
  recordAdmission(permits: number): void
  rejectCall(call: PermitRequest, waitMs: number, reason?: string): void
}

/** A call through a rate limiter. It pauses the limiter if the provider throttles it. */
export class LimitedCall implements PermitRequest {
  declare readonly scope: Scope
  declare readonly done: ResultCallback
  declare readonly permits: number
  declare readonly maxWaitMs: number
  readonly #limiter: CallOwner
  readonly #inner: Step

  constructor(limiter: CallOwner, inner: Step, scope: Scope, done: ResultCallback, permits: number) {
    this.scope = scope
    this.done = done
    this.permits = permits
    this.maxWaitMs = getQueueLimits(scope, limiter.options).maxWaitMs
    this.#limiter = limiter
    this.#inner = inner
  }

  admit(_adjustPermits: AdjustPermits): void {
    const sequenceNumber = sequence.last
    this.#limiter.recordAdmission(this.permits)
    this.#inner(this.scope, (result) => {
      this.recordResult(result, getThrottleDelay(result, sequenceNumber))
      this.done(result)
    })
  }

  reject(waitMs: number): void {
    this.#limiter.rejectCall(this, waitMs)
  }

  /** `throttleDelayMs` is set if the provider throttled the call, and is 0 if it requested no delay. */
  protected recordResult(_result: Result, throttleDelayMs: number | undefined): void {
    if (throttleDelayMs) this.#limiter.source.pause(limitServerDelay(throttleDelayMs))
  }
}

/** A call is not throttled if a balancer inside the rate limiter has another endpoint for it. */
const getThrottleDelay = (result: Result, sequenceNumber: number): number | undefined => {
  const { outcomeClass, retryAfterMs = 0 } = classifyResult(result)
  if (outcomeClass !== 'throttled') return undefined
  const failover = markReaders.findFailover?.(result, sequenceNumber)
  return failover?.isImmediate ? undefined : (failover?.delayMs ?? retryAfterMs)
}
