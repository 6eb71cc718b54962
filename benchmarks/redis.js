// Needs redis-server on the PATH.
import * as t from 'io-ts'
import { Redis } from 'ioredis'
import { RateLimiterRedis } from 'rate-limiter-flexible'
import * as R from '../dist/esm/index.js'
import { makeRedisStore } from '../dist/esm/integrations/redis/index.js'
import { startRedis } from '../spec/support/redis.ts'
import { MACHINE_DESCRIPTION, median, printTable } from './report.js'

const server = await startRedis(process.env.REDIS_SERVER ?? 'redis-server')
const client = new Redis(server.port, '127.0.0.1')
const store = makeRedisStore(client, { timeoutMs: 5000, syncIntervalMs: 60_000 })
const resolveOne = async () => 1
const callWithLargeLimit = R.withRateLimiter(
  R.makeRateLimiter({ name: 'bench', store, limitForPeriod: 1e9, periodMs: 1000 }),
)(resolveOne)
const callWithSmallLimit = R.withRateLimiter(
  R.makeRateLimiter({ name: 'small', store, limitForPeriod: 999, periodMs: 10 }),
)(resolveOne)
const flexible = new RateLimiterRedis({ storeClient: client, points: 1e9, duration: 1 })
const callPeer = () => flexible.consume('bench').then(resolveOne)

const measureRate = async (call, concurrency) => {
  const startedAt = performance.now()
  let calls = 0
  const runLoop = async () => {
    for (; performance.now() - startedAt < 500; calls++) await call()
  }
  await Promise.all(Array.from({ length: concurrency }, runLoop))
  return (1000 * calls) / (performance.now() - startedAt)
}

const rows = []
for (const [name, concurrency, callLibrary] of [
  ['1', 1, callWithLargeLimit],
  ['1, under a limit too small for prefetching', 1, callWithSmallLimit],
  ['1,000', 1000, callWithLargeLimit],
]) {
  const rates = [[], []]
  for (let round = 0; round < 11; round++)
    for (const [variant, call] of [callLibrary, callPeer].entries())
      rates[variant].push(await measureRate(call, concurrency))
  const medians = rates.map(median)
  rows.push([name, ...medians.map((rate) => rate.toFixed(0)), (medians[0] / medians[1]).toFixed(2)])
}
const version = /(?:valkey|redis)_version:(\S+)/.exec(await client.info('server'))[1]
console.log(`\nCalls per second, on Redis ${version} over loopback. ${MACHINE_DESCRIPTION}\n`)
printTable(['Concurrency', 'Library', 'rate-limiter-flexible', 'Ratio'], rows)

const getCpuSeconds = async () =>
  [...(await client.info('cpu')).matchAll(/used_cpu_(?:sys|user):(\S+)/g)].reduce(
    (total, [, seconds]) => total + Number(seconds),
    0,
  )

const measureCost = async (call) => {
  await store.sync()
  await client.config('RESETSTAT')
  const [roundTrips, cpu] = [store.metrics().succeeded, await getCpuSeconds()]
  for (let index = 0; index < 5000; index++) await call(index)
  const counts = [
    ...(await client.info('commandstats')).matchAll(/cmdstat_(?!eval|info|config)\S+?:calls=(\d+)/g),
  ]
  const commands = counts.reduce((total, [, count]) => total + Number(count), 0)
  return [store.metrics().succeeded - roundTrips, commands, ((await getCpuSeconds()) - cpu) * 1e6].map(
    (total) => (total / 5000).toFixed(2),
  )
}

const createCache = () => R.makeCache({ name: 'bench', store, codec: t.number, ttlMs: 60_000 })
const [writer, reader] = [createCache(), createCache()]
const breaker = R.withCircuitBreaker(R.makeCircuitBreaker({ name: 'bench', store }))(resolveOne)
printTable(
  ['Operation', 'Round trips', 'Commands inside scripts', 'Redis CPU, µs'],
  [
    ['Rate-limited call, unbatched', ...(await measureCost(callWithSmallLimit))],
    [
      'Rate-limited call, in quick succession under a large limit',
      ...(await measureCost(callWithLargeLimit)),
    ],
    ['Call through a closed breaker', ...(await measureCost(breaker))],
    ['Cache load', ...(await measureCost((key) => R.withCache(writer, key)(resolveOne)()))],
    ['Cache hit in Redis', ...(await measureCost((key) => R.withCache(reader, key)(resolveOne)()))],
    ['Cache hit in memory', ...(await measureCost((key) => R.withCache(reader, key)(resolveOne)()))],
    ['Poll by a replica', ...(await measureCost(() => store.sync()))],
  ],
)
await store.close()
client.disconnect()
await server.stop()
