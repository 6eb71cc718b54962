/** The EWMA weight of each call in `meanLatencyMs`, and in the outlier ratio. */
const LATENCY_WEIGHT = 0.03
const OUTLIER_WEIGHT = 0.02
/** A call is slow above this multiple of the mean latency, if it also exceeds the mean by `MIN_EXCESS_MS`. */
const SLOW_LATENCY_FACTOR = 2.5
const MIN_EXCESS_MS = 10
/** Bounds `penaltyFactor` at 10. */
const MIN_OUTLIER_RATIO = 0.01

/**
 * Moving averages over all endpoints. An outlier is a call that failed or was slow. Outliers that are common to all
 * endpoints are no evidence against one of them.
 */
export class ClusterStatistics {
  meanLatencyMs = 0
  #responseCount = 0
  #outlierRatio = 0

  get slowThresholdMs(): number {
    return this.#responseCount === 0
      ? Infinity
      : Math.max(SLOW_LATENCY_FACTOR * this.meanLatencyMs, this.meanLatencyMs + MIN_EXCESS_MS)
  }

  /** The factor by which an outlier extends an ejection: 10 if outliers are rare, and 1 if every call is one. */
  get penaltyFactor(): number {
    return 1 / Math.sqrt(Math.max(MIN_OUTLIER_RATIO, this.#outlierRatio))
  }

  recordLatency(latencyMs: number): void {
    const clampedMs = Math.min(latencyMs, this.slowThresholdMs)
    this.meanLatencyMs +=
      Math.max(LATENCY_WEIGHT, 1 / ++this.#responseCount) * (clampedMs - this.meanLatencyMs)
  }

  recordOutcome(isOutlier: boolean): void {
    this.#outlierRatio += OUTLIER_WEIGHT * (Number(isOutlier) - this.#outlierRatio)
  }
}
