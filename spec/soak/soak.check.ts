import { once } from 'node:events'
import { createServer } from 'node:http'
import { expect } from 'chai'
import * as t from 'io-ts'
import { makeRegistry } from '../../lib/integrations/config/index.ts'
import { fetchJson, toFetch } from '../../lib/integrations/fetch/index.ts'
import * as R from '../../lib/index.ts'
import { makeMonitor } from '../../lib/integrations/monitor/index.ts'
import { callOptionsOf, guardServer, statusOf } from '../../lib/integrations/server/index.ts'
import { createSeededRandom } from '../../lib/integrations/testing/seeded-random.ts'
import { delay, createArray, getTag, waitUntil, useServers } from '../support/tools.ts'

const MINUTES = Number(process.env.MINUTES ?? 10)
const PROVIDER_QUOTA = { requests: 20, windowMs: 250 }

/** The key of `policy.metrics()` that counts each result. */
const METRICS_BY_TAG = {
  Right: 'succeeded',
  Failed: 'failed',
  TimedOut: 'timedOut',
  BulkheadFull: 'refused',
  RateLimited: 'refused',
  CircuitOpen: 'shortCircuited',
  Cancelled: 'cancelled',
}

const sum = (values) => values.reduce((total, value) => total + value, 0)
const incrementCount = (counts, key) => (counts[key] = (counts[key] ?? 0) + 1)

/** Returns a listener that responds with 429 above `PROVIDER_QUOTA`, with a delay in half of the responses. */
const enforceQuota = (listener, random) => {
  let [windowEnd, requestCount] = [0, 0]
  return (request, response) => {
    const time = performance.now()
    if (time >= windowEnd) [windowEnd, requestCount] = [time + PROVIDER_QUOTA.windowMs, 0]
    if (++requestCount <= PROVIDER_QUOTA.requests) return listener(request, response)
    response.writeHead(429, random() < 0.5 ? { 'retry-after-ms': Math.ceil(windowEnd - time) } : {}).end()
  }
}

describe('a soak test', () => {
  const serve = useServers()

  it('leaks no memory, permit or call against a dependency that resets, hangs, flaps and throttles', async function () {
    this.timeout(0)
    const random = createSeededRandom(1)
    const openResponses = new Set()
    const handleDependencyRequest = async (request, response) => {
      openResponses.add(response.on('close', () => openResponses.delete(response)))
      const isDown = performance.now() % 15_000 > 12_000
      const randomValue = random() * (isDown ? 0.04 : 1)
      if (request.url === '/stream' && randomValue >= 0.005) {
        response.write('{')
        await delay(5)
      }
      if (randomValue < 0.01) response.destroy()
      else if (randomValue < 0.02) response.write('{"count":')
      else if (randomValue < 0.03 && !response.headersSent) response.writeHead(503).end()
      else if (randomValue >= 0.04) response.end('{"count":1}')
    }
    const registry = makeRegistry()
    const replicas = R.makeBalancer({
      name: 'stock',
      endpoints: [await serve(handleDependencyRequest), await serve(handleDependencyRequest)],
    })
    const policy = R.makePolicy({
      name: 'stock',
      retry: { backoff: 10 },
      rateLimiter: { limitForPeriod: 100, periodMs: 100, maxWaitMs: 20 },
      timeLimiter: { timeoutMs: 200 },
    })
    registry.register(replicas)
    const protect = R.withPolicy(registry.register(policy))
    const sdkFetch = toFetch(protect)
    const createBalancedTask = (createSource) => protect(R.balance(replicas, createSource))
    const countTask = createBalancedTask((url) => fetchJson(url, t.type({ count: t.number })))
    const streamTask = createBalancedTask((url) =>
      R.fromStream(async ({ signal }) => (await fetch(`${url}/stream`, { signal })).body, { idleMs: 200 }),
    )

    const providerUrl = await serve(enforceQuota(handleDependencyRequest, random))
    const quotaPolicy = R.makePolicy({
      name: 'search',
      retry: { backoff: 10 },
      rateLimiter: {
        adaptive: true,
        maxWaitMs: 100,
        limits: { tokens: { limitForPeriod: 5000, periodMs: 1000 } },
      },
      timeLimiter: { timeoutMs: 200 },
    })
    const searchTask = R.withPolicy(registry.register(quotaPolicy))(async ({ signal, reportCost }) => {
      const response = await fetch(providerUrl, { signal })
      if (!response.ok) throw Object.assign(new Error(await response.text()), { response })
      const { count } = await response.json()
      reportCost({ tokens: Math.ceil(100 * count * random()) })
    })
    const callerCounts = {}
    const callSearch = async (options) => {
      // Half of the tenants never recur, so any state that is kept for a tenant shows in the heap.
      const tenant = random() < 0.5 ? 'recurring' : random()
      const result = await searchTask({ tenant, cost: { tokens: 60 }, ...options })
      incrementCount(callerCounts, METRICS_BY_TAG[getTag(result)])
      return result
    }

    const ROUTES = {
      '/count': (options) => R.toPromise(countTask, options),
      '/sdk': async () =>
        (await sdkFetch(replicas.options.endpoints[0], { signal: AbortSignal.timeout(1000) })).text(),
      '/unread': (options) => R.toPromise(streamTask, options),
      '/stream': async (options) => {
        for await (const _chunk of await R.toPromise(streamTask, options)) if (random() < 0.1) break
      },
    }
    let startedCount = 0
    const service = createServer((request, response) => {
      startedCount++
      ROUTES[request.url](callOptionsOf(request)).then(
        () => response.end(),
        (error) => response.writeHead(statusOf(error)?.status ?? 500).end(),
      )
    })
    const guard = registry.register(guardServer(service, { maxQueueSize: 10 }))
    await once(service.listen(0, '127.0.0.1'), 'listening')
    const monitor = makeMonitor(registry)
    const monitorUrl = await serve(monitor)
    const readMonitor = async (path) => (await fetch(monitorUrl + path)).text()

    const endTime = performance.now() + MINUTES * 60_000
    const statusCounts = {}
    const heapSamplesMb = []
    const sendRequest = async () => {
      const path = Object.keys(ROUTES)[Math.floor(4 * random())]
      const signal = random() < 0.02 ? AbortSignal.timeout(2) : undefined
      const status = await fetch(`http://127.0.0.1:${service.address().port}${path}`, { signal }).then(
        (response) => response.text().then(() => response.status),
        () => 'aborted',
      )
      incrementCount(statusCounts, status)
    }
    const runClient = async () => {
      while (performance.now() < endTime) await delay(60, await sendRequest())
    }
    const runSearchClient = async () => {
      while (performance.now() < endTime)
        await delay(100, await callSearch({ waitForReady: random() < 0.5, timeoutMs: 1000 }))
    }
    let batchItemCount = 0
    const runBatches = async () => {
      while (performance.now() < endTime) {
        const [readItems, yieldedItems] = [[], []]
        const readInput = function* () {
          while (readItems.length < 100) {
            readItems.push(++batchItemCount)
            yield batchItemCount
          }
        }
        // Some batches complete, and the others are aborted.
        const options = { signal: AbortSignal.timeout(Math.ceil(6000 * random())) }
        const createSource =
          () =>
          ({ signal }) =>
            callSearch({ signal })
        for await (const { item } of R.traverseStream(readInput(), createSource, options))
          yieldedItems.push(item)
        expect(yieldedItems).to.have.members(readItems)
      }
    }
    const runBurstsAndSampleHeap = async () => {
      while (performance.now() < endTime) {
        const burst = createArray(100, sendRequest)
        await Promise.all([
          ...burst,
          ...['/metrics', '/health', '/dashboard.json'].map(readMonitor),
          delay(MINUTES * 1500),
        ])
        for (let round = 0; round < 3; round++) await delay(10, globalThis.gc())
        heapSamplesMb.push(process.memoryUsage().heapUsed / 1e6)
      }
    }
    await Promise.all([
      runBurstsAndSampleHeap(),
      runBatches(),
      ...createArray(20, runClient),
      ...createArray(5, runSearchClient),
    ])
    await waitUntil(
      () =>
        sum([policy, quotaPolicy, guard].map((instance) => instance.metrics().running)) +
          openResponses.size ===
        0,
    )

    const counts = [
      ...(await readMonitor('/metrics')).matchAll(/policy_calls_seconds_count\{.*\} (\d+)/g),
    ].map(([, calls]) => Number(calls))
    const [earlyHeapMb, lateHeapMb] = [heapSamplesMb.slice(10, 20), heapSamplesMb.slice(-10)].map(
      (samples) => sum(samples) / samples.length,
    )
    monitor.close()
    service.close().closeAllConnections()
    console.log({
      statusCounts,
      guard: guard.metrics(),
      policy: policy.metrics(),
      quotaPolicy: quotaPolicy.metrics(),
      quotaLimiter: quotaPolicy.parts.rateLimiter.metrics(),
      batchItemCount,
      heapMegabytes: { secondQuarter: earlyHeapMb, lastQuarter: lateHeapMb },
    })
    expect([sum(Object.values(policy.metrics())), guard.metrics().admitted]).to.eql([
      startedCount,
      startedCount,
    ])
    expect(quotaPolicy.metrics()).to.include(callerCounts)
    expect(sum(Object.values(quotaPolicy.metrics()))).to.equal(sum(Object.values(callerCounts)))
    expect(sum(counts)).to.equal(startedCount + sum(Object.values(callerCounts)))
    expect(guard.metrics().refused).to.be.above(0)
    for (const { parts } of [policy, quotaPolicy]) {
      expect(parts.bulkhead.metrics()).to.include({ running: 0, queued: 0 })
      expect(parts.rateLimiter.metrics()).to.include({ queued: 0 })
    }
    expect(replicas.metrics().endpoints.map(({ running }) => running)).to.eql([0, 0])
    expect(lateHeapMb - earlyHeapMb).to.be.below(2)
  })
})
