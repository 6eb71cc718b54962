import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { delay } from './tools.ts'

/**
 * A loopback TCP proxy that can delay replies, drop all traffic, close its connections and change its `target` port.
 */
export const startProxy = async (target) => {
  const sockets = new Set()
  const server = createServer({ noDelay: true }, (clientSocket) => {
    const upstreamSocket = connect({ port: proxy.target, host: '127.0.0.1', noDelay: true })
    let deliveryQueue = Promise.resolve()
    clientSocket.on('data', (bytes) => proxy.isPartitioned || upstreamSocket.write(bytes))
    upstreamSocket.on('data', (bytes) => {
      const delayMs = proxy.delayMs()
      const delayElapsed = delayMs > 0 && delay(delayMs)
      if (!proxy.isPartitioned)
        deliveryQueue = deliveryQueue.then(() => delayElapsed).then(() => void clientSocket.write(bytes))
    })
    for (const socket of [clientSocket, upstreamSocket]) {
      sockets.add(socket)
      socket
        .on('error', () => {})
        .on('close', () =>
          [clientSocket, upstreamSocket].map((endpoint) => sockets.delete(endpoint.destroy())),
        )
    }
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const proxy = {
    target,
    port: server.address().port,
    isPartitioned: false,
    delayMs: () => 0,
    closeConnections: () => sockets.forEach((socket) => socket.destroy()),
    stop: () => void server.close(proxy.closeConnections()),
  }
  return proxy
}
