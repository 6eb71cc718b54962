import { now } from '../../core/time/clock.ts'
import type { PermitRequest, PermitSourceOwner } from '../../decorators/rate-limiter/permit-source.ts'
import { AdjustableWindowLimiter } from '../../decorators/rate-limiter/quota/adjustable-window-limiter.ts'

/** The part of a shared limit that the other replicas are known to have left to this one. */
export interface Allowance {
  readonly permits: number
  readonly expiresAt: number
}

/** Grants a replica's local quota, but no more than its `Allowance` until that expires. */
export class LocalQuotaLimiter extends AdjustableWindowLimiter {
  readonly #getAllowance: () => Allowance

  constructor(owner: PermitSourceOwner, getAllowance: () => Allowance) {
    super(owner)
    this.#getAllowance = getAllowance
  }

  override getAvailable(): number {
    return Math.max(0, super.getAvailable() - this.#getWithheldPermits())
  }

  override tryAcquire(request: PermitRequest): boolean {
    return (
      (this.#getWithheldPermits() === 0 || request.permits <= this.getAvailable()) &&
      super.tryAcquire(request)
    )
  }

  protected override getStartTime(permits: number, time: number): number {
    return Math.max(
      super.getStartTime(permits, time),
      Math.min(
        this.#getAllowance().expiresAt,
        super.getStartTime(permits + this.#getWithheldPermits(), time),
      ),
    )
  }

  #getWithheldPermits(): number {
    const { permits, expiresAt } = this.#getAllowance()
    return now() < expiresAt ? Math.max(0, this.owner.options.limitForPeriod - permits) : 0
  }
}
