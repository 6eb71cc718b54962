import type { Key } from '../../core/instance/key.ts'

/** An event of one key of a cache. */
export type CacheEvent =
  | { readonly _tag: 'Hit' | 'StaleHit' | 'Miss' | 'Evicted'; readonly key: Key }
  | { readonly _tag: 'LoadFailed'; readonly key: Key; readonly error: unknown }

/** The size of a cache, and counts of its use. */
export interface CacheMetrics {
  readonly size: number
  /** The number of keys that are being loaded. */
  readonly loading: number
  readonly hits: number
  readonly staleHits: number
  readonly misses: number
  readonly loads: number
  readonly loadFailures: number
  readonly evictions: number
}
