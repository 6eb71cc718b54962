import { readCallCounters, ROUTINE, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { makeCache, type Cache } from './cache.ts'
import { cacheSchema, type CacheOptions } from './options.ts'

export const cacheDescriptor: DecoratorDescriptor<Cache<unknown>, CacheOptions> = {
  schema: cacheSchema,
  plural: 'caches',
  make: makeCache,
  metricDefinitions: [
    {
      name: 'cache.requests',
      type: 'counter',
      help: 'Lookups by result',
      read: { hit: 'hits', stale: 'staleHits', miss: 'misses' },
    },
    {
      name: 'cache.loads',
      type: 'counter',
      help: 'Loads that were started, and that failed',
      read: { started: 'loads', failed: 'loadFailures' },
    },
    { name: 'cache.evictions', type: 'counter', help: 'Entries evicted at maxEntries', read: 'evictions' },
    { name: 'cache.size', type: 'gauge', help: 'Stored entries', read: 'size' },
  ],
  events: { Hit: ROUTINE, Miss: ROUTINE, Evicted: ROUTINE, StaleHit: {}, LoadFailed: {} },
  outcomePrecedence: 2,
  coalescesCalls: true,
  getStatistics(cache) {
    const { hits, staleHits, loading } = cache.metrics()
    return {
      ...readCallCounters(cache),
      handledLocally: { fromCache: hits + staleHits },
      ratios: { 'Hit rate': hits, 'Stale values': staleHits },
      running: loading,
    }
  },
}
