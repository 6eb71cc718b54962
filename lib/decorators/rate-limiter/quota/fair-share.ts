import { LruMap, type LruNode } from '../../../core/collections/lru-map.ts'
import { getTenantWeight, type Tenant } from '../../../core/concurrency/tenant.ts'
import type { PermitSource } from '../permit-source.ts'
import { NO_LIMIT, type RateLimit, type RateSettings } from '../settings.ts'

/** The part of a limit that heavy tenants leave unused, if no call can wait. It is at most `MAX_RESERVE_CALLS`. */
const RESERVE_RATIO = 0.07
const MAX_RESERVE_CALLS = 32
/** The reserve grows up to this for the large calls of tenants with less than half of the heaviest one's usage. */
const MAX_RESERVE_RATIO = 0.4
const LIGHT_USAGE_RATIO = 0.5
/** Tenants are paced while calls are queued, or the demand is above this ratio of the paced rate. */
const CONTENTION_RATIO = 0.9
/** How far a tenant with no usage may run ahead of the pace, as a ratio of the period. */
const LEAD_RATIO = 0.25
/** How many calls the heaviest tenant may run ahead, so that random gaps between its calls waste no permits. */
const LEAD_CALLS = 1
/** A tenant counts as active for this long after its last call, or for one period if that is longer. */
const ACTIVE_MS = 60_000
const MAX_TENANTS = 10_000

/** A sum whose terms decay exponentially. It approximates the sum over the last period. */
class DecayingSum {
  #value = 0
  #updatedAt = 0

  get(time: number, periodMs: number): number {
    return this.#value && this.#value * Math.exp((this.#updatedAt - time) / periodMs)
  }

  add(amount: number, time: number, periodMs: number): number {
    this.#value = this.get(time, periodMs) + amount
    this.#updatedAt = time
    return this.#value
  }
}

/** The rate limiter, as a `FairShare` sees it. */
export interface FairShareOwner {
  readonly options: RateSettings
  hasQueuedCalls(): boolean
  /** Set if replicas may share the limit. */
  readonly source?: PermitSource
}

interface TenantUsage extends LruNode<Tenant, TenantUsage> {
  /** The admitted permits, divided by the tenant's weight. */
  readonly permits: DecayingSum
  arrivedAt: number
}

/**
 * Shares one window between tenants whose calls cannot wait a whole period. Without it, a heavy tenant takes each
 * permit as it expires. While tenants compete, a virtual scheduler (GCRA) paces all calls, and the lower a tenant's
 * usage is relative to the heaviest one's, the further it may run ahead of that pace.
 */
export class FairShare {
  /** It may change with each arrival. */
  limit: RateLimit
  readonly #owner: FairShareOwner
  /** The active tenants, least recently arrived first. */
  readonly #tenants = new LruMap<Tenant, TenantUsage>()
  readonly #demand = new DecayingSum()
  readonly #usage = new DecayingSum()
  readonly #maxTenantUsage = new DecayingSum()
  /** The time at which the admitted calls would have started at the paced rate. */
  #pacedUntil = 0
  /** The largest recent call of a light tenant. */
  #largeCall = { permits: 0, expiresAt: 0 }

  constructor(owner: FairShareOwner, limit: RateLimit) {
    this.#owner = owner
    this.limit = limit
  }

  recordArrival(tenant: Tenant, permits: number, time: number): void {
    const tenants = this.#tenants
    const { periodMs } = this.limit
    let usage = tenants.get(tenant)
    if (usage) tenants.touch(usage)
    else tenants.set((usage = { key: tenant, permits: new DecayingSum(), arrivedAt: 0 }))
    usage.arrivedAt = time
    this.#demand.add(permits, time, periodMs)
    if (permits >= this.#getLargeCall(time) && this.#getUsageRatio(tenant, time) < LIGHT_USAGE_RATIO)
      this.#largeCall = { permits, expiresAt: time + Math.max(ACTIVE_MS, periodMs) }
    while (tenants.size > MAX_TENANTS || tenants.first!.arrivedAt < time - Math.max(ACTIVE_MS, periodMs))
      tenants.remove(tenants.first!.key)
  }

  recordUse(tenant: Tenant, permits: number, time: number): void {
    const { options } = this.#owner
    const { periodMs } = this.limit
    const usage = this.#tenants
      .get(tenant)
      ?.permits.add(permits / getTenantWeight(options, tenant), time, periodMs)
    const excess = (usage ?? 0) - this.#maxTenantUsage.get(time, periodMs)
    if (excess > 0) this.#maxTenantUsage.add(excess, time, periodMs)
    this.#usage.add(permits, time, periodMs)
    const intervalMs = this.#getIntervalMs(permits, time)
    this.#pacedUntil = intervalMs && Math.max(this.#pacedUntil, time) + permits * intervalMs
  }

  getWaitMs(tenant: Tenant, permits: number, time: number): number {
    const intervalMs = this.#pacedUntil > time ? this.#getIntervalMs(permits, time) : 0
    if (intervalMs === 0) return 0
    const { periodMs } = this.limit
    const usageRatio = this.#getUsageRatio(tenant, time)
    const leadMs = (1 - usageRatio) * LEAD_RATIO * periodMs + LEAD_CALLS * permits * intervalMs
    return Math.max(0, this.#pacedUntil - leadMs - time)
  }

  #getUsageRatio(tenant: Tenant, time: number): number {
    const { periodMs } = this.limit
    const usage = this.#tenants.get(tenant)?.permits.get(time, periodMs) ?? 0
    return usage > 0 ? usage / this.#maxTenantUsage.get(time, periodMs) : 0
  }

  #getLargeCall(time: number): number {
    return time < this.#largeCall.expiresAt ? this.#largeCall.permits : 0
  }

  /** Returns the part of the limit that calls of `permits` leave unused. */
  #getReserveRatio(permits: number, time: number): number {
    const { limitForPeriod, periodMs } = this.limit
    const { maxWaitMs } = this.#owner.options
    const largeCall = this.#getLargeCall(time)
    // A large call waits once for its turn, and once more for its permits.
    if (largeCall > 2 * permits && (2 * largeCall) / limitForPeriod > maxWaitMs / periodMs)
      return Math.min(MAX_RESERVE_RATIO, Math.max(RESERVE_RATIO, (largeCall + 2 * permits) / limitForPeriod))
    return maxWaitMs > 0 ? 0 : Math.min(RESERVE_RATIO, (MAX_RESERVE_CALLS * permits) / limitForPeriod)
  }

  /** Returns the paced time for each permit, or 0 if no tenants compete. */
  #getIntervalMs(permits: number, time: number): number {
    const { limitForPeriod, periodMs } = this.limit
    const { source } = this.#owner
    if (this.#tenants.size < 2) return 0
    const reserve = this.#getReserveRatio(Math.abs(permits), time)
    const replicaCount = source?.getReplicaCount?.() ?? 1
    // A replica gets an equal part of a shared limit, or more if the others leave it unused.
    const obtainable = replicaCount > 1 ? this.#usage.get(time, periodMs) + source!.getAvailable() : 0
    const pacedPermits = Math.max(
      ((1 - reserve) * limitForPeriod) / replicaCount,
      Math.min(obtainable, limitForPeriod) - reserve * limitForPeriod,
    )
    const isContended =
      this.#owner.hasQueuedCalls() || this.#demand.get(time, periodMs) > CONTENTION_RATIO * pacedPermits
    return isContended ? periodMs / pacedPermits : 0
  }
}

/** Records an arrival, and returns the `FairShare` for `limit`. The fair queue suffices if calls can wait a period. */
export const recordTenantArrival = (
  current: FairShare | undefined,
  owner: FairShareOwner,
  limit: RateLimit | undefined,
  { tenant, permits, time }: { readonly tenant: Tenant; readonly permits: number; readonly time: number },
): FairShare | undefined => {
  if (!limit || limit.limitForPeriod === NO_LIMIT || owner.options.maxWaitMs >= limit.periodMs)
    return undefined
  const fairShare = current ?? (tenant === undefined ? undefined : new FairShare(owner, limit))
  if (fairShare) fairShare.limit = limit
  fairShare?.recordArrival(tenant, permits, time)
  return fairShare
}
