import { fork, spawn } from 'node:child_process'
import { once } from 'node:events'
import { Redis } from 'ioredis'
import { createTemporaryDirectory } from './consumer.ts'
import { findFreePort, waitUntil } from './tools.ts'

const killProcess = async (child) => {
  if (child.exitCode === null && child.signalCode === null && child.kill('SIGKILL')) await once(child, 'exit')
}

/** Starts a Redis server on a free port. A test can kill it, suspend it and restart it with no data. */
export const startRedis = async (program, isClustered = false) => {
  const [port, busPort] = [await findFreePort(), await findFreePort()]
  const clusterArgs = isClustered ? ['--cluster-enabled', 'yes', '--cluster-port', busPort] : []
  const admin = new Redis(port, '127.0.0.1', { retryStrategy: () => 20, maxRetriesPerRequest: null }).on(
    'error',
    () => {},
  )
  let child
  const server = {
    port,
    busPort,
    admin,
    async start() {
      child = spawn(program, ['--port', port, '--bind', '127.0.0.1', '--save', '', ...clusterArgs], {
        cwd: createTemporaryDirectory(),
        stdio: 'ignore',
      })
      await admin.ping()
    },
    kill: () => killProcess(child),
    suspendProcess: () => child.kill('SIGSTOP'),
    resumeProcess: () => child.kill('SIGCONT'),
    async stop() {
      admin.disconnect()
      await killProcess(child)
    },
  }
  await server.start()
  return server
}

export const startCluster = async (program) => {
  const nodes = [
    await startRedis(program, true),
    await startRedis(program, true),
    await startRedis(program, true),
  ]
  const slotBoundaries = [0, 5461, 10_922, 16_384]
  for (const [index, { admin }] of nodes.entries()) {
    await admin.cluster('ADDSLOTSRANGE', slotBoundaries[index], slotBoundaries[index + 1] - 1)
    await admin.cluster('MEET', '127.0.0.1', nodes[0].port, nodes[0].busPort)
  }
  for (const { admin } of nodes)
    await waitUntil(async () => (await admin.cluster('INFO')).includes('cluster_state:ok'), 20_000)
  return { port: nodes[0].port, nodes, stop: () => Promise.all(nodes.map((node) => node.stop())) }
}

/** Starts a process with its own client and store. `run(f)` calls `f` there with the `scope` of replica.mjs. */
export const startReplica = async (settings) => {
  const child = fork('spec/fixtures/replica.mjs', [JSON.stringify(settings)], { execArgv: [] })
  const pendingReplies = new Map()
  let lastRequestId = 0
  await once(child, 'message')
  child.on('message', ({ id, value, error }) =>
    error ? pendingReplies.get(id).reject(new Error(error)) : pendingReplies.get(id).resolve(value),
  )
  const run = (f, ...args) =>
    new Promise((resolve, reject) => {
      pendingReplies.set(++lastRequestId, { resolve, reject })
      child.send({ id: lastRequestId, source: String(f), args })
    })
  return { run, kill: () => killProcess(child) }
}
