// Usage: node service.js <protection> <work>. A server in its own process.
import { createServer } from 'node:http'
import { connect } from 'node:net'
import underPressure from '@fastify/under-pressure'
import Fastify from 'fastify'
import overloadProtection from 'overload-protection'
import { guardServer } from '../../dist/esm/integrations/server/index.js'

const [protection, work] = [process.argv[2], JSON.parse(process.argv[3])]
const { cpuMs = [0, 0], waitMs, beforeWaitRatio = 0, ioPort, backgroundMs } = work

const busyWait = (ms) => {
  if (ms > 0) for (const until = performance.now() + ms; performance.now() < until;);
}
// The dependency echoes each byte, in order, after as many milliseconds as its value.
const ioCallbacks = []
const dependency = ioPort && connect({ port: ioPort, host: '127.0.0.1', noDelay: true })
dependency?.on('data', ({ length }) => ioCallbacks.splice(0, length).forEach((callback) => callback()))

const handleRequest = (_request, response) => {
  const workMs = cpuMs[0] + Math.random() * (cpuMs[1] - cpuMs[0])
  const respond = () => {
    busyWait((1 - beforeWaitRatio) * workMs)
    response.end()
  }
  busyWait(beforeWaitRatio * workMs)
  if (dependency) dependency.write(Buffer.of(waitMs), () => ioCallbacks.push(respond))
  else if (waitMs) setTimeout(respond, waitMs)
  else respond()
}

const servers = {
  none: () => createServer(handleRequest),
  library() {
    const server = createServer(handleRequest)
    guardServer(server, work.pathOption ? { [work.pathOption]: ({ url }) => url.slice(1) } : {})
    return server
  },
  async 'under-pressure'() {
    const app = Fastify()
    await app.register(underPressure, { maxEventLoopDelay: 100 })
    await app.get('/*', (request, reply) => handleRequest(request, reply.hijack().raw)).ready()
    return app.server
  },
  'overload-protection'() {
    const protect = overloadProtection('http', { production: true })
    return createServer((request, response) => protect(request, response) || handleRequest(request, response))
  },
}

const server = await servers[protection]()
server.keepAliveTimeout = 60_000
const runBackgroundWork = () => busyWait(backgroundMs) || setImmediate(runBackgroundWork)
if (backgroundMs) runBackgroundWork()
server.listen(0, '127.0.0.1', () => process.send(server.address().port))
process.on('disconnect', () => process.exit())
