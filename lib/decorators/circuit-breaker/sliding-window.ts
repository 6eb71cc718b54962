/** An outcome is a bit set of these flags. 0 is a fast success. */
export const FAILED = 1
export const SLOW = 2

/** Call counts, indexed by outcome. */
type OutcomeCounts = [fast: number, failed: number, slow: number, slowAndFailed: number]

/** A run-length encoding of calls with equal time and outcome. Windows are copied and stored so, oldest first. */
export type WindowEntry = readonly [time: number, outcome: number, calls: number]

export abstract class SlidingWindow {
  readonly counts = { bufferedCalls: 0, failedCalls: 0, slowCalls: 0, slowFailedCalls: 0 }
  declare readonly size: number

  constructor(size: number) {
    this.size = size
  }

  abstract record(outcome: number, time: number, calls: number): void
  abstract getEntries(time: number): WindowEntry[]
  /** Removes the calls that are outside the window at `time`. Only a time window has this method. */
  expire?(time: number): void

  protected addCalls(outcome: number, calls: number): void {
    const { counts } = this
    counts.bufferedCalls += calls
    if (outcome & FAILED) counts.failedCalls += calls
    if (outcome & SLOW) counts.slowCalls += calls
    if (outcome === FAILED + SLOW) counts.slowFailedCalls += calls
  }
}

/** A ring buffer of the outcomes of the last `size` calls. */
export class CountWindow extends SlidingWindow {
  readonly #outcomes = new Uint8Array(this.size)
  #nextIndex = 0

  record(outcome: number, _time: number, calls: number): void {
    for (let remaining = Math.min(calls, this.size); remaining > 0; remaining--) {
      if (this.counts.bufferedCalls === this.size) this.addCalls(this.#outcomes[this.#nextIndex]!, -1)
      this.addCalls(outcome, 1)
      this.#outcomes[this.#nextIndex] = outcome
      if (++this.#nextIndex === this.size) this.#nextIndex = 0
    }
  }

  getEntries(time: number): WindowEntry[] {
    const oldestIndex = this.#nextIndex - this.counts.bufferedCalls + this.size
    return Array.from({ length: this.counts.bufferedCalls }, (_, index) => [
      time,
      this.#outcomes[(oldestIndex + index) % this.size]!,
      1,
    ])
  }
}

/** The calls of the current second and the `size - 1` before it. */
export class TimeWindow extends SlidingWindow {
  /** The counts of each second that has calls, oldest first. */
  readonly #buckets = new Map<number, OutcomeCounts>()

  record(outcome: number, time: number, calls: number): void {
    const second = Math.floor(time / 1000)
    if (!this.#buckets.has(second)) {
      this.expire(time)
      this.#buckets.set(second, [0, 0, 0, 0])
    }
    this.#buckets.get(second)![outcome]! += calls
    this.addCalls(outcome, calls)
  }

  override expire(time: number): void {
    for (const [second, counts] of this.#buckets) {
      if (second > time / 1000 - this.size) break
      counts.forEach((calls, outcome) => this.addCalls(outcome, -calls))
      this.#buckets.delete(second)
    }
  }

  getEntries(time: number): WindowEntry[] {
    this.expire(time)
    return [...this.#buckets].flatMap(([second, counts]) =>
      counts.map((calls, outcome): WindowEntry => [second * 1000, outcome, calls]),
    )
  }
}
