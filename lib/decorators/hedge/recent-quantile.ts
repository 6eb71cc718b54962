const CAPACITY = 1000
/** The quantile is recomputed after `size / RECOMPUTE_DIVISOR` new samples. */
const RECOMPUTE_DIVISOR = 10

/** The nearest-rank quantile of the last `CAPACITY` samples, which are kept in a ring buffer. */
export class RecentQuantile {
  readonly #samples = new Float32Array(CAPACITY)
  #sampleCount = 0
  #recomputeAtCount = 0
  #cachedQuantile = 0
  #cachedValue = 0

  get size(): number {
    return Math.min(this.#sampleCount, CAPACITY)
  }

  addSample(value: number): void {
    this.#samples[this.#sampleCount++ % CAPACITY] = value
  }

  getQuantile(quantile: number): number {
    if (this.#sampleCount >= this.#recomputeAtCount || quantile !== this.#cachedQuantile) {
      const { size } = this
      this.#cachedValue = this.#samples.subarray(0, size).toSorted()[Math.ceil(quantile * size) - 1]!
      this.#recomputeAtCount = this.#sampleCount + size / RECOMPUTE_DIVISOR
      this.#cachedQuantile = quantile
    }
    return this.#cachedValue
  }
}
