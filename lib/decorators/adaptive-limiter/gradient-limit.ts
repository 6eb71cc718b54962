import type { SampleWindow } from './sample-window.ts'
import { TUNING } from './tuning.ts'

/**
 * A gradient concurrency limit. It searches for the lowest concurrency that gives full throughput. Above that point
 * latency is proportional to concurrency (Little's law), so it scales the limit by the ratio of target to measured
 * latency. The inputs are the limit, the sample window measured under it, and the deadline:
 *
 *     target = min(baseline * (1 + latencyTolerance * skew), (1 - deadlineMargin) * deadlineMs)
 *     limit *= clamp((target / latency) ** gain * exp(acceleration * max(0, uncongestedWindows - 1)), 0.5, 2)
 *
 * `latency` is the geometric mean of the window. If it does not respond to a change of the limit, this client's queue
 * is not its cause, and it becomes the baseline.
 */

/** The smallest change of the log limit whose effect on latency is measurable. */
const MIN_LOG_LIMIT_CHANGE = 0.35
/** With a queue, log latency changes by at least this ratio of the change of the log limit. */
const MIN_ELASTICITY = 0.4
/** Timeouts all count as one deadline, so above this ratio of them the mean cannot respond to the limit. */
const MAX_TIMEOUT_RATIO = 0.15
/** After this many windows without a measurable change, the limit is multiplied or divided by `PROBE_FACTOR`. */
const PROBE_INTERVAL_WINDOWS = 8
const PROBE_FACTOR = 1.5
/** The relative change of the deadline margin for each response, and for each timeout. */
const MARGIN_DECAY = 0.003
const MARGIN_GROWTH = MARGIN_DECAY * 20
/** A baseline near the deadline does not reduce the margin below this. */
const MIN_DEADLINE_MARGIN = 0.02
const SKEW_WEIGHT = 0.3
const BASELINE_DECREASE_WEIGHT = 0.5
/** A sparse client is uncongested while its log latency is this far below the deadline bound. */
const SPARSE_LOG_HEADROOM = 1
/** The value of `#uncongestedWindows` from which growth accelerates. */
const ACCELERATION_WINDOWS = 2
const MAX_UPDATE_FACTOR = 2

interface Measurement {
  readonly limit: number
  readonly logLatency: number
  readonly standardError: number
}

export class GradientLimit {
  /** The natural logarithm of the latency with no queue. */
  logBaselineLatency: number
  /** The baseline that was adopted when a decrease of the limit last had no effect on latency. */
  revisedBaselineMs: number | undefined
  readonly initialBaselineMs: number
  /** The measurement that the next change of the limit is compared with. */
  #reference: Measurement | undefined
  /** The limit to restore if the first decrease shows that the overload signal was a false positive. */
  #concurrencyAtOverload: number
  #deadlineMargin = TUNING.deadlineMargin
  /** The EWMA of arithmetic mean / geometric mean. When it is high, a harmless queue moves the geometric mean more. */
  #skew = 1
  #uncongestedWindows = 0
  #windowsSinceTest = 0
  #probeCount = 0

  constructor(baselineMs: number, concurrencyAtOverload: number, deadlineMs: number) {
    this.initialBaselineMs = baselineMs
    this.logBaselineLatency = Math.log(baselineMs)
    this.#concurrencyAtOverload = concurrencyAtOverload
    this.#capDeadlineMargin(baselineMs, deadlineMs)
  }

  /** Other clients may fill the dependency's queue whatever the limit is, so the margin shrinks while no call times out. */
  updateDeadlineMargin(isTimeout: boolean): void {
    const factor = 1 + (isTimeout ? MARGIN_GROWTH : -MARGIN_DECAY)
    this.#deadlineMargin = Math.min(TUNING.deadlineMargin, this.#deadlineMargin * factor)
  }

  /** `isSparse` means that this client makes too few calls to cause a queue, so only `deadlineMs` bounds latency. */
  computeNextLimit(limit: number, window: SampleWindow, isSparse: boolean, deadlineMs: number): number {
    const { logLatency, standardError } = window
    this.#skew += SKEW_WEIGHT * (window.meanLatencyMs / Math.exp(logLatency) - this.#skew)
    this.logBaselineLatency +=
      BASELINE_DECREASE_WEIGHT * Math.min(0, logLatency + standardError - this.logBaselineLatency)
    const restoredLimit = this.#testLatencyResponse(limit, window, deadlineMs)
    if (restoredLimit !== undefined) return restoredLimit
    if (isSparse) this.logBaselineLatency = Math.max(this.logBaselineLatency, logLatency)

    const logTolerance = Math.log(1 + TUNING.latencyTolerance * this.#skew)
    const logMaxLatency = Math.log((1 - this.#deadlineMargin) * deadlineMs)
    // A stable latency can hide a wrong baseline, so probes alternately raise and lower the limit.
    if (++this.#windowsSinceTest > PROBE_INTERVAL_WINDOWS && !isSparse && logMaxLatency > logLatency) {
      this.#windowsSinceTest = 0
      this.#reference = { limit, logLatency, standardError }
      const isIncrease = ++this.#probeCount % 2 === 1
      return (
        limit * (isIncrease ? Math.min(PROBE_FACTOR, Math.exp(logMaxLatency - logLatency)) : 1 / PROBE_FACTOR)
      )
    }
    const logHeadroom = Math.min(this.logBaselineLatency + logTolerance, logMaxLatency) - logLatency
    const isUncongested = isSparse
      ? logMaxLatency - logLatency > SPARSE_LOG_HEADROOM
      : logHeadroom > Math.max(0, Math.min(logTolerance, logMaxLatency - this.logBaselineLatency) / 2)
    this.#uncongestedWindows = isUncongested ? this.#uncongestedWindows + 1 : 0
    const logGrowth =
      TUNING.gain * logHeadroom + TUNING.acceleration * Math.max(0, this.#uncongestedWindows - 1)
    return limit * Math.max(1 / MAX_UPDATE_FACTOR, Math.min(MAX_UPDATE_FACTOR, Math.exp(logGrowth)))
  }

  /** Caps the margin at half of the interval between `baselineMs` and `deadlineMs`. */
  #capDeadlineMargin(baselineMs: number, deadlineMs: number): void {
    const maxMargin = Math.max(MIN_DEADLINE_MARGIN, (1 - baselineMs / deadlineMs) / 2)
    this.#deadlineMargin = Math.min(this.#deadlineMargin, maxMargin)
  }

  /**
   * Raises the baseline if latency did not respond to the change of `limit` since `#reference`. If that change was a
   * decrease, returns the limit to restore.
   */
  #testLatencyResponse(limit: number, window: SampleWindow, deadlineMs: number): number | undefined {
    const { logLatency, standardError, sampleCount, timeoutCount } = window
    const reference = (this.#reference ??= { limit, logLatency, standardError })
    const logLimitChange = Math.log(limit / reference.limit)
    // The sign is ignored: latency that moves against the limit comes from a backlog or a changing dependency.
    const logLatencyChange = Math.abs(logLatency - reference.logLatency)
    const threshold = MIN_ELASTICITY * Math.abs(logLimitChange)
    const noise = TUNING.zScoreThreshold * Math.hypot(standardError, reference.standardError)
    // An inconclusive test keeps `#reference`, so that changes of the limit accumulate.
    if (Math.abs(logLimitChange) < MIN_LOG_LIMIT_CHANGE || Math.abs(logLatencyChange - threshold) < noise)
      return undefined
    const concurrencyAtOverload = this.#concurrencyAtOverload
    this.#reference = { limit, logLatency, standardError }
    this.#concurrencyAtOverload = this.#windowsSinceTest = 0
    if (logLatencyChange > threshold || timeoutCount > MAX_TIMEOUT_RATIO * sampleCount) return undefined
    this.logBaselineLatency = Math.max(this.logBaselineLatency, Math.min(logLatency, reference.logLatency))
    if (logLimitChange > 0) return undefined
    this.revisedBaselineMs = Math.exp(this.logBaselineLatency)
    this.#capDeadlineMargin(this.revisedBaselineMs, deadlineMs)
    this.#reference = undefined
    this.#uncongestedWindows = ACCELERATION_WINDOWS
    return Math.max(reference.limit, concurrencyAtOverload)
  }
}
