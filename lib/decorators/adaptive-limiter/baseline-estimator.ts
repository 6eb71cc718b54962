/**
 * Exponentially weighted moving averages (EWMA) of the latency, throughput and timeout ratio of a dependency. The
 * inputs are the responses and timeouts of the unlimited state. Latency is averaged in log space, so that outliers
 * have little effect:
 *
 *     weight     = max(1 / responseCount, min(MAX_LATENCY_WEIGHT, elapsedMs / (3 * deadlineMs)))
 *     latencyMs *= exp(weight * clamp(ln(responseLatencyMs / latencyMs), -1, 1))
 */

/** The time constant of `latencyMs`, in deadlines. */
const LATENCY_TIME_CONSTANT_DEADLINES = 3
const MAX_LATENCY_WEIGHT = 0.2
const MAX_LOG_RESIDUAL = 1
/** The number of responses after which the estimates are reliable. */
const WARM_UP_SAMPLES = 30
const RECENT_TIMEOUT_WEIGHT = 0.1
/** The number of calls that the long-term timeout ratio averages. */
const LONG_TERM_SAMPLES = 100
/** The decay rate of `responsesPerDeadline`, per deadline. Each response adds the same value, to normalize the sum. */
const THROUGHPUT_DECAY_RATE = 2
/** The thresholds of `hasDrifted`. */
const DRIFT_TIMEOUT_RATIO = 0.5
const DRIFT_LATENCY_FACTOR = 2

export class BaselineEstimator {
  /** `NaN` before the first response. */
  latencyMs = NaN
  /** The minimum of `latencyMs` since the warm-up. A slowly growing queue does not raise it. */
  noLoadLatencyMs = NaN
  /** The timeout ratio of about the last 10 calls. */
  recentTimeoutRatio = 0
  /** The baseline timeout ratio: the average of `recentTimeoutRatio` over about the last 30 responses. */
  timeoutRatio = 0
  /** The throughput at the time of the last response. */
  responsesPerDeadline = 0
  /** The timeout ratio of about the last `LONG_TERM_SAMPLES` calls, for `hasDrifted`. */
  #longTermTimeoutRatio = 0
  #responseCount = 0
  #lastResponseAt = 0

  /** Returns `responsesPerDeadline`, decayed until `time`. */
  getResponsesPerDeadline(time: number, deadlineMs: number): number {
    const elapsedMs = time - this.#lastResponseAt
    return this.responsesPerDeadline * Math.exp((-THROUGHPUT_DECAY_RATE * elapsedMs) / deadlineMs)
  }

  /** Detects a queue that grew so slowly that `latencyMs` absorbed it: latency has doubled and most calls time out. */
  get hasDrifted(): boolean {
    return (
      this.#longTermTimeoutRatio > DRIFT_TIMEOUT_RATIO &&
      this.latencyMs > DRIFT_LATENCY_FACTOR * this.noLoadLatencyMs
    )
  }

  recordResponse(latencyMs: number, time: number, deadlineMs: number): void {
    const warmUpWeight = 1 / ++this.#responseCount
    const timeWeight = (time - this.#lastResponseAt) / (LATENCY_TIME_CONSTANT_DEADLINES * deadlineMs)
    const weight = Math.max(warmUpWeight, Math.min(MAX_LATENCY_WEIGHT, timeWeight))
    const logResidual = Math.max(
      -MAX_LOG_RESIDUAL,
      Math.min(MAX_LOG_RESIDUAL, Math.log(latencyMs / this.latencyMs)),
    )
    this.latencyMs = this.latencyMs * Math.exp(weight * logResidual) || latencyMs
    if (this.#responseCount <= WARM_UP_SAMPLES || this.latencyMs < this.noLoadLatencyMs)
      this.noLoadLatencyMs = this.latencyMs
    this.recentTimeoutRatio *= 1 - RECENT_TIMEOUT_WEIGHT
    this.#longTermTimeoutRatio -= this.#longTermTimeoutRatio / LONG_TERM_SAMPLES
    this.timeoutRatio +=
      Math.max(warmUpWeight, 1 / WARM_UP_SAMPLES) * (this.recentTimeoutRatio - this.timeoutRatio)
    this.responsesPerDeadline = this.getResponsesPerDeadline(time, deadlineMs) + THROUGHPUT_DECAY_RATE
    this.#lastResponseAt = time
  }

  recordTimeout(): void {
    this.recentTimeoutRatio += RECENT_TIMEOUT_WEIGHT * (1 - this.recentTimeoutRatio)
    this.#longTermTimeoutRatio += (1 - this.#longTermTimeoutRatio) / LONG_TERM_SAMPLES
  }

  /**
   * Applies measurements that were taken while concurrency was limited: replaces `latencyMs`, raises the baseline to
   * `timeoutRatio` if that is higher, and clears the recent and long-term timeout ratios.
   */
  resetEstimates(latencyMs: number, timeoutRatio: number, time: number): void {
    this.latencyMs = latencyMs
    this.recentTimeoutRatio = this.#longTermTimeoutRatio = 0
    this.timeoutRatio = Math.max(this.timeoutRatio, timeoutRatio)
    this.#lastResponseAt = time
  }
}
