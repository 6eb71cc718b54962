// Clients on raw sockets, which use far less CPU than the server. Every response is one packet with no body.
import { connect } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'

const CLIENT_TIMEOUT_MS = 1000

class Connection {
  constructor(port) {
    this.socket = connect({
      port,
      host: '127.0.0.1',
      noDelay: true,
      onread: {
        buffer: Buffer.alloc(512),
        callback: (_size, bytes) => this.#handleResponse(Number(bytes.toString('latin1', 9, 12))),
      },
    })
    this.socket.on('error', () => {}).on('close', () => this.#handleResponse(0))
  }

  sendRequest(path, onResponse) {
    this.onResponse = onResponse
    this.socket.write(`GET /${path} HTTP/1.1\r\nhost: bench\r\n\r\n`)
  }

  /** Sends a TCP reset, so that the port does not stay in TIME_WAIT. */
  close() {
    if (this.socket.connecting) this.socket.destroy()
    else if (!this.socket.destroyed) this.socket.resetAndDestroy()
  }

  #handleResponse(status) {
    const { onResponse } = this
    this.onResponse = undefined
    onResponse?.(status)
  }
}

const openConnections = async (port, count) => {
  const opened = []
  while (opened.length < count) {
    const batch = Array.from({ length: Math.min(100, count - opened.length) }, () => new Connection(port))
    await Promise.all(batch.map(({ socket }) => new Promise((resolve) => socket.once('connect', resolve))))
    opened.push(...batch)
    await sleep(20)
  }
  return opened
}

/** For each mode, the number of sockets that are open at the start, and whether sockets are reused. */
export const CONNECTION_MODES = {
  'a growing pool': { initialSockets: 0, reusesSockets: true },
  '2,000 open sockets': { initialSockets: 2000, reusesSockets: true },
  'a socket for each request': { initialSockets: 0, reusesSockets: false },
}

/** Sends Poisson arrivals, independent of the responses. Returns the calls that started after the warm-up. */
export const runOpenLoop = async (
  port,
  { initialSockets, reusesSockets },
  perSecond,
  { warmUpMs, measureMs, selectPath = () => 'normal' },
) => {
  const idle = await openConnections(port, initialSockets)
  const calls = []
  const sendCall = (startedAt, isCounted) => {
    const connection = idle.pop() ?? new Connection(port)
    const path = selectPath()
    const completeCall = (status) => {
      clearTimeout(timer)
      connection.onResponse = undefined
      if (isCounted) calls.push({ status, path, ms: performance.now() - startedAt })
      if (reusesSockets && status) idle.push(connection)
      else connection.close()
    }
    const timer = setTimeout(completeCall, CLIENT_TIMEOUT_MS, 0)
    connection.sendRequest(path, completeCall)
  }
  const measureFrom = performance.now() + warmUpMs
  for (let nextArrivalAt = performance.now(); nextArrivalAt < measureFrom + measureMs; await sleep(1))
    for (
      ;
      nextArrivalAt < Math.min(performance.now(), measureFrom + measureMs);
      nextArrivalAt -= (1000 * Math.log(1 - Math.random())) / perSecond
    )
      sendCall(performance.now(), nextArrivalAt >= measureFrom)
  await sleep(CLIENT_TIMEOUT_MS + 50)
  for (const connection of idle) connection.close()
  return calls
}

/** Each connection sends its next request after a response, for `durationMs`. Returns the counts by outcome. */
export const runClosedLoop = async (port, connections, durationMs) => {
  const opened = await openConnections(port, connections)
  const counts = { 200: 0, 503: 0, 0: 0 }
  const startedAt = performance.now()
  const runConnection = (connection) =>
    new Promise((resolve) => {
      const onResponse = (status) => {
        counts[status]++
        if (status && performance.now() < startedAt + durationMs) connection.sendRequest('normal', onResponse)
        else resolve()
      }
      connection.sendRequest('normal', onResponse)
    })
  await Promise.all(opened.map(runConnection))
  const elapsedMs = performance.now() - startedAt
  for (const connection of opened) connection.close()
  return {
    served: counts[200],
    rejected: counts[503] + counts[0],
    perSecond: (1000 * counts[200]) / elapsedMs,
  }
}
