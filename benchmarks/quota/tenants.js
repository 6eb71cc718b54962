// Quiet tenants beside a noisy one on virtual time, then the cost of a call by the number of tenants.
import * as R from '../../dist/esm/index.js'
import { createSeededRandom } from '../../dist/esm/integrations/testing/seeded-random.js'
import { advanceClock, clearAllTimers, installVirtualClock, now, schedule } from '../outage/clock.js'
import { formatPercent, MACHINE_DESCRIPTION, median, printTable } from '../report.js'

const SEED = Number(process.env.SEED ?? 9000)
const [NOISY_LOAD, QUIET_LOAD, QUIET_TENANT_COUNT] = [6, 0.4, 8]
const [LATENCY_MS, WARM_UP_RATIO] = [100, 0.1]
const CALL_COUNT = 200_000

const withLimit = (options) => R.withRateLimiter(R.makeRateLimiter(options))
const resolveOk = () => Promise.resolve('ok')

const measureCallNs = async (decorator, tenantCount, concurrency) => {
  const task = decorator(resolveOk)
  const startedAt = performance.now()
  for (let offset = 0; offset < CALL_COUNT; offset += concurrency)
    await Promise.all(
      Array.from({ length: concurrency }, (_, index) =>
        task({ tenant: tenantCount > 0 ? (offset + index) % tenantCount : undefined }),
      ),
    )
  return (1e6 * (performance.now() - startedAt)) / CALL_COUNT
}

const printCallCosts = async () => {
  const CASES = {
    'rate limiter below its limit': [() => withLimit({ limitForPeriod: 1e9, periodMs: 1000 }), 1000],
    'bulkhead of 8, with 100,000 calls queued': [
      () => R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 8, maxQueueSize: 100_000 })),
      100_000,
    ],
  }
  const tenantCounts = [0, 10, 1000, 100_000]
  const rows = []
  for (const [label, [createDecorator, concurrency]] of Object.entries(CASES)) {
    const samples = tenantCounts.map(() => [])
    for (let round = 0; round < 5; round++)
      for (const [index, count] of tenantCounts.entries())
        samples[index].push(await measureCallNs(createDecorator(), count, concurrency))
    rows.push([label, ...samples.map((values) => Math.round(median(values)))])
  }
  console.log(`ns for each call, by the number of tenants. ${MACHINE_DESCRIPTION}`)
  printTable(['Limiter', ...tenantCounts], rows)
}

/** A dependency that shares `capacity` between its calls, so that each is slower under overload. */
const createDependency = (capacity) => {
  let runningCount = 0
  return () =>
    new Promise((resolve) =>
      schedule(LATENCY_MS * Math.max(1, ++runningCount / capacity), () => resolve(runningCount--)),
    )
}

/** `rate` is the capacity in calls a second. */
const LIMITERS = {
  'rate limiter, 100 a second, waits of 1 s': [
    100,
    () => withLimit({ limitForPeriod: 100, periodMs: 1000, maxWaitMs: 1000 }),
  ],
  'rate limiter, 600 a minute, waits of 5 s': [
    10,
    () => withLimit({ limitForPeriod: 600, periodMs: 60_000, maxWaitMs: 5000 }),
  ],
  'rate limiter, 100 a second, no queue': [100, () => withLimit({ limitForPeriod: 100, periodMs: 1000 })],
  'rate limiter, 600 a minute, no queue': [10, () => withLimit({ limitForPeriod: 600, periodMs: 60_000 })],
  'rate limiter, 20 a second, no queue': [20, () => withLimit({ limitForPeriod: 20, periodMs: 1000 })],
  'bulkhead of 10, queue of 50': [
    100,
    () => R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 10, maxQueueSize: 50 })),
  ],
  'default policy': [100, () => R.withPolicy(R.makePolicy())],
}

const simulate = async (rate, decorator, hasTenants) => {
  const random = createSeededRandom(SEED)
  const task = decorator(createDependency((rate * LATENCY_MS) / 1000))
  const durationMs = (30_000 / rate) * 1000
  const measuredFrom = now() + WARM_UP_RATIO * durationMs
  const counts = { quiet: 0, quietServed: 0, served: 0 }
  const generateLoad = (tenant, load) =>
    schedule((-1000 * Math.log(1 - random())) / (load * rate), async () => {
      const isMeasured = now() >= measuredFrom
      generateLoad(tenant, load)
      const isServed = (await task(hasTenants ? { tenant } : undefined))._tag === 'Right'
      if (isServed && now() >= measuredFrom) counts.served++
      if (isMeasured && tenant !== 'noisy') counts.quiet++
      if (isMeasured && tenant !== 'noisy' && isServed) counts.quietServed++
    })
  generateLoad('noisy', NOISY_LOAD)
  for (let tenant = 0; tenant < QUIET_TENANT_COUNT; tenant++)
    generateLoad(tenant, QUIET_LOAD / QUIET_TENANT_COUNT)
  await advanceClock(durationMs)
  clearAllTimers()
  const utilization = counts.served / (((1 - WARM_UP_RATIO) * durationMs * rate) / 1000)
  return `${formatPercent(counts.quietServed / counts.quiet, 1)} / ${formatPercent(utilization, 1)}`
}

await printCallCosts()
installVirtualClock()
const rows = []
for (const [label, [rate, createDecorator]] of Object.entries(LIMITERS))
  rows.push([
    label,
    await simulate(rate, createDecorator(), true),
    await simulate(rate, createDecorator(), false),
  ])
console.log('Quiet calls served / utilization')
printTable(['Limiter', 'With tenants', 'Without'], rows)
