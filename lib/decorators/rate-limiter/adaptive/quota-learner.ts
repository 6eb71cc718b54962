import { MAX_QUOTAS } from '../../../core/classification/quota/quota-headers.ts'
import type { QuotaReport } from '../../../core/classification/quota/quota-report.ts'
import { findResponseHeaders } from '../../../core/classification/quota/response-headers.ts'
import { createBackend } from '../../../core/instance/backend.ts'
import type { Result } from '../../../core/result.ts'
import { now } from '../../../core/time/clock.ts'
import type { CallOwner } from '../limited-call.ts'
import { recordTenantArrival, type FairShareOwner } from '../quota/fair-share.ts'
import { getEstimate, type Demand } from '../quota/window-quota.ts'
import { NO_FEEDBACK, readFeedback } from './feedback.ts'
import { ROUNDING_MS, toObservation, type Observation } from './observation.ts'
import type { LearnedLimits, QuotaBackend, QuotaBackendOwner } from './quota-backend.ts'
import { ReportedQuota } from './reported-quota.ts'
import { getUnits, type SentRequest } from './sent-request.ts'
import { ThrottlePacer } from './throttle-pacer.ts'

/** A request has reached the server before any that is sent this much later. */
const MAX_REORDER_MS = 1000
/** A request with no response counts as in flight for at most this long. A reported limit is trusted as long. */
const MAX_AGE_MS = 60_000
/** A quota is forgotten after this many consecutive successful responses without it. */
const MAX_MISSES = 3

/** Returns the last reset of `spentReports` if `retryAfterMs` is that reset rounded up, and otherwise `retryAfterMs`. */
const removeRounding = (retryAfterMs: number, spentReports: readonly QuotaReport[]): number => {
  const resetMs = Math.max(...spentReports.map((report) => report.resetMs ?? Infinity))
  return Math.ceil(resetMs / ROUNDING_MS) * ROUNDING_MS === retryAfterMs ? resetMs : retryAfterMs
}

/** Learns a provider's limits: from its headers, and from the throttled responses that those do not explain. */
export class QuotaLearner {
  /** Set until a store has delivered the limits of the other replicas. */
  isLoading = false
  readonly #quotas = new Map<string, ReportedQuota>()
  readonly #pacer = new ThrottlePacer()
  /** Oldest first. */
  readonly #requestsInFlight = new Set<SentRequest>()
  readonly #backend: QuotaBackend | undefined
  readonly #onChange: () => void
  #lastSequenceNumber = 0
  #publishedRate = 0
  /** An SDK may show the headers of its errors only. Those cannot keep an estimate up to date. */
  #hasReportsOnSuccess = true

  /** `onChange` is called when a wait may have become shorter. */
  constructor({ name, options }: CallOwner, onChange: () => void) {
    this.#onChange = onChange
    this.#backend = createBackend<QuotaBackendOwner, QuotaBackend>({
      kind: 'QuotaLearner',
      name,
      options,
      getLimits: () => this.#getLimits(),
      adoptLimits: (limits) => this.#adoptLimits(limits),
    })
    this.isLoading = this.#backend !== undefined
    void this.#backend?.loaded.then(() => {
      this.isLoading = false
      onChange()
    })
  }

  /** Without the requests in flight, it is a lower bound. */
  getWaitMs(demand: Demand, time: number, countsInFlight = true): number {
    this.#dropRequestsBefore(time - MAX_AGE_MS)
    let waitMs = this.#pacer.getWaitMs(time)
    for (const quota of this.#quotas.values())
      waitMs = Math.max(waitMs, quota.getWaitMs(demand, time, countsInFlight ? quota.unitsInFlight : 0))
    return waitMs
  }

  getServiceMs(demand: Demand): number {
    const pacedMs = demand.permits / this.#pacer.getRate(now())
    return this.#quotas.values().reduce((ms, quota) => Math.max(ms, quota.getServiceMs(demand)), pacedMs)
  }

  /** Returns the estimated count of each reported quota, by its dimension. */
  getRemaining(time: number): (readonly [dimension: string, remaining: number])[] {
    return Array.from(this.#quotas.values(), (quota) => [
      quota.basis.dimension,
      Math.max(0, Math.floor(quota.getLevel(time) - quota.unitsInFlight)),
    ])
  }

  /** Whether the smallest call would have to wait. */
  isHeld(time: number): boolean {
    return this.getWaitMs({ permits: 1, cost: undefined }, time) > 0
  }

  isAtRest(time: number): boolean {
    return (
      this.#pacer.getRate(time) === Infinity && this.#quotas.values().every((quota) => quota.isRestored(time))
    )
  }

  /** Describes a recently reported limit that `demand` exceeds, if there is one. */
  findExcess(demand: Demand): string | undefined {
    for (const { basis } of this.#quotas.values()) {
      const amount = getEstimate(demand, basis.dimension) ?? 0
      if (amount > basis.limit! && now() - basis.receivedAt < MAX_AGE_MS)
        return `${basis.dimension}: ${amount}, reported limit: ${basis.limit}`
    }
    return undefined
  }

  recordArrival(demand: Demand, owner: FairShareOwner, time: number): void {
    for (const quota of this.#quotas.values()) {
      const limit = quota.getFairShareLimit(demand, owner.options.maxWaitMs)
      const arrival = { tenant: demand.tenant, permits: getUnits(demand, quota.basis.dimension), time }
      quota.fairShare = recordTenantArrival(quota.fairShare, owner, limit, arrival)
    }
  }

  recordSend(demand: Demand, sentAt: number): SentRequest {
    const request = { demand, sentAt, sequenceNumber: ++this.#lastSequenceNumber, reports: undefined }
    this.#requestsInFlight.add(request)
    this.#pacer.recordSend(request)
    for (const quota of this.#quotas.values()) quota.recordSend(request)
    this.#publishRate()
    return request
  }

  recordUnsent(request: SentRequest): void {
    this.#dropRequest(request)
    queueMicrotask(this.#onChange)
  }

  /** Records a response to `request`, before its call has ended. */
  recordHeaders(request: SentRequest, headers: Headers): void {
    this.#recordReports(request, readFeedback(() => headers).reports)
    // A throttled response may start a hold, so the queue moves only when the call has ended, or later.
    if (this.#getSpentReports(request).length === 0) queueMicrotask(this.#onChange)
  }

  /** Returns the pause that a throttled `result` requires of all callers. */
  recordResult(
    request: SentRequest,
    result: Result,
    throttleDelayMs: number | undefined,
  ): number | undefined {
    const isThrottled = throttleDelayMs !== undefined
    const feedback =
      request.reports && !isThrottled ? NO_FEEDBACK : readFeedback(() => findResponseHeaders(result))
    if (!request.reports) this.#recordReports(request, feedback.reports)
    if (!isThrottled && result._tag === 'Right') this.#recordSuccess(request)
    const spentReports = isThrottled && this.#hasReportsOnSuccess ? this.#getSpentReports(request) : []
    const isExplained = spentReports.length > 0
    if (isExplained) for (const { id } of spentReports) this.#quotas.get(id)?.recordExhaustion()
    else if (isThrottled) this.#pacer.recordThrottle(request, throttleDelayMs, now())
    queueMicrotask(this.#onChange)
    if (!isExplained) return throttleDelayMs
    // Without Retry-After, the delay is the time until a spent quota is whole again, which a call need not wait for.
    return feedback.hasRetryAfter ? removeRounding(throttleDelayMs!, spentReports) : undefined
  }

  /** Returns the quotas in the response to `request` that have too little left for such a request. */
  #getSpentReports({ demand, reports = [] }: SentRequest): QuotaReport[] {
    return reports.filter(({ dimension, remaining }) => remaining! < Math.max(1, getUnits(demand, dimension)))
  }

  #recordReports(request: SentRequest, reports: readonly QuotaReport[]): void {
    const { demand, sequenceNumber, sentAt } = request
    request.reports = reports
    this.#dropRequest(request)
    for (const [id, quota] of this.#quotas)
      if (!reports.some((report) => report.id === id)) quota.recordUnreported(request)
    if (reports.length === 0) return
    this.#dropRequestsBefore(sentAt - MAX_REORDER_MS)
    for (const report of reports) {
      const observation = toObservation(report, sentAt, now())
      const quota = this.#quotas.get(report.id)
      if (quota && quota.basis.partition === report.partition)
        quota.recordObservation(observation, getUnits(demand, report.dimension), sequenceNumber)
      else this.#addQuota(observation, sequenceNumber)
    }
    this.#backend?.publish(this.#getSpentReports(request).length > 0)
  }

  #addQuota(observation: Observation, sequenceNumber: number): void {
    const { id, dimension } = observation
    if (this.#quotas.size >= MAX_QUOTAS && !this.#quotas.has(id)) return
    const unitsInFlight = this.#requestsInFlight
      .values()
      .reduce((sum, { demand }) => sum + getUnits(demand, dimension), 0)
    this.#quotas.set(id, new ReportedQuota(observation, sequenceNumber, unitsInFlight))
  }

  #publishRate(): void {
    const { measuredRate } = this.#pacer
    if (measuredRate !== this.#publishedRate) this.#backend?.publish(true)
    this.#publishedRate = measuredRate
  }

  #recordSuccess(request: SentRequest): void {
    const { reports = [] } = request
    this.#pacer.recordSuccess(request)
    this.#publishRate()
    this.#hasReportsOnSuccess = reports.length > 0
    for (const [id, quota] of this.#quotas) {
      quota.missCount = reports.some((report) => report.id === id) ? 0 : quota.missCount + 1
      if (quota.missCount >= (quota.isAssumed ? 1 : MAX_MISSES)) this.#quotas.delete(id)
    }
  }

  #dropRequest(request: SentRequest): void {
    if (!this.#requestsInFlight.delete(request)) return
    for (const quota of this.#quotas.values())
      quota.unitsInFlight -= getUnits(request.demand, quota.basis.dimension)
  }

  #dropRequestsBefore(time: number): void {
    for (const request of this.#requestsInFlight) {
      if (request.sentAt >= time) return
      this.#dropRequest(request)
    }
  }

  #getLimits(): LearnedLimits {
    const observations = Array.from(this.#quotas.values(), ({ basis }) => basis)
    const ageMs = now() - Math.max(0, ...observations.map(({ receivedAt }) => receivedAt))
    return { reports: observations, ageMs, rate: this.#pacer.measuredRate }
  }

  /** This replica's own responses take precedence, unless they are older by more than a request can be delayed. */
  #adoptLimits({ reports, ageMs, rate }: LearnedLimits): void {
    const receivedAt = now() - ageMs
    for (const report of reports) {
      const quota = this.#quotas.get(report.id)
      if (!quota || quota.basis.receivedAt < receivedAt - MAX_REORDER_MS)
        this.#addQuota(toObservation(report, receivedAt, receivedAt), this.#lastSequenceNumber)
    }
    if (rate > 0 && this.#pacer.measuredRate === 0) this.#pacer.startAtRate(rate, now())
    this.#onChange()
  }
}
