import type { Scope } from '../execution/scope.ts'
import { FairQueue } from './fair-queue.ts'
import { getPriorityIndex, PRIORITIES } from './priority.ts'
import { WAIT_FOR_READY_LIMITS } from './queue-limits.ts'
import { getTenantWeight, type TenantWeightsOption } from './tenant.ts'
import type { AcquireOptions, Queue, QueueEntry } from './wait-queue.ts'

interface QueueOwner {
  readonly options: TenantWeightsOption
}

/** A wait queue that is ordered by priority, and then fairly between tenants. */
export class CallQueue implements Queue {
  size = 0
  /** The sum of `weightedCost`. */
  #backlog = 0
  readonly #owner: QueueOwner
  /** One for each of `PRIORITIES`. */
  readonly #queues: readonly FairQueue<QueueEntry>[]

  /** The calls of one tenant are served newest first while `isLifo()` is true. */
  constructor(owner: QueueOwner, isLifo?: () => boolean) {
    this.#owner = owner
    this.#queues = PRIORITIES.map(() => new FairQueue(isLifo))
  }

  get first(): QueueEntry | undefined {
    return this.size > 0 ? this.#queues.find(hasEntries)!.first : undefined
  }

  /** The newest call of the heaviest tenant in the lowest priority. */
  get last(): QueueEntry | undefined {
    return this.#queues.findLast(hasEntries)?.last
  }

  push(entry: QueueEntry): void {
    entry.tenant = entry.scope.settings.tenant
    entry.weightedCost = this.#getWeightedCost(entry.scope, entry.request)
    this.#getQueue(entry.scope, entry.request).push(entry)
    this.size++
    this.#backlog += entry.weightedCost
  }

  delete(entry: QueueEntry, isAdmitted?: boolean): boolean {
    // The settings of a scope change once its call has left the queue.
    if (entry.isAdmitted !== undefined) return false
    this.#backlog = --this.size && this.#backlog - entry.weightedCost
    return this.#getQueue(entry.scope, entry.request).delete(entry, isAdmitted)
  }

  tryEvict(scope: Scope, request: AcquireOptions): boolean {
    const { last } = this
    if (!last) return false
    const queue = this.#getQueue(scope, request)
    const precedesLast =
      queue === this.#getQueue(last.scope, last.request)
        ? queue.hasHeavierTenant(scope.settings.tenant, this.#getWeightedCost(scope, request))
        : this.#queues.indexOf(queue) < this.#queues.findLastIndex(hasEntries)
    if (!precedesLast) return false
    // A call with `waitForReady` is never evicted. It does not count against the lower limit of other calls either.
    if (last.scope.settings.waitForReady) return this.size < WAIT_FOR_READY_LIMITS.maxQueueSize
    last.interrupt()
    return true
  }

  /** Whether a call of a higher priority than that of `request` is queued. */
  hasHigherPriority(scope: Scope, request: AcquireOptions): boolean {
    return this.#queues.slice(0, this.#queues.indexOf(this.#getQueue(scope, request))).some(hasEntries)
  }

  /** Returns the part of the queued cost that has the tenant and the priority of a call. */
  getBacklogRatio(scope: Scope, request: AcquireOptions): number {
    const backlog = this.#getQueue(scope, request).getBacklog(scope.settings.tenant)
    return backlog && Math.min(1, backlog / this.#backlog)
  }

  /** Corrects the service that the tenant of a call has had by `serviceCost`, which is negative for a refund. */
  chargeTenant(scope: Scope, request: AcquireOptions, serviceCost: number): void {
    const { tenant } = scope.settings
    this.#getQueue(scope, request).chargeTenant(
      tenant,
      serviceCost / getTenantWeight(this.#owner.options, tenant),
    )
  }

  /** Returns the queue of the priority of a call. */
  #getQueue({ settings }: Scope, { priority = settings.priority }: AcquireOptions): FairQueue<QueueEntry> {
    return this.#queues[getPriorityIndex(priority)]!
  }

  #getWeightedCost({ settings: { tenant, cost } }: Scope, { serviceCost }: AcquireOptions): number {
    const requests = Number.isFinite(cost?.requests) ? Math.max(1, cost!.requests!) : 1
    return (serviceCost ?? requests) / getTenantWeight(this.#owner.options, tenant)
  }
}

const hasEntries = ({ size }: FairQueue<QueueEntry>): boolean => size > 0

/** At the first call with a tenant, replaces the FIFO queue of `owner` with a `CallQueue` that has the same calls. */
export const enableFairQueuing = (
  owner: QueueOwner & { readonly semaphore: { queue: Queue } },
  scope: Scope,
): void => {
  const { semaphore } = owner
  const { queue } = semaphore
  if (scope.settings.tenant === undefined || queue instanceof CallQueue) return
  semaphore.queue = new CallQueue(owner)
  for (let entry; (entry = queue.first); semaphore.queue.push(entry)) queue.delete(entry)
}
