import type { Decoder } from '../../core/types.ts'
import { store, type Store } from '../../core/instance/backend.ts'
import type { NameOption } from '../../core/instance/instance.ts'
import {
  anObject,
  duration,
  integer,
  number,
  positiveDuration,
  name,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'

export interface CacheSettings<A = unknown> extends NameOption {
  /** The time for which a value is fresh. With 0, only concurrent loads are shared. */
  readonly ttlMs: number
  /** The maximum number of values. The least recently used is evicted first. Default 10 000. */
  readonly maxEntries: number
  /** The maximum fraction, from 0 to 1, by which the TTL of each value is randomly reduced. Default 0. */
  readonly ttlJitter: number
  /** The time after its TTL for which a value is served while a background load refreshes it. Default 0. */
  readonly staleWhileRevalidateMs: number
  /** The time after its TTL for which a value is served if a load fails. Default 0. */
  readonly staleIfErrorMs: number
  /** The maximum age of a load that a new caller joins. After it, a new load starts. Default 10 000. */
  readonly maxLoadAgeMs: number
  /** A second-level cache that all replicas share. It requires `name` and `codec`. */
  readonly store: Store | undefined
  /** An io-ts codec that encodes values as JSON for `store`, and decodes them. */
  readonly codec: (Decoder<A> & { encode(value: A): unknown }) | undefined
}

/** The options of `makeCache`. */
export type CacheOptions<A = unknown> = OptionsInput<CacheSettings<A>, 'ttlMs'>

export const cacheSchema: Schema<CacheSettings> = {
  kind: 'Cache',
  fields: {
    name,
    ttlMs: { rule: duration, isNeeded: true },
    // A Map holds at most 2^24 entries, and deleted entries count until it is rehashed.
    maxEntries: { rule: integer(1, 8e6), byDefault: 10_000 },
    ttlJitter: { rule: number(0, 1), byDefault: 0 },
    staleWhileRevalidateMs: { rule: duration, byDefault: 0 },
    staleIfErrorMs: { rule: duration, byDefault: 0 },
    maxLoadAgeMs: { rule: positiveDuration, byDefault: 10_000 },
    store,
    codec: { rule: anObject, isFixed: true },
  },
}
