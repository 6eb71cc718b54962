import type { QuotaReport } from '../../../core/classification/quota/quota-report.ts'
import { limitServerDelay } from '../limited-call.ts'

/** A report that has a count. `resetMs` is bounded, and has a default. */
export interface Observation extends QuotaReport {
  readonly remaining: number
  readonly resetMs: number
  readonly sentAt: number
  readonly receivedAt: number
}

/** Servers round a reset or a Retry-After up to a whole second. */
export const ROUNDING_MS = 1000
/** A spent quota that gives no reset is probed at this interval. */
const DEFAULT_RESET_MS = 1000
/** The evidence for either kind of quota is capped, so that a provider can change its algorithm. */
const MAX_SCORE = 3
const MAX_ROUNDING_MS = 2500
/** A reset that has moved counts as evidence for this multiple of its length. */
const MOVING_PERIODS = 3

export const toObservation = (report: QuotaReport, sentAt: number, receivedAt: number): Observation => ({
  ...report,
  remaining: report.remaining!,
  // A limit below the count is malformed.
  limit: report.limit! >= Math.max(1, report.remaining!) ? report.limit : undefined,
  resetMs: limitServerDelay(report.resetMs ?? DEFAULT_RESET_MS),
  sentAt,
  receivedAt,
})

/**
 * Tells a token bucket from a fixed window, whose headers have the same names. The reset of a bucket is the time until
 * it is full, so it rises and falls with the usage. That of a window falls while the usage rises.
 */
export class BucketDetector {
  #score = 0
  #anchor: Observation | undefined
  #movingUntil = 0
  /** The first observation, and then the last one that changed both `remaining` and `resetMs`. */
  #previous: Observation | undefined

  /** Returns whether the quota is a bucket with a known size. */
  addObservation(observation: Observation): boolean {
    const previous = this.#previous ?? observation
    const evidence = Math.sign(
      (previous.remaining - observation.remaining) * (observation.resetMs - previous.resetMs),
    )
    if (evidence !== 0 || !this.#previous) this.#previous = observation
    this.#score = Math.max(-MAX_SCORE, Math.min(MAX_SCORE, this.#score + evidence))
    const hasMovingReset = this.#detectMovingReset(observation)
    // A gateway with fixed windows may copy the format of a bucket. Rounded timestamps are too noisy to show that.
    const isFormatCredible = observation.isBucket && (observation.isResetAbsolute || this.#score > -MAX_SCORE)
    return observation.limit !== undefined && (isFormatCredible || this.#score > 0 || hasMovingReset)
  }

  /** A reset that is postponed before it is due belongs to no fixed window. A sliding window then counts as a bucket. */
  #detectMovingReset(observation: Observation): boolean {
    const { sentAt, receivedAt, resetMs } = observation
    const anchor = this.#anchor ?? observation
    const isDue = receivedAt > anchor.sentAt + anchor.resetMs - MAX_ROUNDING_MS
    const hasMoved = !isDue && sentAt + resetMs > anchor.receivedAt + anchor.resetMs + MAX_ROUNDING_MS
    this.#anchor = isDue || hasMoved ? observation : anchor
    if (hasMoved) this.#movingUntil = receivedAt + MOVING_PERIODS * resetMs
    return receivedAt < this.#movingUntil
  }
}
