import { LinkedList } from '../../core/collections/linked-list.ts'
import { FairQueue, type FairEntry } from '../../core/concurrency/fair-queue.ts'
import { getTenantWeight } from '../../core/concurrency/tenant.ts'
import { now } from '../../core/time/clock.ts'
import type { GuardSettings } from './options.ts'
import type { QueuedRequest } from './queued-request.ts'

/** Backlog samples per `burstMs`. */
const SAMPLES_PER_BURST = 4
/** Consecutive overloaded samples that start shedding. Fewer may be event-loop delay or a cold start. */
const OVERLOAD_SAMPLE_THRESHOLD = 3
/** Multiplies `burstMs` for a backlog that is not growing, as under closed-loop load. */
const STEADY_BACKLOG_FACTOR = 1.5
/** Shedding ends this long after the last `extendShedding` call. */
const RECOVERY_MS = 1000
/** The backlog is growing if it gains more than this many requests between samples. */
const GROWTH_TOLERANCE = 1
/** A sample is overloaded if more than one request was dropped per this many admitted. */
const ADMISSIONS_PER_DROP = 10
/** Multiplies `maxWaitMs` for a light tenant: one whose backlog is less than half of another's. */
const LIGHT_TENANT_WAIT_FACTOR = 4

interface BacklogSample {
  readonly time: number
  readonly backlog: number
  readonly admittedCount: number
  readonly droppedCount: number
}

interface TenantEntry extends FairEntry<TenantEntry> {
  readonly request: QueuedRequest
}

/**
 * The queue of one priority. It is FIFO, and LIFO while shedding. With a `tenant` function, that order applies within
 * each tenant, and a `FairQueue` selects the tenant.
 *
 * It detects overload by queueing delay, similar to CoDel.
 *
 * Each sample estimates the delay by Little's law: `waitMs = max(age of the oldest request, backlog / admission
 * rate)`. The sample is overloaded if either holds:
 * - `waitMs > burstMs`, or `waitMs > STEADY_BACKLOG_FACTOR * burstMs` if the backlog is not growing.
 * - Since the last sample, `dropped > admitted / ADMISSIONS_PER_DROP`.
 *
 * Shedding starts after `OVERLOAD_SAMPLE_THRESHOLD` consecutive overloaded samples. An empty queue resets the
 * count.
 */
export class RequestQueue {
  /** The total number of requests that expired or whose client disconnected while queued. */
  droppedCount = 0
  readonly #requests = new LinkedList<QueuedRequest>()
  readonly #fairQueue = new FairQueue<TenantEntry>(() => this.isShedding(now()))
  readonly #tenantEntries = new Map<QueuedRequest, TenantEntry>()
  #lastSample: BacklogSample | undefined
  #overloadedSampleCount = 0
  #sheddingUntil = -Infinity

  get size(): number {
    return this.#requests.size
  }

  /** Whether every queued request arrived while the guard had a `tenant` function, which an update can change. */
  get #isFair(): boolean {
    return this.#fairQueue.size === this.size
  }

  /** Returns the request to admit next. The queue must not be empty. */
  selectAdmission(time: number): QueuedRequest {
    if (this.#isFair) return this.#fairQueue.first!.request
    return this.isShedding(time) ? this.#requests.last! : this.#requests.first!
  }

  /** Returns the request to reject on overflow. The queue must not be empty. */
  selectRejection(time: number): QueuedRequest {
    if (this.#isFair) return this.#fairQueue.last!.request
    return this.isShedding(time) ? this.#requests.first! : this.#requests.last!
  }

  /** Returns the requests that have been queued for too long while shedding, oldest first. */
  selectOverdueRequests(time: number, maxWaitMs: number): QueuedRequest[] {
    const overdueRequests = []
    const fairQueue = this.#fairQueue
    for (let request = this.#requests.first; request; request = request.next) {
      const { tenant, arrivedAt } = request
      if (time - arrivedAt <= maxWaitMs) break
      const isLight = fairQueue.hasHeavierTenant(tenant, fairQueue.getBacklog(tenant))
      if (!isLight || time - arrivedAt > LIGHT_TENANT_WAIT_FACTOR * maxWaitMs) overdueRequests.push(request)
    }
    return overdueRequests
  }

  addRequest(request: QueuedRequest, options: GuardSettings): void {
    this.#requests.push(request)
    if (!options.tenant) return
    const { tenant } = request
    const entry = { request, tenant, weightedCost: 1 / getTenantWeight(options, tenant) }
    this.#tenantEntries.set(request, entry)
    this.#fairQueue.push(entry)
  }

  /** Removes `request`, and charges its tenant if it `isAdmitted`. */
  deleteRequest(request: QueuedRequest, isAdmitted: boolean): void {
    this.#requests.delete(request)
    const entry = this.#fairQueue.size > 0 && this.#tenantEntries.get(request)
    if (!entry) return
    this.#tenantEntries.delete(request)
    this.#fairQueue.delete(entry, isAdmitted)
  }

  isShedding(time: number): boolean {
    return time < this.#sheddingUntil
  }

  extendShedding(time: number): void {
    this.#sheddingUntil = time + RECOVERY_MS
  }

  /**
   * Takes a sample if one is due, and starts or extends shedding on overload.
   *
   * @param time The current time in milliseconds.
   * @param backlog The number of queued requests of this priority or higher.
   * @param admittedCount The total number of admitted requests of all priorities.
   * @param burstMs The tolerated queueing delay.
   */
  detectOverload(time: number, backlog: number, admittedCount: number, burstMs: number): void {
    const { droppedCount } = this
    const oldest = this.#requests.first
    const lastSample = this.#lastSample
    if (!oldest) {
      this.#lastSample = undefined
      this.#overloadedSampleCount = 0
    }
    if (!oldest || (lastSample && time - lastSample.time < burstMs / SAMPLES_PER_BURST)) return
    this.#lastSample = { time, backlog, admittedCount, droppedCount }
    if (!lastSample) return
    const admittedDelta = admittedCount - lastSample.admittedCount
    const waitMs = Math.max(time - oldest.arrivedAt, (backlog * (time - lastSample.time)) / admittedDelta)
    const isOverloaded =
      waitMs > burstMs * (backlog > lastSample.backlog + GROWTH_TOLERANCE ? 1 : STEADY_BACKLOG_FACTOR) ||
      droppedCount - lastSample.droppedCount > admittedDelta / ADMISSIONS_PER_DROP
    this.#overloadedSampleCount = isOverloaded ? this.#overloadedSampleCount + 1 : 0
    if (this.#overloadedSampleCount >= OVERLOAD_SAMPLE_THRESHOLD) this.extendShedding(time)
  }
}
