// Two overload scenarios over loopback HTTP, in real time, with the server in another thread. Takes about five minutes.
import { once } from 'node:events'
import { Agent, createServer, get } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { createSeededRandom } from '../../dist/esm/integrations/testing/seeded-random.js'
import { MACHINE_DESCRIPTION, formatPercent, printTable } from '../report.js'
import { createPolicyClient, createRetryingPolicyClient, createUnprotectedClient } from './clients.js'
import {
  createWorkerPoolServer,
  createProcessorSharingServer,
  LATENCY_DISTRIBUTIONS,
} from './dependencies.js'

const DEADLINE_MS = 1000
const CALLS_PER_SECOND = 240
const SERVICE_MS = 40
const PHASES = [
  { seconds: 5, workers: 16 },
  { seconds: 30, workers: 4 },
  { seconds: 10, workers: 16 },
]
const SCENARIOS = {
  'Sheds load with fast 503s': [createWorkerPoolServer, { maxQueueSize: 16 }],
  'Throughput falls with concurrency': [createProcessorSharingServer, { contention: 0.05 }],
}

const startServer = () => {
  const [createServerModel, settings] = SCENARIOS[workerData]
  const random = createSeededRandom(2)
  let workers = PHASES[0].workers
  const accept = createServerModel(() => ({ ...settings, serviceMs: SERVICE_MS, workers }))
  const server = createServer((_request, response) =>
    accept({
      serviceMs: SERVICE_MS * LATENCY_DISTRIBUTIONS.uniform(random),
      respond: () => response.end(),
      fail: () => response.writeHead(503).end(),
    }),
  )
  parentPort.on('message', (count) => ((workers = count), accept()))
  server.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }, () =>
    parentPort.postMessage(server.address().port),
  )
}

const measureGoodput = async (scenario, createClient) => {
  const server = new Worker(new URL(import.meta.url), { workerData: scenario })
  const [port] = await once(server, 'message')
  const agent = new Agent({ keepAlive: true })
  const work = (context) =>
    new Promise((resolve, reject) => {
      // An unprotected call also needs a timeout, or the client would run out of sockets.
      const signal = context?.signal ?? AbortSignal.timeout(DEADLINE_MS)
      get({ host: '127.0.0.1', port, agent, signal }, (response) =>
        response.resume().statusCode === 200
          ? resolve()
          : reject(
              Object.assign(new Error(`Received HTTP status ${response.statusCode}, expected 200`), {
                response,
              }),
            ),
      ).on('error', reject)
    })
  const call = createClient(work, DEADLINE_MS)
  const random = createSeededRandom(1)
  const phases = PHASES.map((phase) => ({ ...phase, offeredCount: 0, timelyCount: 0 }))
  for (const phase of phases) {
    server.postMessage(phase.workers)
    const startedAt = performance.now()
    for (
      let offsetMs = 0;
      offsetMs < 1000 * phase.seconds;
      offsetMs -= (1000 * Math.log(1 - random())) / CALLS_PER_SECOND
    ) {
      if (startedAt + offsetMs > performance.now()) await sleep(startedAt + offsetMs - performance.now())
      const sentAt = performance.now()
      phase.offeredCount++
      call().then(
        (isSuccess) => isSuccess && performance.now() - sentAt <= DEADLINE_MS && phase.timelyCount++,
      )
    }
  }
  await sleep(4 * DEADLINE_MS)
  await server.terminate()
  agent.destroy()
  return phases.map(({ timelyCount, offeredCount, workers, seconds }) =>
    formatPercent(timelyCount / Math.min(offeredCount, (1000 * seconds * workers) / SERVICE_MS)),
  )
}

if (isMainThread) {
  const rows = []
  for (const scenario of Object.keys(SCENARIOS)) {
    for (const [name, client] of Object.entries({
      'No protection': createUnprotectedClient,
      'Default policy': createPolicyClient,
      'With retry': createRetryingPolicyClient,
    }))
      rows.push([scenario, name, ...(await measureGoodput(scenario, client))])
  }
  console.log(`${MACHINE_DESCRIPTION}\n`)
  printTable(['Scenario', 'Client', 'Before', 'Overloaded', 'After'], rows)
} else startServer()
