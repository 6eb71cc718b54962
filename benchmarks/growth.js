// The CPU time per unit of a feature at a usual size and at ten times that size. A ratio of 1 is linear growth, and 10 is
// quadratic. batch.js, telemetry.js and quota/tenants.js have the cost of one item, one traced call and one tenant's call.
// Usage: node growth.js [part of a case's name]. SEED sets the random seed of the inputs.
import { execFileSync } from 'node:child_process'
import { context } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { TracerProvider } from '@opentelemetry/sdk-trace'
import { pino } from 'pino'
import * as R from '../dist/esm/index.js'
import { instrument } from '../dist/esm/integrations/opentelemetry/index.js'
import { createSeededRandom } from '../dist/esm/integrations/testing/seeded-random.js'
import { advanceClock, clearAllTimers, installVirtualClock, schedule } from './outage/clock.js'
import { MACHINE_DESCRIPTION, median, printTable } from './report.js'

const ROUNDS = Number(process.env.ROUNDS ?? 5)
const MIN_SAMPLE_US = 60_000
const random = createSeededRandom(Number(process.env.SEED ?? 4021))

const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))
const drawInteger = (bound) => Math.floor(bound * random())
const drawKey = () => `sku-${drawInteger(1e12).toString(36)}`
const createRow = (id) => ({ id, sku: drawKey(), price: 100 * random(), tags: [drawKey()] })
const respondLater = (value) => new Promise((resolve) => schedule(1 + 20 * random(), () => resolve(value)))
const throwUnavailable = async () => {
  throw Object.assign(new Error(`GET https://inventory.test/stock/${drawKey()} failed`), { status: 503 })
}

/** Runs `count` calls at once, and throws if the result of one is not `expectedTag`. */
const runCalls = async (count, startCall, expectedTag = 'Right') => {
  for (const result of await Promise.all(createArray(count, startCall)))
    if (result._tag !== expectedTag) throw new Error(`Expected ${expectedTag}`, { cause: result })
}

/** `size` calls wait at a new `createDecorator(size)`. With `hasTenants`, there are as many tenants, of unequal load. */
const createWaitCase = (createDecorator, { source = respondLater, hasTenants = false } = {}) => ({
  size: 1000,
  prepare: (size) => () => {
    const task = createDecorator(size)(source)
    return runCalls(size, () =>
      task({ waitForReady: true, tenant: hasTenants ? drawInteger(size * random()) : undefined }),
    )
  },
})
const createRateLimit = () => R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 70, periodMs: 1000 }))
const createAdaptiveRateLimit = () => R.withRateLimiter(R.makeRateLimiter({ adaptive: true }))
const createOpenCircuit = () => {
  const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 700 })
  breaker.transitionTo('open')
  return R.withCircuitBreaker(breaker)
}

/** Returns a source with the quota headers of a fixed window of `limit` requests a second. */
const createProvider = (limit) => {
  let [window, used] = [0, 0]
  return () => {
    const current = Math.floor(performance.now() / 1000)
    ;[window, used] = [current, current === window ? used + 1 : 1]
    const headers = {
      'x-ratelimit-limit': `${limit}`,
      'x-ratelimit-remaining': `${Math.max(0, limit - used)}`,
      'x-ratelimit-reset': `${window + 1 - performance.now() / 1000}`,
    }
    return respondLater(new Response(null, { status: used > limit ? 429 : 200, headers }))
  }
}

const createStreamCase = (size, getShape) => ({
  size,
  prepare: (currentSize) => async () => {
    const { itemCount, concurrency } = getShape(currentSize)
    const task = R.withPolicy(R.makePolicy({ retry: {} }))(() => respondLater())
    for await (const _ of R.traverseStream(createArray(itemCount, Number), () => task, { concurrency }));
    return itemCount
  },
})

const createCacheCase = (size, createValue) => ({
  size,
  prepare(currentSize) {
    const value = createValue(currentSize)
    const cache = R.makeCache({ ttlMs: 60_000, maxEntries: 10 })
    let key = 0
    return () => runCalls(1, () => R.withCache(cache, key++)(async () => value)())
  },
})

/** Returns a registry, and a function that registers a policy whose circuit stays closed and returns its decorator. */
const createObservedRegistry = (observe) => {
  const registry = R.makeRegistry()
  observe(registry)
  return (name) => {
    const policy = registry.register(
      R.makePolicy({ name, retry: { maxAttempts: 1 }, bulkhead: { maxConcurrentCalls: 2000 } }),
    )
    policy.parts.circuitBreaker.transitionTo('metrics-only')
    return R.withPolicy(policy)
  }
}
const enableLogs = (registry) => R.logEvents(registry, pino({}, { write() {} }))
const enableSpans = (registry) => {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable())
  instrument(registry, { tracerProvider: new TracerProvider() })
}
const createTelemetryCase = (observe) => ({
  size: 100,
  prepare(size) {
    const createPolicy = createObservedRegistry(observe)
    const tasks = createArray(size, () => createPolicy(drawKey())(throwUnavailable))
    return () => runCalls(size, () => tasks[drawInteger(size)](), 'Left')
  },
})

/** A chain of child calls under a policy. Each awaits before it passes its `Context` on. */
const createNestingCase = (innermost, expectedTag) => ({
  size: 100,
  prepare(size) {
    const protect = createObservedRegistry(() => {})('nested')
    const createLevel = (depth) =>
      protect(depth === 1 ? innermost : async (callContext) => createLevel(await (depth - 1))(callContext))
    return () => runCalls(1, () => createLevel(size)(), expectedTag)
  },
})

const createCollapser = (maxBatchSize, loadKeys = respondLater) =>
  R.makeCollapser((keys) => () => loadKeys(keys).then(() => new Map(keys.map((key) => [key, key]))), {
    maxBatchSize,
  })
const createCollapserCase = (createTaskFactory) => ({
  size: 100,
  prepare(size) {
    const [keys, getTask] = [createArray(size, drawKey), createTaskFactory(size)]
    return () => runCalls(size, () => getTask(keys[drawInteger(size)])())
  },
})

/** `prepare(size)` returns a function that processes `size` units, or as many as it resolves to. */
const CASES = {
  'Waiters at a bulkhead': createWaitCase(() => R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 7 }))),
  'Waiters at a rate limiter': createWaitCase(createRateLimit),
  'Waiters at an open circuit': createWaitCase(createOpenCircuit),
  'Waiters at an adaptive rate limiter': {
    size: 1000,
    prepare(size) {
      const task = createAdaptiveRateLimit()(createProvider(70))
      return () => runCalls(size, () => task({ waitForReady: true }))
    },
  },
  'Calls in the window of an adaptive rate limiter': {
    size: 1000,
    prepare(size) {
      const task = createAdaptiveRateLimit()(createProvider(size))
      return () => runCalls(size, () => task({ waitForReady: true }))
    },
  },
  'Tenants that wait at a rate limiter': createWaitCase(createRateLimit, { hasTenants: true }),
  'Items of traverseStream': createStreamCase(1000, (itemCount) => ({ itemCount, concurrency: 10 })),
  'Concurrency of traverseStream': createStreamCase(100, (concurrency) => ({ itemCount: 5000, concurrency })),
  'Fields of a small cache value': createCacheCase(5, (size) =>
    Object.fromEntries(createArray(size, (index) => [drawKey(), index % 2 ? random() : drawKey()])),
  ),
  'Rows of a wide cache value': createCacheCase(1000, (size) => createArray(size, createRow)),
  'Levels of a deep cache value': createCacheCase(100, (size) =>
    createArray(size, createRow).reduce((child, row) => ({ ...row, child })),
  ),
  'Failing policies, logged': createTelemetryCase(enableLogs),
  'Failing policies, traced': createTelemetryCase(enableSpans),
  'Keys of a batch': createCollapserCase((size) => {
    const collapser = createCollapser(size)
    return (key) => collapser.get(key)
  }),
  'Keys of a cached batch that uses another collapser': createCollapserCase((size) => {
    const [cache, inner] = [R.makeCache({ ttlMs: 0 }), createCollapser(size)]
    const outer = createCollapser(size, (keys) => runCalls(keys.length, (index) => inner.get(keys[index])()))
    return (key) => R.withCache(cache, key)(outer.get(key))
  }),
  'Keys of a cached batch that uses another cache': createCollapserCase((size) => {
    const [cache, inner] = [R.makeCache({ ttlMs: 0 }), R.makeCache({ ttlMs: 0 })]
    const outer = createCollapser(size, (keys) =>
      runCalls(keys.length, (index) => R.withCache(inner, keys[index])(() => respondLater())()),
    )
    return (key) => R.withCache(cache, key)(outer.get(key))
  }),
  'Nested calls that succeed': createNestingCase(respondLater, 'Right'),
  'Nested calls that throw': createNestingCase(throwUnavailable, 'Left'),
}

/** Repeats `run` on virtual time for at least `MIN_SAMPLE_US` of CPU time, and returns the ns per unit. */
const measureUnitNs = async (run, size) => {
  const start = process.threadCpuUsage()
  for (let unitCount = 0; ;) {
    let isSettled = false
    const promise = run().finally(() => (isSettled = true))
    // oxlint-disable-next-line no-unmodified-loop-condition
    for (await advanceClock(0); !isSettled;) await advanceClock(25)
    unitCount += (await promise) ?? size
    const { user, system } = process.threadCpuUsage(start)
    if (user + system >= MIN_SAMPLE_US) return (1000 * (user + system)) / unitCount
  }
}

const measureCase = async ({ size, prepare }) => {
  installVirtualClock()
  const variants = [size, 10 * size].map((variantSize) => [prepare(variantSize), variantSize])
  const samples = variants.map(() => [])
  for (let round = 0; round <= ROUNDS; round++)
    for (const [index, variant] of variants.entries()) samples[index].push(await measureUnitNs(...variant))
  clearAllTimers()
  // The first round is the warm-up.
  return samples.map((values) => median(values.slice(1)))
}

const [filter = '', caseName] = process.argv.slice(2)
if (filter === '--case') console.log(JSON.stringify(await measureCase(CASES[caseName])))
else {
  const rows = Object.entries(CASES)
    .filter(([name]) => new RegExp(filter, 'i').test(name))
    .map(([name, { size }]) => {
      const [usualNs, largeNs] = JSON.parse(
        execFileSync(process.execPath, [import.meta.filename, '--case', name]),
      )
      return [name, size, usualNs.toFixed(0), largeNs.toFixed(0), (largeNs / usualNs).toFixed(2)]
    })
  console.log(
    `\nns of CPU time per unit, on virtual time. Median of ${ROUNDS} rounds. ${MACHINE_DESCRIPTION}\n`,
  )
  printTable(['Size is the number of', 'Size', 'ns', 'ns at 10 times the size', 'Ratio'], rows)
}
