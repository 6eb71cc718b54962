/**
 * `npm run bench:tune` searches for these values by mutating this object. `npm run bench:outage` evaluates them on
 * other scenarios.
 */
export const TUNING = {
  /** Latency is slow above this multiple of the baseline. */
  slowLatencyFactor: 3,
  /** Slow calls are overdue once they have also run for this ratio of the deadline. */
  overdueDeadlineRatio: 0.2,
  /** The number of increases of the windowed minimum latency that indicates a queue. */
  trendSteps: 4,
  /** Above this ratio of timeouts, slow latency indicates overload. */
  overloadTimeoutRatio: 0.65,
  /** The initial limit, as a ratio of the responses per deadline. */
  initialLimitRatio: 0.4,
  /** The ratio by which the target latency exceeds the baseline. */
  latencyTolerance: 0.4,
  /** The maximum ratio of the deadline that the target latency leaves unused. */
  deadlineMargin: 0.45,
  /** The proportional gain: the ratio of the log distance to the target latency that one update corrects. */
  gain: 0.55,
  /** The log growth of the limit that each further consecutive uncongested window adds. */
  acceleration: 0.3,
  /** A sample window is complete only below this standard error of its mean log latency. */
  maxStandardError: 0.12,
  /** The z-score needed to conclude that latency did, or did not, respond to a change of the limit. */
  zScoreThreshold: 0.7,
}
