/**
 * A completion burst exceeds this active time between two batches, and completes this many handlers. One is enough
 * while requests are queued, since the bucket may hold fewer.
 */
const BURST_MIN_WORK_MS = 100
const BURST_MIN_COMPLETIONS = 10
/** Pacing continues for this long after a completion burst or an overload. */
const PACING_MS = 1000
/** The window of the moving average of `costMs`: in handlers while pacing, and otherwise in time. */
const COST_WINDOW_SIZE = 100
const COST_WINDOW_MS = 250
/** The time constant with which idle time reduces `costMs`, in case it is outdated and no handler completes. */
const IDLE_DECAY_MS = 2000
const MIN_CAPACITY_MS = 5
const MAX_CAPACITY_MS = 200
/** The setpoint and the gain of the integral controller of the capacity. */
const TARGET_IDLE_RATIO = 0.05
const CAPACITY_GAIN = 0.3
/** If `costMs` leaves this range of ratios to `referenceCostMs`, the reference is measured again for `PROBE_MS`. */
const MIN_COST_RATIO = 0.5
const MAX_COST_RATIO = 1.5
const PROBE_MS = 2000

/**
 * A token bucket over the CPU time that handlers use after their first wait. `TimeSlicer` cannot limit that work, so
 * under overload it would arrive in growing completion bursts.
 *
 * An admission takes `costMs = active time between batches / completed handlers`, and a completion returns it. Idle
 * time adds tokens, so concurrency rises until the event loop is busy, however long the handlers wait.
 *
 * The bucket's capacity bounds the work that resumes in one iteration, and thus the latency:
 * - While shedding, it is the smallest that keeps the idle time at `TARGET_IDLE_RATIO`.
 * - Otherwise it is `MAX_CAPACITY_MS`, and active time adds tokens too.
 *
 * Background work in every iteration leaves no idle time, and at a small capacity it would starve the handlers. It
 * then raises `costMs` above `referenceCostMs`, the cost at the maximum capacity, and a probe restores that capacity.
 */
export class AdmissionPacer {
  #tokensMs = 0
  #capacityMs = MIN_CAPACITY_MS
  /** Zero while not pacing. */
  #costMs = 0
  #referenceCostMs = 0
  #weightedWorkMs = 0
  #weightedCompletions = 0
  /** The handlers that have completed since the last refill. */
  #completedCount = 0
  #pacingUntil = -Infinity
  #probingUntil = -Infinity

  /** The time until the next admission is allowed. Zero or negative if it is allowed now. */
  get waitMs(): number {
    return this.#costMs > 0 ? -this.#tokensMs : 0
  }

  recordAdmission(): void {
    this.#tokensMs -= this.#costMs
  }

  recordCompletion(): void {
    this.#completedCount++
  }

  /**
   * Updates the cost and the capacity, and refills the bucket. Called before each batch.
   *
   * @param time The current time in milliseconds.
   * @param workMs The active time of the event loop since the last batch ended.
   * @param idleMs Its idle time since then.
   * @param hadBacklog Whether the last batch left requests in the queue.
   * @param isShedding Whether any queue is shedding.
   */
  refillTokens(time: number, workMs: number, idleMs: number, hadBacklog: boolean, isShedding: boolean): void {
    const completedCount = this.#completedCount
    this.#completedCount = 0
    const elapsedMs = workMs + idleMs
    const wasPacing = time - elapsedMs < this.#pacingUntil
    const isBurst = workMs > BURST_MIN_WORK_MS && completedCount >= (hadBacklog ? 1 : BURST_MIN_COMPLETIONS)
    if (isBurst || isShedding) this.#pacingUntil = time + PACING_MS

    const decay = Math.exp(wasPacing ? -completedCount / COST_WINDOW_SIZE : -elapsedMs / COST_WINDOW_MS)
    this.#weightedWorkMs = decay * Math.exp(-idleMs / IDLE_DECAY_MS) * this.#weightedWorkMs + workMs
    this.#weightedCompletions = decay * this.#weightedCompletions + completedCount
    const costMs = this.#weightedWorkMs / Math.max(1, this.#weightedCompletions)
    this.#costMs = time < this.#pacingUntil ? costMs : 0

    const tokensMs = this.#tokensMs + completedCount * costMs + idleMs
    if (isShedding && time >= this.#probingUntil) {
      const capacityMs = this.#capacityMs + CAPACITY_GAIN * (idleMs - TARGET_IDLE_RATIO * elapsedMs)
      this.#capacityMs = Math.min(MAX_CAPACITY_MS, Math.max(MIN_CAPACITY_MS, capacityMs))
      this.#tokensMs = Math.min(this.#capacityMs, tokensMs)
      const costRatio = costMs / this.#referenceCostMs
      if (costRatio < MIN_COST_RATIO || costRatio > MAX_COST_RATIO) this.#probingUntil = time + PROBE_MS
    } else {
      this.#capacityMs = MIN_CAPACITY_MS
      this.#tokensMs = Math.min(MAX_CAPACITY_MS, tokensMs + workMs)
      this.#referenceCostMs = costMs
    }
  }
}
