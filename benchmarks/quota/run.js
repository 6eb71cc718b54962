// The use of a quota on virtual time. SEED is the first seed, and COUNT the number of scenarios in each table.
// ONLY selects clients by a substring, and DETAIL prints each scenario. FORMAT sets the headers of all scenarios.
import { installVirtualClock, now, schedule } from '../outage/clock.js'
import { formatPercent, mean, printTable, quantile } from '../report.js'
import { CLIENTS } from './clients.js'
import { EPOCH_MS } from './provider.js'
import { generateScenario, simulate } from './simulate.js'

const [SEED, COUNT] = [Number(process.env.SEED ?? 9000), Number(process.env.COUNT ?? 60)]
const { FORMAT } = process.env

const GROUPS = {
  all: () => true,
  'fixed window': ({ algorithm }) => algorithm !== 'token bucket',
  'token bucket': ({ algorithm }) => algorithm === 'token bucket',
  '1 replica': ({ replicaCount }) => replicaCount === 1,
  '2 to 5 replicas': ({ replicaCount }) => replicaCount > 1,
  'a competing client': ({ competitorShare }) => competitorShare > 0,
  'a quota that changes': ({ quotaFactor }) => quotaFactor !== 1,
  'a period of 1 or 2 s': ({ periodMs }) => periodMs <= 2000,
}

installVirtualClock()
Date.now = () => EPOCH_MS + Math.floor(now())
// Effect yields through setImmediate.
globalThis.setImmediate = (callback) => schedule(0, callback)
globalThis.clearImmediate = clearTimeout

const formatRatios = (used, throttled) => `${formatPercent(used, 1)} / ${formatPercent(throttled, 2)}`

const clients = Object.entries(CLIENTS).filter(([name]) => name.includes(process.env.ONLY ?? ''))
for (const hasHeaders of FORMAT ? [true] : [true, false]) {
  const scenarios = Array.from({ length: COUNT }, (_, index) => ({
    ...generateScenario(SEED + index, hasHeaders),
    ...(FORMAT && { format: FORMAT }),
  }))
  const columns = []
  for (const [, createClient] of clients) {
    const results = []
    for (const scenario of scenarios) {
      const result = await simulate(scenario, createClient)
      const { usedRatio, throttledRatio, lowestShare } = result
      if (process.env.DETAIL)
        console.log(
          formatRatios(usedRatio, throttledRatio),
          lowestShare.toFixed(2),
          ...Object.values(scenario),
        )
      results.push({ ...scenario, ...result })
    }
    const summarize = (group, getUsed = mean, getThrottled = mean) =>
      formatRatios(
        getUsed(group.map((each) => each.usedRatio)),
        getThrottled(group.map((each) => each.throttledRatio)),
      )
    columns.push([
      ...Object.values(GROUPS).map((isMember) => summarize(results.filter(isMember))),
      summarize(
        results,
        (ratios) => quantile(ratios, 0),
        (ratios) => quantile(ratios, 1),
      ),
    ])
  }
  console.log(`${hasHeaders ? 'With' : 'Without'} quota headers: quota used / requests throttled`)
  printTable(
    ['Scenarios', ...clients.map(([name]) => name)],
    [...Object.keys(GROUPS), 'worst of each'].map((label, row) => [
      label,
      ...columns.map((column) => column[row]),
    ]),
  )
}
