// Hedging against tail latency, and the retry budget against an outage, on virtual time.
import sinon from 'sinon'
import * as R from '../../dist/esm/index.js'
import { createSeededRandom } from '../../dist/esm/integrations/testing/seeded-random.js'
import { formatPercent, printTable, quantile } from '../report.js'

/** Sends `count` calls at 100 calls/s, and returns their latencies. */
const generateLoad = async (count, createTask) => {
  const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] })
  const task = createTask()
  const latencies = []
  const sendCall = (callIndex) => {
    const startedAt = clock.now
    task(callIndex).then(() => latencies.push(clock.now - startedAt))
    if (callIndex + 1 < count) setTimeout(sendCall, 10, callIndex + 1)
  }
  sendCall(0)
  do await new Promise((resolve) => process.nextTick(resolve))
  while (clock.countTimers() > 0 && clock.next())
  clock.restore()
  return latencies
}

const measureTailLatency = async (decorate) => {
  const random = createSeededRandom(5)
  let callCount = 0
  const work = () =>
    new Promise((resolve) =>
      setTimeout(resolve, (callCount++, random() < 0.02 ? 500 + 1500 * random() : 8 + 5 * random())),
    )
  const latencies = await generateLoad(50_000, () => decorate(work))
  return [
    ...[0.5, 0.99, 0.999].map((rank) => `${quantile(latencies, rank)} ms`),
    formatPercent(callCount / 50_000 - 1, 1),
  ]
}
printTable(
  ['2% of calls are slow', 'p50', 'p99', 'p99.9', 'Added load'],
  [
    ['No hedge', ...(await measureTailLatency((work) => work))],
    ['makeHedge({})', ...(await measureTailLatency((work) => R.withHedge(R.makeHedge({}))(work)))],
  ],
)

const measureAmplification = async (createBudgets) => {
  let failureCount = 0
  await generateLoad(6000, () => {
    const layers = createBudgets().map((budget) => R.withRetry({ budget }))
    return (callIndex) =>
      layers.reduce(
        (inner, retry) => retry(inner),
        async () => callIndex < 3000 || Promise.reject(failureCount++),
      )()
  })
  return `${(failureCount / 3000).toFixed(2)}x`
}
const createThree = (create) => [create(), create(), create()]
printTable(
  ['Three layers of three attempts, 30 s of outage', 'Load'],
  [
    ['No budget', await measureAmplification(() => createThree(() => undefined))],
    ['A budget for each layer', await measureAmplification(() => createThree(R.makeRetryBudget))],
    ['One budget for all', await measureAmplification(() => Array(3).fill(R.makeRetryBudget()))],
  ],
)
