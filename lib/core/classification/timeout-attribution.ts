import type { TimeoutTiming } from './call-timing.ts'

/**
 * Decides whether a dependency caused a timeout. The input is the timing of the call, and an exponentially weighted
 * moving average (EWMA) of response times, `meanMs`. A timeout is attributed if the call ran for more than either of
 *
 *     meanMs + max(meanMs, MIN_EXCESS_MS)
 *     max(timeoutMs / 2, min(meanMs, MAX_TIMEOUT_RATIO * timeoutMs))
 *
 * By Markov's inequality, fewer than half of all calls exceed the first.
 */

const EWMA_WEIGHT = 0.2
/** Smaller differences in response time are noise. */
const MIN_EXCESS_MS = 10
const MAX_TIMEOUT_RATIO = 0.9
/** A larger `lateMs` means that the event loop was blocked. */
const MAX_TIMER_DELAY_MS = 100
/** The threshold when there is neither a time limiter nor a response. */
const DEFAULT_MIN_EXECUTION_MS = 1000

export class TimeoutAttribution {
  #meanMs: number | undefined
  #lastResponseAt = -Infinity
  /** Whether a timeout has been attributed since the last response. */
  #hasAttributedTimeout = false
  /** The time of the first delayed timer since the last response. */
  #firstDelayAt = Infinity

  recordResponse(executionMs: number, time: number): void {
    // A response in 0 ms came from a cache.
    if (executionMs === 0 && this.#meanMs !== undefined) return
    this.#meanMs = EWMA_WEIGHT * executionMs + (1 - EWMA_WEIGHT) * (this.#meanMs ?? executionMs)
    this.#lastResponseAt = time
    this.#hasAttributedTimeout = false
    this.#firstDelayAt = Infinity
  }

  /** Records a call that timed out at `time`, and returns whether the timeout is attributed to the dependency. */
  recordTimeout(timing: TimeoutTiming, time: number): boolean {
    const { executionMs, queueMs, lateMs } = timing
    const startedAt = time - executionMs - queueMs
    // Event-loop delay explains only the timeouts of calls that started before it.
    if (lateMs > MAX_TIMER_DELAY_MS && startedAt < this.#firstDelayAt) {
      this.#firstDelayAt = Math.min(this.#firstDelayAt, time)
      return false
    }
    // A call that was queued behind unresponsive calls was waiting for the dependency.
    const includesQueueTime = this.#hasAttributedTimeout && this.#lastResponseAt <= startedAt
    const isAttributed = executionMs + (includesQueueTime ? queueMs : 0) > this.#getMinExecutionMs(timing)
    this.#hasAttributedTimeout ||= isAttributed
    return isAttributed
  }

  #getMinExecutionMs({ timeoutMs, isTimeoutEstimated }: TimeoutTiming): number {
    const meanMs = this.#meanMs
    if (meanMs === undefined) return timeoutMs === undefined ? DEFAULT_MIN_EXECUTION_MS : timeoutMs / 2
    const thresholdByMeanMs = meanMs + Math.max(meanMs, MIN_EXCESS_MS)
    if (timeoutMs === undefined) return thresholdByMeanMs
    const maxMs = isTimeoutEstimated ? Infinity : MAX_TIMEOUT_RATIO * timeoutMs
    return Math.min(thresholdByMeanMs, Math.max(timeoutMs / 2, Math.min(meanMs, maxMs)))
  }
}
