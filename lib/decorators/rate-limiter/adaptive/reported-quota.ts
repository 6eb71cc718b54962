import type { FairShare } from '../quota/fair-share.ts'
import { getEstimate, type Demand } from '../quota/window-quota.ts'
import type { RateLimit } from '../settings.ts'
import { BucketDetector, type Observation } from './observation.ts'
import { getUnits, type SentRequest } from './sent-request.ts'
import { UsageScale } from './usage-scale.ts'
import { WindowEstimator } from './window-estimator.ts'

/** The highest scale of a call that has an estimate. Any other call is assumed to cost at most a quarter of the limit. */
const MAX_SCALE = 16
/** A quota is shared if its scale is above 1. So is a bucket for this many responses after it was found empty. */
const EXHAUSTION_COOLDOWN_RESPONSES = 1000
/** Each client of a shared bucket leaves this many calls in it, and at most this ratio of its size. */
const BUCKET_MARGIN = { calls: 16, ratio: 0.4 }
/** A sole client leaves the refill of one round trip, up to this long, because its requests may be reordered. */
const MAX_JITTER_MS = 100
/** Each client of a shared window spreads the rest over this time, and at most this ratio of the time to the reset. */
const SPREAD = { ms: 1500, ratio: 0.4 }
/** The part of the others' simultaneous usage that a call allows for. With 1, the end of a quota would stay unused. */
const OTHER_CLIENTS_RATIO = { bucket: 0.5, window: 0.8 }
/** While the requests in flight may have spent the quota, the next call waits for a response, or this long. */
const RESPONSE_WAIT_MS = 100

/**
 * Tracks one quota that a provider reports. The estimate is the count of the last response, plus any refill, minus the
 * requests in flight. Each request is multiplied by the `UsageScale`.
 */
export class ReportedQuota {
  /** The observation that the estimate starts from. */
  basis: Observation
  unitsInFlight: number
  fairShare: FairShare | undefined
  /** The consecutive successful responses that did not report this quota. */
  missCount = 0
  /** Set once the window of `basis` has ended, until a response describes the next. */
  isAssumed = false
  /** The count of `basis`, less the requests that the server has handled since. */
  #remaining = 0
  #sequenceNumber = 0
  /** Permits for each ms, or 0 for a fixed window. */
  #refillRate = 0
  /** The highest count in the current window. A sliding window does not return to its limit. */
  #peak = 0
  #lastSentAt = -Infinity
  #cooldownResponseCount = 0
  readonly #scale = new UsageScale()
  readonly #detector = new BucketDetector()
  readonly #window = new WindowEstimator()

  constructor(observation: Observation, sequenceNumber: number, unitsInFlight: number) {
    this.basis = observation
    this.unitsInFlight = unitsInFlight
    this.#setBasis(observation, sequenceNumber, true, 1)
  }

  /** Returns the estimated count at `time`, without the requests in flight. */
  getLevel(time: number): number {
    const { limit, sentAt } = this.basis
    if (this.#refillRate > 0) return Math.min(limit!, this.#remaining + this.#refillRate * (time - sentAt))
    if (!this.isAssumed && time >= this.#window.endsAt) {
      this.isAssumed = true
      // A window that has not been restored to half of its limit slides, and frees a varying number of permits.
      this.#remaining = this.#peak < (limit ?? 0) / 2 ? this.#peak / 2 : this.#peak
    }
    return this.#remaining
  }

  /** Whether the quota has been restored since `basis`. */
  isRestored(time: number): boolean {
    return this.getLevel(time) >= (this.basis.limit ?? Infinity) || this.isAssumed
  }

  /** Returns the units that this client can expect in each period, if calls that wait `maxWaitMs` can miss them all. */
  getFairShareLimit(demand: Demand, maxWaitMs: number): RateLimit | undefined {
    const { limit } = this.basis
    // A bucket frees permits continuously, so any wait suffices.
    if (limit === undefined || (this.#refillRate > 0 && maxWaitMs > 0)) return undefined
    return {
      limitForPeriod: limit / this.#getScale(demand),
      periodMs: this.#refillRate > 0 ? limit / this.#refillRate : this.#window.lengthMs,
    }
  }

  /** Returns the time in which the provider grants the cost of `demand`. */
  getServiceMs(demand: Demand): number {
    const { limit = this.#peak } = this.basis
    return this.#getCost(demand) / (this.#refillRate || Math.max(1, limit) / this.#window.lengthMs)
  }

  getWaitMs(demand: Demand, time: number, unitsInFlight: number): number {
    const units = getUnits(demand, this.basis.dimension)
    const scale = this.#getScale(demand)
    const waitMs =
      this.#refillRate > 0
        ? this.#getBucketWaitMs(units, unitsInFlight, scale, this.#getCost(demand), time)
        : this.#getWindowWaitMs(units, unitsInFlight, scale, time)
    return Math.max(0, waitMs, this.fairShare?.getWaitMs(demand.tenant, units, time) ?? 0)
  }

  recordSend({ demand, sentAt }: SentRequest): void {
    const units = getUnits(demand, this.basis.dimension)
    this.unitsInFlight += units
    this.fairShare?.recordUse(demand.tenant, units, sentAt)
    this.#lastSentAt = sentAt
  }

  /** Records the end of `request`, whose response does not show this quota. */
  recordUnreported({ demand, sequenceNumber }: SentRequest): void {
    const units = getUnits(demand, this.basis.dimension)
    this.#scale.addSample(units)
    if (sequenceNumber > this.#sequenceNumber) this.#remaining -= units
  }

  recordObservation(observation: Observation, units: number, sequenceNumber: number): void {
    const { basis } = this
    const { remaining, sentAt } = observation
    const level = this.getLevel(Math.max(sentAt, basis.sentAt))
    const isOlder = sequenceNumber < this.#sequenceNumber || (this.isAssumed && sentAt < this.#window.probeAt)
    // Of two concurrent requests, the server has handled the one with the higher count first.
    const wasHandledEarlier = remaining > level && sentAt < basis.receivedAt && !this.isAssumed
    if (isOlder || wasHandledEarlier) {
      if (isOlder && remaining < basis.remaining && !this.isAssumed) this.#remaining -= units
      return this.#scale.addSample(units)
    }
    const isNewWindow = this.isAssumed || remaining > level || this.#window.isInLaterWindow(observation)
    // The usage is unknown across a reset, and while a bucket was full.
    if (this.#refillRate > 0 ? level < basis.limit! : !isNewWindow)
      this.#scale.addSample(units, basis.remaining + (level - this.#remaining) - remaining)
    this.#setBasis(observation, sequenceNumber, isNewWindow, units)
  }

  /** Records that the provider has throttled a request for lack of this quota. */
  recordExhaustion(): void {
    this.#cooldownResponseCount = EXHAUSTION_COOLDOWN_RESPONSES
  }

  #getBucketWaitMs(units: number, unitsInFlight: number, scale: number, cost: number, time: number): number {
    const { limit = 0, sentAt, receivedAt } = this.basis
    const isShared = scale > 1 || this.#cooldownResponseCount > 0
    if (!isShared && this.#remaining >= scale * (units + unitsInFlight)) return 0
    const margin = Math.min(
      BUCKET_MARGIN.ratio * limit,
      isShared ? BUCKET_MARGIN.calls * cost : this.#refillRate * Math.min(MAX_JITTER_MS, receivedAt - sentAt),
    )
    const required =
      Math.min(limit, (1 + OTHER_CLIENTS_RATIO.bucket * (scale - 1)) * units + margin) + scale * unitsInFlight
    if (required > limit && this.getLevel(time) === limit) return RESPONSE_WAIT_MS
    return sentAt + (required - this.#remaining) / this.#refillRate - time
  }

  #getWindowWaitMs(units: number, unitsInFlight: number, scale: number, time: number): number {
    const level = this.getLevel(time)
    const required = (1 + OTHER_CLIENTS_RATIO.window * (scale - 1)) * units
    const untilProbeMs = this.isAssumed ? 0 : this.#window.probeAt - time
    if (level < required + scale * unitsInFlight) {
      const dependsOnResponse = unitsInFlight > 0 && (level >= required || untilProbeMs <= 0)
      return dependsOnResponse ? RESPONSE_WAIT_MS : untilProbeMs
    }
    if (scale === 1 || units === 0) return 0
    const spreadMs = Math.min(
      SPREAD.ms,
      SPREAD.ratio * (this.isAssumed ? this.#window.lengthMs : untilProbeMs),
    )
    return this.#lastSentAt + (spreadMs * scale * units) / level - time
  }

  #setBasis(observation: Observation, sequenceNumber: number, isNewWindow: boolean, units: number): void {
    const { remaining, limit = 0, resetMs } = observation
    if (!this.#detector.addObservation(observation)) this.#refillRate = 0
    else if (remaining < limit && resetMs > 0) this.#refillRate = (limit - remaining) / resetMs
    if (isNewWindow) this.#window.startWindow(observation)
    else this.#window.continueWindow(observation)
    this.basis = observation
    this.isAssumed = false
    this.#peak = Math.max(isNewWindow ? 0 : this.#peak, remaining + units)
    this.#remaining = remaining
    this.#sequenceNumber = sequenceNumber
    if (this.#cooldownResponseCount > 0) this.#cooldownResponseCount--
  }

  /** Returns the estimate of `demand`, or else the mean cost of a call. */
  #getCost(demand: Demand): number {
    return getEstimate(demand, this.basis.dimension) ?? this.#getScale(demand)
  }

  #getScale(demand: Demand): number {
    const { dimension, limit = this.#peak } = this.basis
    const maxScale = getEstimate(demand, dimension) === undefined ? Math.max(1, limit / 4) : MAX_SCALE
    return Math.min(maxScale, this.#scale.value)
  }
}
