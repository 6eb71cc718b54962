/** The average covers about this many responses. */
const SAMPLE_COUNT = 50
/** A lower scale counts as 1, because reordered responses can cause it. */
const MIN_SCALE = 1.1

/**
 * The quota that is spent for each unit that this client sends. It is above 1 if the quota has other clients, if the
 * estimates are too low, or if the calls have no estimate.
 */
export class UsageScale {
  #spent = 0
  #sentUnits = 0

  get value(): number {
    return this.#sentUnits > 0 && this.#spent > MIN_SCALE * this.#sentUnits
      ? this.#spent / this.#sentUnits
      : 1
  }

  /** Records a completed request, and what all clients have `spent` since the previous report. */
  addSample(sentUnits: number, spent = 0): void {
    const retention = 1 - 1 / SAMPLE_COUNT
    this.#sentUnits = retention * this.#sentUnits + sentUnits
    this.#spent = retention * this.#spent + spent
  }
}
