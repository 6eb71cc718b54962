// The use of a quota against real rate limiters, over loopback HTTP and on real time. DURATION_S is the length of
// the run, in which all scenarios run side by side. NGINX is the path of nginx.
import { once, setMaxListeners } from 'node:events'
import { createServer } from 'node:http'
import fastifyRateLimit from '@fastify/rate-limit'
import express from 'express'
import { rateLimit } from 'express-rate-limit'
import Fastify from 'fastify'
import * as R from '../../dist/esm/index.js'
import { startNginx } from '../../spec/support/nginx.ts'
import { formatPercent, MACHINE_DESCRIPTION, printTable } from '../report.js'

const DURATION_MS = 1000 * Number(process.env.DURATION_S ?? 180)
const QUOTA = { limit: 100, periodMs: 5000 }
const REPLICA_COUNTS = [1, 3]
const WORKERS_PER_REPLICA = 4

const listen = async (listener) => {
  const server = createServer(listener).listen(0, '127.0.0.1')
  await once(server, 'listening')
  return {
    url: `http://127.0.0.1:${server.address().port}/`,
    stop: () => server.close().closeAllConnections(),
  }
}

const startExpress = ({ limit, periodMs }, headerOptions) =>
  listen(
    express().use(rateLimit({ limit, windowMs: periodMs, ...headerOptions }), (_request, response) =>
      response.end(),
    ),
  )

/** Each of these has fixed windows, which start with their first request. */
export const SERVERS_WITH_HEADERS = {
  'express-rate-limit, legacy headers': (quota) => startExpress(quota, { legacyHeaders: true }),
  'express-rate-limit, draft 8': (quota) =>
    startExpress(quota, { legacyHeaders: false, standardHeaders: 'draft-8' }),
  async '@fastify/rate-limit'({ limit, periodMs }) {
    const app = Fastify()
    await app.register(fastifyRateLimit, { max: limit, timeWindow: periodMs })
    await app.get('/', () => '').ready()
    return listen(app.routing)
  },
}

/** A token bucket that holds one second of its rate, and sends no quota header and no Retry-After. */
export const startNginxLimiter = async (program, rate) => {
  const upstream = await listen((_request, response) => response.end())
  const { url, stop } = await startNginx(
    program,
    [upstream.url],
    `limit_req_zone $server_port zone=api:32k rate=${rate}r/s; limit_req zone=api burst=${rate} nodelay; limit_req_status 429;`,
  )
  return { url, stop: () => stop().finally(upstream.stop) }
}

/** Returns a task that sends one request until it is accepted. It shares nothing with another. */
export const createReplica = (url, onResponse) =>
  R.withPolicy(
    R.makePolicy({ retry: {}, timeLimiter: { timeoutMs: 10_000 }, rateLimiter: { adaptive: true } }),
  )(async ({ signal }) => {
    const response = await fetch(url, { signal })
    await response.arrayBuffer()
    onResponse(response)
    return response
  })

const getRemaining = ({ headers }) =>
  Number(headers.get('x-ratelimit-remaining') ?? /\br=(\d+)/.exec(headers.get('ratelimit'))[1])

/**
 * Runs workers that always have another request. The use of windows is taken at the start of the last one, so that it
 * counts the time lost between windows, and no part of a window. That of a bucket includes its initial burst.
 */
const measure = async ({ start, hasWindows }, replicaCount) => {
  const { url, stop } = await start(QUOTA)
  const [startedAt, signal] = [performance.now(), AbortSignal.timeout(DURATION_MS)]
  const getGranted = (ms) => (QUOTA.limit * ms) / QUOTA.periodMs
  let [acceptedCount, throttledCount, windowRatio] = [0, 0, NaN]
  const recordResponse = (response) => {
    if (response.status === 429) return throttledCount++
    if (!response.ok) return
    if (hasWindows && getRemaining(response) === QUOTA.limit - 1)
      windowRatio = acceptedCount / getGranted(performance.now() - startedAt)
    acceptedCount++
  }
  const runWorker = async (send) => {
    while (!signal.aborted) await send({ waitForReady: true, signal })
  }
  setMaxListeners(0, signal)
  const replicas = Array.from({ length: replicaCount }, () => createReplica(url, recordResponse))
  await Promise.all(
    replicas.flatMap((send) => Array.from({ length: WORKERS_PER_REPLICA }, () => runWorker(send))),
  )
  await stop()
  return [
    formatPercent(hasWindows ? windowRatio : acceptedCount / getGranted(DURATION_MS + 1000), 1),
    `${formatPercent(throttledCount / (acceptedCount + throttledCount), 2)} (${throttledCount} of ${acceptedCount + throttledCount})`,
  ]
}

if (import.meta.main) {
  const servers = [
    ...Object.entries(SERVERS_WITH_HEADERS).map(([name, start]) => ({
      name,
      start,
      hasWindows: true,
      target: '99% / 0.5%',
    })),
    {
      name: 'nginx limit_req, no headers',
      start: ({ limit, periodMs }) =>
        startNginxLimiter(process.env.NGINX ?? '/usr/sbin/nginx', (1000 * limit) / periodMs),
      target: '95% / 2%',
    },
  ]
  console.log(
    `${MACHINE_DESCRIPTION} ${QUOTA.limit} requests in ${QUOTA.periodMs} ms, for ${DURATION_MS / 1000} s.`,
  )
  printTable(
    ['Server', 'Replicas', 'Quota used', 'Requests throttled', 'Target'],
    await Promise.all(
      servers.flatMap((server) =>
        REPLICA_COUNTS.map(async (replicaCount) => [
          server.name,
          replicaCount,
          ...(await measure(server, replicaCount)),
          server.target,
        ]),
      ),
    ),
  )
}
