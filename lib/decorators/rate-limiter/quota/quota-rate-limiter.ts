import type { ResultCallback, Scope, Step } from '../../../core/execution/scope.ts'
import type { Schema } from '../../../core/instance/options.ts'
import { RateLimiter, type RateLimiterMetrics } from '../fixed-rate-limiter.ts'
import type { AdjustableSource } from '../permit-source.ts'
import type { RateLimiterOptions, RateSettings } from '../settings.ts'
import { QuotaScheduler } from './quota-scheduler.ts'
import { createSource } from './quota-set.ts'
import { MeteredCall } from './metered-call.ts'

/** Adds costs, tenants and learned quotas to a rate limiter. Until it needs one of those, it has no scheduler. */
export class QuotaRateLimiter extends RateLimiter {
  declare readonly source: AdjustableSource
  #scheduler: QuotaScheduler | undefined

  constructor(schema: Schema<RateSettings>, options: RateLimiterOptions) {
    super(schema, options)
    this.#applyOptions()
  }

  override metrics(): RateLimiterMetrics {
    return { ...super.metrics(), ...this.#scheduler?.getMetrics() }
  }

  override isAtRest(): boolean {
    return this.#scheduler?.quotas.isAtRest() ?? this.source.getAvailable() >= this.options.limitForPeriod
  }

  protected override createSource(): AdjustableSource {
    return createSource(this)
  }

  protected override acquire(inner: Step, scope: Scope, done: ResultCallback, permits: number): void {
    const { cost, tenant } = scope.settings
    if (cost || tenant !== undefined) this.#scheduler ??= new QuotaScheduler(this)
    if (this.#scheduler) this.#scheduler.run(inner, scope, done, permits)
    else this.source.acquire(new MeteredCall(this, inner, scope, done, permits))
  }

  protected override onUpdate(): void {
    super.onUpdate()
    this.#applyOptions()
  }

  #applyOptions(): void {
    if (this.#scheduler) this.#scheduler.quotas.applyOptions()
    else if (this.options.adaptive || this.options.limits) this.#scheduler = new QuotaScheduler(this)
  }
}
