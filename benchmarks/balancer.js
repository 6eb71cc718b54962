// The cost of endpoint selection, and one outage over loopback HTTP compared with undici's BalancedPool.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { flow } from 'fp-ts/lib/function.js'
import { BalancedPool, Pool } from 'undici'
import * as R from '../dist/esm/index.js'
import { MACHINE_DESCRIPTION, median, formatPercent, printTable, quantile } from './report.js'

const FAULT_MODES = ['slow', 'failing', 'flaky', 'hanging']

const startReplicas = async () => {
  let isFaulty = false
  const createReplica = (fault) =>
    createServer((_request, response) => {
      if (isFaulty && fault === 'hanging') return
      if (isFaulty && fault === 'failing') return response.writeHead(503).end()
      response.statusCode = isFaulty && fault === 'flaky' && Math.random() < 0.3 ? 500 : 200
      setTimeout(() => response.end(), (isFaulty && fault === 'slow' ? 10 : 1) * (10 + 20 * Math.random()))
    }).listen(0, '127.0.0.1')
  const servers = Array.from({ length: 10 }, (_, index) => createReplica(FAULT_MODES[index]))
  await Promise.all(servers.map((server) => once(server, 'listening')))
  process.on('message', (value) => (isFaulty = value)).on('disconnect', () => process.exit())
  process.send(servers.map((server) => `http://127.0.0.1:${server.address().port}`))
}

const createSource =
  (dispatcher) =>
  async ({ signal }) => {
    const { statusCode, body } = await dispatcher.request({ method: 'GET', path: '/', signal })
    await body.dump()
    if (statusCode >= 500) throw new Error(`Received HTTP status ${statusCode}`)
  }

const CLIENTS = {
  BalancedPool: (urls) => createSource(new BalancedPool(urls)),
  Balancer: (urls) =>
    R.balance(R.makeBalancer({ endpoints: urls.map((url) => new Pool(url)) }), createSource),
}

const generateLoad = async (task, seconds) => {
  const calls = []
  for (const startedAt = performance.now(); calls.length < 500 * seconds; await sleep(1))
    while (calls.length < (performance.now() - startedAt) / 2) {
      const sentAt = performance.now()
      calls.push(task().then(({ _tag }) => _tag === 'Right' && performance.now() - sentAt))
    }
  const latencies = (await Promise.all(calls)).filter(Boolean)
  return `${formatPercent(latencies.length / calls.length, 2)}, ${quantile(latencies, 0.99).toFixed(0)} ms`
}

const work = async () => {}
const measureSelectionNs = async (count, downRatio) => {
  const balancer = R.makeBalancer({ endpoints: Array.from({ length: count }, (_, index) => index) })
  const task = R.balance(balancer, (index) =>
    index < count * downRatio ? () => Promise.reject('down') : work,
  )
  const rounds = []
  while (rounds.length < 9) {
    const startedAt = performance.now()
    for (let call = 0; call < 50_000; call++) await task()
    rounds.push(20 * (performance.now() - startedAt))
  }
  return median(rounds).toFixed(0)
}

if (process.argv[2] === 'serve') await startReplicas()
else {
  console.log(`\n${MACHINE_DESCRIPTION}\n`)
  const costs = []
  for (const count of [2, 10, 100, 1000])
    costs.push([count, await measureSelectionNs(count, 0), await measureSelectionNs(count, 0.5)])
  printTable(['Endpoints', 'ns per call', 'With half of the endpoints down'], costs)

  const child = fork(new URL(import.meta.url), ['serve'])
  const [urls] = await once(child, 'message')
  const rows = []
  for (const [name, createClient] of Object.entries(CLIENTS)) {
    const task = flow(R.withTimeLimiter(1000), R.withRetry())(createClient(urls))
    child.send(false)
    const healthy = await generateLoad(task, 5)
    child.send(true)
    rows.push([name, healthy, await generateLoad(task, 20)])
  }
  printTable(['Success ratio and p99, at 500 calls/s', 'Healthy', FAULT_MODES.join(', ')], rows)
  process.exit()
}
