// Ten replicas on virtual time, some of which are faulty for a minute. SEED sets the random seed.
import { flow } from 'fp-ts/lib/function.js'
import * as R from '../../dist/esm/index.js'
import { createSeededRandom } from '../../dist/esm/integrations/testing/seeded-random.js'
import { formatPercent, printTable, quantile } from '../report.js'
import { schedule, clearAllTimers, installVirtualClock, now, advanceClock } from './clock.js'

const SEED = Number(process.env.SEED ?? 7)
const [REPLICA_COUNT, WORKER_COUNT, MEAN_MS] = [10, 8, 20]
const [HEALTHY_MS, FAULT_MS, RECOVERY_MS] = [10_000, 60_000, 30_000]

const FAULT_MODES = {
  slow: { slowdown: 10 },
  degraded: { slowdown: 3 },
  failing: { rejectsAll: 1 },
  flaky: { failureRatio: 0.3 },
  'rarely hanging': { hangRatio: 0.005 },
  hanging: { hangRatio: 1 },
}

/** A worker pool with a queue. It skips a queued call whose signal is aborted. */
const createReplica = (random) => {
  const queue = []
  let busyWorkers = 0
  const dispatchJobs = () => {
    while (busyWorkers < WORKER_COUNT && queue.length > 0) {
      const { signal, resolve, reject } = queue.shift()
      if (signal.aborted) continue
      const { slowdown = 1, failureRatio = 0 } = replica.fault
      busyWorkers++
      schedule(slowdown * MEAN_MS * (0.5 - 0.25 * Math.log(random() * random())), () => {
        busyWorkers--
        if (random() < failureRatio) reject('failed')
        else resolve()
        dispatchJobs()
      })
    }
  }
  const call = ({ signal }) =>
    new Promise((resolve, reject) => {
      replica.calls++
      if (replica.fault.rejectsAll) schedule(1, () => reject('rejected'))
      else if (random() >= (replica.fault.hangRatio ?? 0))
        dispatchJobs(queue.push({ signal, resolve, reject }))
    })
  const replica = { fault: {}, calls: 0, call }
  return replica
}

const CLIENTS = {
  'round robin'(replicas, random) {
    let nextIndex = Math.floor(random() * REPLICA_COUNT)
    return (context) => replicas[nextIndex++ % REPLICA_COUNT].call(context)
  },
  balancer: (replicas) => R.balance(R.makeBalancer({ endpoints: replicas }), ({ call }) => call),
}

const simulate = async (createClient, faults, clientCount, load) => {
  const random = (Math.random = createSeededRandom(SEED))
  const replicas = Array.from({ length: REPLICA_COUNT }, () => createReplica(random))
  const protect = flow(R.withTimeLimiter(1000), R.withRetry())
  const tasks = Array.from({ length: clientCount }, () => protect(createClient(replicas, random)))
  let phase = { latencies: [], failed: 0 }
  const sendCall = () => {
    const [startPhase, startedAt] = [phase, now()]
    tasks[Math.floor(random() * clientCount)]().then(({ _tag }) =>
      _tag === 'Right' ? startPhase.latencies.push(now() - startedAt) : startPhase.failed++,
    )
    schedule((-Math.log(1 - random()) * MEAN_MS) / (load * REPLICA_COUNT * WORKER_COUNT), sendCall)
  }
  const runPhase = async (ms, getFault) => {
    for (const [index, replica] of replicas.entries())
      Object.assign(replica, { fault: getFault(index) ?? {}, calls: 0 })
    phase = { latencies: [], failed: 0 }
    await advanceClock(ms)
    return phase
  }
  sendCall()
  const healthy = await runPhase(HEALTHY_MS, () => {})
  const faulty = await runPhase(FAULT_MS, (index) => FAULT_MODES[faults[index]])
  await runPhase(RECOVERY_MS - 3000, () => {})
  await runPhase(3000, () => {})
  clearAllTimers()
  const calls = replicas.map((replica) => replica.calls)
  const successRatio = faulty.latencies.length / (faulty.latencies.length + faulty.failed)
  const minRelativeLoad = (REPLICA_COUNT * Math.min(...calls)) / calls.reduce((a, b) => a + b)
  return {
    successRatio,
    p99: quantile(faulty.latencies, 0.99),
    healthyP99: quantile(healthy.latencies, 0.99),
    minRelativeLoad,
  }
}

const repeatFault = (count, fault) => Array(count).fill(fault)
const SCENARIOS = [
  ...['slow', 'degraded', 'failing', 'flaky', 'hanging'].map((fault) => [
    `4 ${fault}`,
    repeatFault(4, fault),
  ]),
  ['slow, failing, flaky, hanging', ['slow', 'failing', 'flaky', 'hanging']],
  ['2 slow, 1 hanging', ['slow', 'slow', 'hanging']],
  ['all flaky, at 60% load', repeatFault(10, 'flaky'), 0.6],
  ['all hang on 0.5% of calls, at 85% load', repeatFault(10, 'rarely hanging'), 0.85],
  ['none, at 90% load', [], 0.9],
]

installVirtualClock()
const rows = []
for (const [name, faults, load = 0.5] of SCENARIOS.filter(([title]) =>
  new RegExp(process.argv[2] ?? '').test(title),
)) {
  const cells = []
  for (const [client, count] of [
    ['round robin', 1],
    ['balancer', 1],
    ['balancer', 50],
  ]) {
    const { successRatio, p99, healthyP99, minRelativeLoad } = await simulate(
      CLIENTS[client],
      faults,
      count,
      load,
    )
    const loadSuffix = client === 'balancer' ? `, ${formatPercent(minRelativeLoad)}` : ''
    cells.push(
      `${formatPercent(successRatio, 3)}, ${p99.toFixed(0)} / ${healthyP99.toFixed(0)} ms${loadSuffix}`,
    )
  }
  rows.push([name, ...cells])
}
console.log(
  'Success ratio, p99 during the fault / when healthy, and the minimum relative load of a replica 30 s after recovery.\n',
)
printTable(['Faulty replicas', 'Round robin', 'Balancer', '50 balancers'], rows)
