import { classifyResult } from '../../core/classification/classify-result.ts'
import { isNonRepeatable } from '../../core/idempotency/non-repeatable-result.ts'
import type { Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import { setTimer, type Timer } from '../../core/time/timer.ts'

/** This many adjacent items of the input must fail. Completion order would mislead, because errors return first. */
const STREAK_LENGTH = 12
/** Probes start at the mean interval between the responses so far, within these bounds. */
const PROBE_INTERVAL_MS = { min: 50, max: 1000 }
/** Enough to open a circuit. Pacing then ends, because the items may cause their own failures. */
const MAX_PROBES = 40

const isNonRepeatableFailure = (result: Result): boolean => {
  const { outcomeClass, repeatable } = classifyResult(result)
  return outcomeClass === 'dependencyFailure' && (repeatable === false || isNonRepeatable(result, 0))
}

/**
 * Limits the items that a batch starts during a streak of dependency failures that cannot be repeated. Each such
 * failure frees a permit at once, so the batch would otherwise lose items at full speed until a circuit opens.
 */
export class FailurePacer {
  /** The number of items that may start now. */
  allowance = Infinity
  /** The failed items after `#lastResponseIndex`. It stops growing once they contain a streak. */
  readonly #failedIndexes = new Set<number>()
  readonly #onChange: () => void
  readonly #startedAt = now()
  #responseCount = 0
  /** The probe intervals since the last response. */
  #probeCount = 0
  /** The highest index of an item with any other result. */
  #lastResponseIndex = -1
  /** The last index of the streak. The response to an earlier item is no sign of recovery. */
  #streakEndIndex: number | undefined
  #timer: Timer | undefined

  /** `onChange` is called when a timer has raised `allowance`. */
  constructor(onChange: () => void) {
    this.#onChange = onChange
  }

  recordResult(index: number, result: Result): void {
    if (!isNonRepeatableFailure(result)) this.#recordResponse(index)
    else if (this.#streakEndIndex === undefined && index > this.#lastResponseIndex) this.#recordFailure(index)
  }

  cancelTimer(): void {
    this.#timer?.cancel()
  }

  #recordResponse(index: number): void {
    this.#responseCount++
    this.#probeCount = 0
    if (index < (this.#streakEndIndex ?? this.#lastResponseIndex)) return
    this.#lastResponseIndex = index
    if (this.#failedIndexes.size === 0) return
    for (const failedIndex of this.#failedIndexes)
      if (failedIndex < index) this.#failedIndexes.delete(failedIndex)
    this.#streakEndIndex = undefined
    this.allowance = Infinity
    this.cancelTimer()
  }

  #recordFailure(index: number): void {
    let [firstIndex, lastIndex] = [index, index]
    this.#failedIndexes.add(index)
    while (this.#failedIndexes.has(firstIndex - 1)) firstIndex--
    while (this.#failedIndexes.has(lastIndex + 1)) lastIndex++
    if (lastIndex - firstIndex + 1 < STREAK_LENGTH) return
    this.#streakEndIndex = lastIndex
    this.allowance = 0
    const meanIntervalMs = this.#responseCount && (now() - this.#startedAt) / this.#responseCount
    this.#scheduleProbe(Math.min(PROBE_INTERVAL_MS.max, Math.max(PROBE_INTERVAL_MS.min, meanIntervalMs)))
  }

  #scheduleProbe(intervalMs: number): void {
    this.#timer = setTimer(intervalMs, () => {
      const isLast = ++this.#probeCount >= MAX_PROBES
      this.allowance = isLast ? Infinity : 1
      if (!isLast) this.#scheduleProbe(intervalMs)
      this.#onChange()
    })
  }
}
