import { limitServerDelay } from '../limited-call.ts'
import { NoiseFilter } from './noise-filter.ts'
import type { SentRequest } from './sent-request.ts'

/** The measured throughput is a lower bound of the provider's rate, so the plateau of the curve is this much higher. */
const PLATEAU_FACTOR = 1.05
/** After a hold, the pace starts this much below the plateau. */
const DECREASE = 0.08
/** The pace reaches the plateau after this many calls, or this much time. */
const RECOVERY = { calls: 150, ms: 20_000 }
/** Fewer accepted requests than this measure mostly the hold, so the pace keeps up to this ratio of its value. */
const SMALL_SAMPLE = { count: 20, ratio: 0.8 }
/** Pacing ends at this multiple of the measured rate. */
const MAX_GROWTH = 1000
/** Each throttled probe multiplies the hold by this. */
const BACKOFF_FACTOR = 2
const HOLD_MS = { min: 10, max: 5000 }
/** A probe counts as accepted after this multiple of a throttled response's latency, because a success may be slow. */
const PROBE_LATENCY_FACTOR = 4
/** A call may start this early, because a timer cannot pace more than 1000 calls a second. */
const TOLERANCE_MS = 2
/** A longer gap between calls is idle time, in which the provider would have accepted more. */
const MAX_GAP_MS = 1000

interface Hold {
  readonly durationMs: number
  readonly endsAt: number
  readonly probeTimeoutMs: number
  /** The pace at the start of the hold, or the recent throughput if there was none. */
  readonly maxRate: number
  readonly isFirst: boolean
  isProbing: boolean
}

/**
 * Finds a provider's rate from its throttled responses alone. Rates are in requests for each ms.
 *
 * A throttled response starts a hold, which ends when a single probe is accepted. The requests that were accepted
 * between the ends of two holds measure the rate. The pace then follows the curve of CUBIC (RFC 9438): it starts at
 * that rate, stays on a plateau near it, and then grows ever faster. Its clock is calls as well as time, so that the ratio of
 * throttled calls is the same at any rate.
 */
export class ThrottlePacer {
  /** It is 0 while no call is paced. */
  measuredRate = 0
  #nextSendAt = 0
  #lastSentAt = 0
  /** The accepted requests and the active time since the last hold ended. */
  #acceptedCount = 0
  #activeMs = 0
  #recoveredAt = 0
  #lastSequenceNumber = 0
  /** A request up to this one was sent before the last throttled response was known. */
  #staleSequenceNumber = 0
  #hold: Hold | undefined
  /** Set if too few calls preceded the first hold to measure anything. The pace then doubles with each call or second. */
  #isSlowStart = false
  readonly #noiseFilter = new NoiseFilter()

  getWaitMs(time: number): number {
    return Math.max(0, this.#nextSendAt - TOLERANCE_MS - time)
  }

  getRate(time: number): number {
    const elapsedMs = time - this.#recoveredAt
    const progress = this.#acceptedCount / RECOVERY.calls + elapsedMs / RECOVERY.ms
    const growth = this.#isSlowStart
      ? 2 ** (this.#acceptedCount + elapsedMs / 1000)
      : 1 + DECREASE * (progress - 1) ** 3
    return this.measuredRate === 0 || growth > MAX_GROWTH ? Infinity : this.measuredRate * growth
  }

  recordSend({ demand: { permits }, sequenceNumber, sentAt }: SentRequest): void {
    if (this.#hold?.isProbing) this.#endHold(this.#hold)
    this.#activeMs +=
      Math.min(sentAt, Math.max(this.#lastSentAt, this.#nextSendAt) + MAX_GAP_MS) - this.#lastSentAt
    this.#acceptedCount += permits
    this.#noiseFilter.recordSend()
    this.#lastSentAt = sentAt
    this.#lastSequenceNumber = sequenceNumber
    if (this.#hold) {
      this.#hold.isProbing = true
      this.#nextSendAt = sentAt + this.#hold.probeTimeoutMs
      return
    }
    const rate = this.getRate(sentAt)
    this.#nextSendAt = Math.max(this.#nextSendAt, sentAt) + permits / rate
    if (rate < Infinity) return
    this.measuredRate = 0
    // Without a pace, only the last second or two are measured.
    if (this.#activeMs < 2 * MAX_GAP_MS) return
    this.#acceptedCount /= 2
    this.#activeMs /= 2
  }

  recordSuccess({ sequenceNumber }: SentRequest): void {
    if (this.#hold?.isProbing && sequenceNumber > this.#staleSequenceNumber) this.#endHold(this.#hold)
  }

  /** Starts or extends a hold. `delayMs` is the delay that the server has requested, or 0. */
  recordThrottle({ demand, sequenceNumber, sentAt }: SentRequest, delayMs: number, time: number): void {
    this.#acceptedCount = Math.max(0, this.#acceptedCount - demand.permits)
    const isNoise = this.#noiseFilter.recordThrottle() && !this.#hold
    if (isNoise || sequenceNumber <= this.#staleSequenceNumber) return
    this.#staleSequenceNumber = this.#lastSequenceNumber
    const [rate, latencyMs, previous] = [this.getRate(time), Math.max(time - sentAt, HOLD_MS.min), this.#hold]
    const durationMs = Math.min(
      HOLD_MS.max,
      previous ? BACKOFF_FACTOR * previous.durationMs : Math.max(latencyMs, 2 / rate),
    )
    const throughput = this.#acceptedCount / Math.max(MAX_GAP_MS, this.#activeMs)
    this.#nextSendAt = time + TOLERANCE_MS + Math.max(durationMs, limitServerDelay(delayMs))
    this.#hold = {
      durationMs,
      endsAt: this.#nextSendAt,
      probeTimeoutMs: PROBE_LATENCY_FACTOR * latencyMs,
      maxRate: previous?.maxRate ?? (rate < Infinity ? rate : throughput),
      isFirst: previous?.isFirst ?? this.measuredRate === 0,
      isProbing: false,
    }
  }

  /** Starts a measurement, and paces at `rate`. */
  startAtRate(rate: number, time: number, isSlowStart = false): void {
    this.#isSlowStart = isSlowStart
    this.measuredRate = rate
    this.#acceptedCount = this.#activeMs = 0
    this.#recoveredAt = time
  }

  /** The first hold ends no full measurement. Its rate may be too high, which the next hold corrects. */
  #endHold({ maxRate, isFirst, endsAt }: Hold): void {
    const minRate = maxRate * Math.max(0, 1 - this.#acceptedCount / SMALL_SAMPLE.count) * SMALL_SAMPLE.ratio
    const throughput = (PLATEAU_FACTOR * Math.max(1, this.#acceptedCount)) / this.#activeMs
    const rate = isFirst
      ? Math.max(maxRate, 1 / MAX_GAP_MS)
      : Math.min(maxRate, Math.max(minRate, throughput))
    this.#hold = undefined
    this.#nextSendAt = this.#lastSentAt + 1 / rate
    const isSlowStart = isFirst && this.#acceptedCount < SMALL_SAMPLE.count && this.#noiseFilter.isSporadic
    // The pace also grows in any idle time since the hold.
    this.startAtRate(this.#noiseFilter.recordRate(rate) ? 0 : rate, endsAt, isSlowStart)
  }
}
