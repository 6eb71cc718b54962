import { createUsageFailure, type RateLimited } from '../../core/errors.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { Instance } from '../../core/instance/instance.ts'
import { finiteDuration, validateOption } from '../../core/instance/options.ts'
import { left } from '../../core/result.ts'
import { LimitedCall } from './limited-call.ts'
import type { PermitRequest, PermitSource } from './permit-source.ts'
import { limitRule, type RateSettings } from './settings.ts'
import { SlidingWindowLimiter } from './sliding-window-limiter.ts'

/** An event of a rate limiter. */
export type RateLimiterEvent =
  | { readonly _tag: 'Admitted' | 'Queued'; readonly permits: number }
  | { readonly _tag: 'Refused'; readonly permits: number; readonly retryAfterMs: number }
  | { readonly _tag: 'Paused'; readonly durationMs: number }

/** The available permits of a rate limiter, its queue length and its cumulative call counts. */
export interface RateLimiterMetrics {
  /** The requests that could start now. It is `Infinity` while no limit on them is known. */
  readonly available: number
  /** With `adaptive` or `limits`: what remains of each dimension that has a known limit. */
  readonly remaining?: Readonly<Record<string, number>>
  readonly queued: number
  readonly admitted: number
  readonly refused: number
}

/** Limits the number of calls that start in any interval of `periodMs`. Created by `makeRateLimiter`. */
export class RateLimiter extends Instance<RateSettings, RateLimiterEvent> {
  declare readonly kind: 'RateLimiter'
  /** @internal */
  readonly source: PermitSource = this.createSource()
  readonly #counts = { admitted: 0, refused: 0 }

  metrics(): RateLimiterMetrics {
    const { source } = this
    return {
      available: source.getAvailable(),
      queued: source.queued,
      ...this.#counts,
    }
  }

  /**
   * Admits no call for a time, for example after a 429 response. It never shortens a pause in effect.
   *
   * @param durationMs The length of the pause.
   */
  pause(durationMs: number): void {
    validateOption(this.kind, 'durationMs', durationMs, finiteDuration)
    this.source.pause(durationMs)
  }

  /** @internal */
  protected override onUpdate(): void {
    this.source.drain()
  }

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback, permits?: number): void {
    const { cost } = scope.settings
    permits ??= cost?.requests ?? 1
    try {
      if (cost) validateOption(this.kind, 'cost.requests', permits, limitRule)
    } catch (error) {
      return done(left(createUsageFailure(error as Error)))
    }
    this.counters.calls++
    this.acquire(inner, scope, done, permits)
  }

  /** @internal */
  protected createSource(): PermitSource {
    return new SlidingWindowLimiter(this)
  }

  /** @internal */
  protected acquire(inner: Step, scope: Scope, done: ResultCallback, permits: number): void {
    this.source.acquire(new LimitedCall(this, inner, scope, done, permits))
  }

  /** @internal */
  recordAdmission(permits: number): void {
    this.#counts.admitted++
    this.emit?.({ _tag: 'Admitted', permits })
  }

  /** @internal `amounts` is for the message. */
  rejectCall(
    { scope, done, permits }: PermitRequest,
    waitMs: number,
    amounts = `permits: ${permits}, limitForPeriod: ${this.options.limitForPeriod}`,
  ): void {
    if (scope.interruption) return done(toCancelledResult(scope.interruption))
    const retryAfterMs = Math.max(1, Math.ceil(waitMs))
    const message = `Rate limiter "${this.name}" ${waitMs < Infinity ? 'rejected' : 'can never admit'} the call (${amounts})`
    this.#counts.refused++
    this.emit?.({ _tag: 'Refused', permits, retryAfterMs })
    done(left<RateLimited>({ _tag: 'RateLimited', message, name: this.name, retryAfterMs }))
  }
}
