/** The bounds of a time slice. The maximum also bounds the iteration on which a yield is based. */
const MIN_SLICE_MS = 1
const MAX_SLICE_MS = 100
/** The ratio of a slice to the iteration's other work, and of a yield to the longest iteration. */
const TIME_RATIO = 4
/** After the iteration that accepts a connection, one more reads its request and another reads its EOF. */
const ITERATIONS_PER_CONNECTION = 2

/**
 * Limits the time for which each event-loop iteration starts handlers.
 * - `sliceMs = clamp(TIME_RATIO * workMs, MIN_SLICE_MS, MAX_SLICE_MS)`, so that other work cannot starve handlers.
 * - `sliceMs = 0` while connections are arriving. Node accepts one per iteration, so without this yield an overload
 *   would stay in the kernel's accept queue, where the guard can neither detect nor shed it.
 *
 * A yield is limited to a multiple of the longest iteration since the last slice began. That includes the iterations
 * in which handlers resume after I/O, since they delay connections too.
 */
export class TimeSlicer {
  #connectionIterationsLeft = 0
  #longestIterationMs = 0
  #yieldedMs = 0

  recordConnection(): void {
    this.#connectionIterationsLeft = ITERATIONS_PER_CONNECTION
  }

  /**
   * Returns the time slice of the next batch.
   *
   * @param lastBatchMs The duration of the last batch.
   * @param workMs The active time of the event loop since that batch ended.
   */
  startSlice(lastBatchMs: number, workMs: number): number {
    this.#longestIterationMs = Math.max(this.#longestIterationMs, lastBatchMs + workMs)
    this.#yieldedMs += workMs
    const maxYieldMs = TIME_RATIO * Math.min(this.#longestIterationMs, MAX_SLICE_MS)
    if (this.#connectionIterationsLeft-- > 0 && this.#yieldedMs < maxYieldMs) return 0
    this.#longestIterationMs = this.#yieldedMs = 0
    return Math.min(MAX_SLICE_MS, Math.max(MIN_SLICE_MS, TIME_RATIO * workMs))
  }
}
