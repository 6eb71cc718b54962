/** The ratio of throttled requests is averaged over about this many. */
const SAMPLE_COUNT = 16
/** Pacing resumes above `resume`. Above `evident`, a limit explains any fall of the rate. */
const THROTTLED_RATIO = { sporadic: 0.15, resume: 0.2, evident: 0.26 }
/** The rate has collapsed if it falls below this ratio of its peak. */
const COLLAPSE_RATIO = 0.5

/**
 * Detects throttled responses that do not depend on the rate, such as those of a provider that is short of capacity.
 * Each would lower the rate again, as random packet loss does to TCP. So when the rate has collapsed, pacing stops
 * until many requests are throttled, which happens at once at a real limit.
 */
export class NoiseFilter {
  #throttledRatio = 0
  #isIgnoring = false
  /** The highest rate since a limit was last evident. */
  #peakRate = 0

  /** Whether so few requests were throttled that they may all be noise. */
  get isSporadic(): boolean {
    return this.#throttledRatio < THROTTLED_RATIO.sporadic
  }

  recordSend(): void {
    this.#throttledRatio *= 1 - 1 / SAMPLE_COUNT
  }

  /** Records a throttled response, and returns whether to ignore it. */
  recordThrottle(): boolean {
    this.#throttledRatio += 1 / SAMPLE_COUNT
    if (this.#throttledRatio > THROTTLED_RATIO.resume) this.#isIgnoring = false
    if (this.#throttledRatio > THROTTLED_RATIO.evident) this.#peakRate = 0
    return this.#isIgnoring
  }

  /** Records the `rate` at the end of a hold, and returns whether it has collapsed. */
  recordRate(rate: number): boolean {
    this.#isIgnoring = rate < COLLAPSE_RATIO * this.#peakRate
    this.#peakRate = this.#isIgnoring ? 0 : Math.max(this.#peakRate, rate)
    return this.#isIgnoring
  }
}
