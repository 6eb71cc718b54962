import { createSeededRandom } from '../../dist/esm/integrations/testing/seeded-random.js'
import { advanceClock, clearAllTimers, now, schedule } from '../outage/clock.js'
import { ALGORITHM_NAMES, createProvider } from './provider.js'

const MIN_DURATION_MS = 240_000
const MIN_PERIOD_COUNT = 20

export const generateScenario = (seed, hasHeaders) => {
  const random = createSeededRandom(seed)
  const choose = (values) => values[Math.floor(random() * values.length)]
  const algorithm = choose(ALGORITHM_NAMES)
  const periodMs = 1000 * choose([1, 2, 5, 10, 10, 30, 60, 60])
  const format = choose(['epoch', 'delta', 'ietf', ...(algorithm === 'token bucket' ? ['openai'] : [])])
  return {
    seed,
    algorithm,
    periodMs,
    limit: Math.round((periodMs / 1000) * 10 ** (1 + random())),
    format: hasHeaders ? format : undefined,
    hasRetryAfter: random() < 0.5 || hasHeaders,
    latencyMs: choose([10, 20, 50, 100]),
    replicaCount: choose([1, 2, 3, 4, 5]),
    competitorShare: choose([0, 0, 0.3]),
    quotaFactor: choose([1, 1, 0.5, 2]),
  }
}

/** Runs workers that always have another request, and could send four times the quota. */
export const simulate = async (scenario, createClient) => {
  const { seed, algorithm, periodMs, limit, latencyMs, replicaCount, competitorShare, quotaFactor } = scenario
  const random = createSeededRandom(seed + 1e6)
  const durationMs = Math.max(MIN_DURATION_MS, MIN_PERIOD_COUNT * periodMs)
  await advanceClock(60_000 - (now() % 60_000))
  const [changesAt, changedLimit] = [now() + durationMs / 2, Math.round(quotaFactor * limit)]
  const getLimit = () => (now() < changesAt ? limit : changedLimit)
  const provider = createProvider(scenario, getLimit, random)
  const compete = () => {
    provider.takePermit()
    schedule((-Math.log(1 - random()) * periodMs) / (competitorShare * getLimit()), compete)
  }
  if (competitorShare > 0) compete()
  const workerCount = Math.ceil((4 * Math.max(limit, changedLimit) * latencyMs) / periodMs / replicaCount)
  const completedCounts = []
  for (let replica = 0; replica < replicaCount; replica++) {
    const call = await createClient(provider.send, scenario)
    const runWorker = async () => {
      for (; ; completedCounts[replica]++) await call()
    }
    completedCounts.push(0)
    for (let worker = 0; worker < workerCount; worker++) schedule(random() * latencyMs, runWorker)
  }
  await advanceClock(durationMs - 0.001)
  clearAllTimers()
  const { accepted, sent, throttled } = provider.counts
  const burst = algorithm === 'token bucket' ? Math.max(limit, changedLimit) : 0
  return {
    usedRatio: accepted / ((((limit + changedLimit) / 2) * durationMs) / periodMs + burst),
    throttledRatio: throttled / sent,
    lowestShare: (replicaCount * Math.min(...completedCounts)) / (sent - throttled),
  }
}
