import { ROUNDING_MS, type Observation } from './observation.ts'

/** For a longer window, a second is not worth the risk of a throttled probe. */
const MAX_PROBED_WINDOW_MS = 120_000
const MIN_WINDOW_MS = 50

/**
 * Estimates the end of a fixed window. Each reset is an upper bound. If the window starts with its first request, as
 * in express-rate-limit, waiting for a rounded-up timestamp would lose up to a second of each. So one probe is sent
 * as soon as the window may have ended, and if that was too early, later probes are a second later.
 */
export class WindowEstimator {
  /** The window has certainly ended by this time. */
  endsAt = 0
  #probeAt = Infinity
  /** The shortest time that a window is known to last. */
  #minLengthMs = 0

  get lengthMs(): number {
    return this.#minLengthMs + ROUNDING_MS
  }

  get probeAt(): number {
    return Math.min(this.#probeAt, this.endsAt)
  }

  /** Whether the reset of `observation` is too late for the current window. */
  isInLaterWindow({ sentAt, resetMs, isResetAbsolute }: Observation): boolean {
    return sentAt + resetMs - (isResetAbsolute ? 2 : 1) * ROUNDING_MS > this.endsAt
  }

  startWindow({ receivedAt, resetMs, isResetAbsolute }: Observation): void {
    this.endsAt = receivedAt + Math.max(resetMs, MIN_WINDOW_MS)
    this.#minLengthMs = Math.max(this.#minLengthMs, resetMs - ROUNDING_MS)
    this.#probeAt =
      isResetAbsolute && resetMs <= MAX_PROBED_WINDOW_MS ? receivedAt + this.#minLengthMs : Infinity
  }

  continueWindow({ sentAt, receivedAt, resetMs }: Observation): void {
    this.endsAt = Math.min(this.endsAt, receivedAt + Math.max(resetMs, MIN_WINDOW_MS))
    if (sentAt < this.#probeAt) return
    this.#minLengthMs += ROUNDING_MS
    this.#probeAt = Infinity
  }
}
