import type { Tenant } from '../../../core/concurrency/tenant.ts'
import type { Cost } from '../../../core/types.ts'
import type { AdjustableSource, PermitSourceOwner } from '../permit-source.ts'
import type { RateSettings } from '../settings.ts'
import { getAmount } from './cost.ts'
import { recordTenantArrival, type FairShare } from './fair-share.ts'

/** What a call requires of the quotas. `permits` is its number of requests. */
export interface Demand {
  readonly permits: number
  readonly cost: Cost | undefined
  readonly tenant?: Tenant
}

/** Returns the estimate of `demand` for `dimension`, if it has one. */
export const getEstimate = ({ permits, cost }: Demand, dimension: string): number | undefined =>
  dimension === 'requests' ? permits : getAmount(cost, dimension)

/** The configured limit of one dimension, and the calls that are on their way to its source. */
export class WindowQuota {
  readonly dimension: string
  readonly owner: Pick<PermitSourceOwner, 'options'>
  readonly source: AdjustableSource
  /** The permits of the calls in the scheduler's queue. */
  queuedPermits = 0
  /** The permits of the calls that have left that queue, and that `source` has not granted yet. */
  pendingPermits = 0
  #fairShare: FairShare | undefined

  constructor(dimension: string, owner: Pick<PermitSourceOwner, 'options'>, source: AdjustableSource) {
    this.dimension = dimension
    this.owner = owner
    this.source = source
  }

  get options(): RateSettings {
    return this.owner.options
  }

  get limit(): number {
    return this.owner.options.limitForPeriod
  }

  getPermits(demand: Demand): number {
    return getEstimate(demand, this.dimension) ?? 0
  }

  /** Returns the time in which the limit provides `permits`, by which a fair queue compares dimensions. */
  toServiceMs(permits: number): number {
    const { limitForPeriod, periodMs } = this.owner.options
    return (permits * periodMs) / limitForPeriod
  }

  recordArrival(demand: Demand, time: number): void {
    const arrival = { tenant: demand.tenant, permits: this.getPermits(demand), time }
    this.#fairShare = recordTenantArrival(this.#fairShare, this, this.options, arrival)
  }

  hasQueuedCalls(): boolean {
    return this.queuedPermits > 0
  }

  /** `permits` is negative for a refund. */
  recordUse(tenant: Tenant, permits: number, time: number): void {
    this.#fairShare?.recordUse(tenant, permits, time)
  }

  /** Returns the wait of `demand` behind `queuedRatio` of the queued permits. */
  getWaitMs(demand: Demand, time: number, queuedRatio = 0): number {
    const permits = this.getPermits(demand)
    if (permits === 0) return 0
    return Math.max(
      this.source.getWaitMs(this.pendingPermits + Math.round(queuedRatio * this.queuedPermits) + permits),
      this.#fairShare?.getWaitMs(demand.tenant, permits, time) ?? 0,
    )
  }

  /** Near its limit, a store gets one call at a time. The others stay in the scheduler's queue, which is fair. */
  isBusy(demand: Demand): boolean {
    const permits = this.getPermits(demand)
    return (
      permits > 0 && this.pendingPermits > 0 && this.pendingPermits + permits > this.source.getAvailable()
    )
  }
}
