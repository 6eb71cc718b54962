import { createHistogram, type RecordableHistogram } from 'node:perf_hooks'

const UNITS_PER_MS = 100
const MAX_UNITS = 600_000 * UNITS_PER_MS

// Node's HdrHistogram: two significant figures, from 10 µs to 10 minutes.
const createLatencyHistogram = (): RecordableHistogram =>
  createHistogram({ lowest: 1, highest: MAX_UNITS, figures: 2 })

let scratchHistogram: RecordableHistogram | undefined

export const PERCENTILES = [0, 25, 50, 75, 90, 95, 99, 99.5, 100] as const

export interface LatencySummary {
  readonly meanMs: number
  readonly percentiles: Readonly<Record<(typeof PERCENTILES)[number], number>>
}

/**
 * Latency percentiles over two rotating HdrHistograms: the current and the previous window. `record` is O(1),
 * and no histogram is retained without calls.
 */
export class RollingLatency {
  #current: RecordableHistogram | undefined
  #previous: RecordableHistogram | undefined

  record(ms: number): void {
    ;(this.#current ??= createLatencyHistogram()).record(
      Math.min(MAX_UNITS, Math.round(ms * UNITS_PER_MS) || 1),
    )
  }

  rotateWindow(): void {
    const expired = this.#previous
    expired?.reset()
    this.#previous = this.#current?.count ? this.#current : undefined
    this.#current = this.#previous && expired
  }

  getSummary(): LatencySummary | undefined {
    if (!this.#current?.count && !this.#previous) return undefined
    const merged = (scratchHistogram ??= createLatencyHistogram())
    merged.reset()
    for (const histogram of [this.#previous, this.#current]) if (histogram) merged.add(histogram)
    const percentiles = PERCENTILES.map((rank) => [
      rank,
      (rank === 0 ? merged.min : merged.percentile(rank)) / UNITS_PER_MS,
    ])
    return {
      meanMs: merged.mean / UNITS_PER_MS,
      percentiles: Object.fromEntries(percentiles) as LatencySummary['percentiles'],
    }
  }
}
