export { makeRedisStore, type RedisStore } from './store.ts'
export type { RedisClient } from './client.ts'
export type { RedisStoreEvent, RedisStoreMetrics, RedisStoreOptions } from './options.ts'
