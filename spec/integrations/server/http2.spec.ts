import { once } from 'node:events'
import { constants, createServer } from 'node:http2'
import { buffer, text } from 'node:stream/consumers'
import { expect } from 'chai'
import Fastify from 'fastify'
import sinon from 'sinon'
import { callOptionsOf } from '../../../lib/integrations/server/index.ts'
import { createArray, waitUntil } from '../../support/tools.ts'
import { useGuardedServers } from './test-servers.ts'

const readResponse = async (stream) => {
  const [headers] = await once(stream, 'response')
  return { status: headers[':status'], headers, body: await text(stream) }
}
const blockEventLoop = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5)

describe('guardServer with HTTP/2', () => {
  const { startServer } = useGuardedServers()
  const serveHandler = async (handler, options?) => {
    const fixture = await startServer(createServer(handler), options)
    return { ...fixture, session: await fixture.openSession() }
  }

  const serverFactories = {
    'a request listener': () => createServer((_request, response) => response.end('ok')),
    'a stream listener': () => createServer().on('stream', (stream) => (stream.respond(), stream.end('ok'))),
    async Fastify() {
      const app = Fastify({ http2: true }).all('/', async () => 'ok')
      await app.ready()
      return app.server
    },
  }
  for (const [name, createHttp2Server] of Object.entries(serverFactories))
    it(`rejects the requests above maxQueueSize with ${name}`, async () => {
      const { guard, openSession } = await startServer(await createHttp2Server(), { maxQueueSize: 2 })
      const session = await openSession()
      const responses = await Promise.all(createArray(3, () => readResponse(session.request())))
      expect(responses.map(({ status, headers, body }) => [status, headers['retry-after'], body])).to.eql([
        [200, undefined, 'ok'],
        [200, undefined, 'ok'],
        [503, '1', ''],
      ])
      await waitUntil(() => guard.metrics().running === 0)
      expect(guard.metrics()).to.include({ admitted: 2, refused: 1 })
    })

  it('starts the streams of one connection by priority', async () => {
    const priorities = []
    const { session } = await serveHandler(
      (request, response) => response.end(String(priorities.push(callOptionsOf(request).priority))),
      { priority: ({ url }) => url.slice(1) },
    )
    await Promise.all(
      ['/low', '/normal', '/high'].map((path) => readResponse(session.request({ ':path': path }))),
    )
    expect(priorities).to.eql(['high', 'normal', 'low'])
  })

  it('passes the method, headers and socket to the priority function', async () => {
    const { session } = await serveHandler((_request, response) => response.end(), {
      maxQueueSize: 0,
      priority: ({ method, headers, socket }) =>
        method === 'HEAD' && headers.probe && socket.remoteAddress === '127.0.0.1' ? 'exempt' : 'low',
    })
    expect(await readResponse(session.request({ ':method': 'HEAD', probe: '1' }))).to.include({ status: 200 })
    expect(await readResponse(session.request({ ':method': 'HEAD' }))).to.include({ status: 503 })
  })

  it('keeps the bodies and trailers of queued requests', async () => {
    const { session } = await serveHandler(async (request, response) => {
      blockEventLoop()
      response.end(`${(await buffer(request)).length} ${request.trailers.checksum}`)
    })
    const sizes = [1, 300_000, 2, 300_000, 3]
    const bodies = sizes.map(async (size) => {
      const stream = session.request({ ':method': 'POST' }, { waitForTrailers: true })
      stream.on('wantTrailers', () => stream.sendTrailers({ checksum: 'abc' })).end(Buffer.alloc(size))
      return (await readResponse(stream)).body
    })
    expect(await Promise.all(bodies)).to.eql(sizes.map((size) => `${size} abc`))
  })

  it('closes the stream of a rejected upload', async () => {
    const { session } = await serveHandler(() => {}, { maxQueueSize: 0 })
    const stream = session.request({ ':method': 'POST' })
    stream.write(Buffer.alloc(300_000))
    expect(await readResponse(stream)).to.include({ status: 503 })
    await waitUntil(() => stream.closed)
  })

  it('starts no handler for a stream that is reset while it is queued', async () => {
    const handler = sinon.spy(blockEventLoop)
    const { guard, session } = await serveHandler(handler)
    const streams = createArray(20, () => session.request().on('error', () => {}))
    guard.subscribe(() => streams.forEach((stream) => stream.close(constants.NGHTTP2_INTERNAL_ERROR)))
    await waitUntil(
      () => guard.metrics().abandoned > 0 && guard.metrics().queued + guard.metrics().running === 0,
    )
    expect(handler.callCount).to.be.below(10)
  })

  it('responds with 504 to a request whose deadline has passed', async () => {
    const { session } = await serveHandler(() => {})
    expect(await readResponse(session.request({ 'grpc-timeout': '1n' }))).to.include({ status: 504 })
  })

  for (const [name, guardOptions] of Object.entries({ 'a guarded server': {}, 'an unguarded server': false }))
    for (const method of ['GET', 'HEAD'])
      it(`aborts the signal of a ${method} request to ${name} only if its stream is cancelled`, async () => {
        const signals = []
        const { guard, session } = await serveHandler(
          (request, response) => signals.push(callOptionsOf(request).signal) === 1 && response.end(),
          guardOptions,
        )
        await readResponse(session.request({ ':method': method }))
        const stream = session.request({ ':method': method })
        await waitUntil(() => signals.length === 2)
        stream.close(constants.NGHTTP2_CANCEL)
        await waitUntil(() => (guard ? guard.metrics().running === 0 : signals[1].aborted))
        expect(signals.map(({ aborted }) => aborted)).to.eql([false, true])
      })

  it('passes a CONNECT request to its listener', async () => {
    const { server, session } = await serveHandler(() => {}, { maxQueueSize: 0 })
    server.on('connect', (_request, response) => response.end())
    const stream = session.request({ ':method': 'CONNECT', ':authority': 'spec:1' })
    expect(await readResponse(stream)).to.include({ status: 200 })
  })

  it('sends GOAWAY on a connection that sends a request after drain', async () => {
    const { guard, openSession } = await serveHandler(() => {})
    await guard.drain()
    const session = await openSession()
    const goaway = once(session, 'goaway')
    expect(await readResponse(session.request())).to.include({ status: 503 })
    expect((await goaway)[0]).to.equal(constants.NGHTTP2_NO_ERROR)
  })

  it('completes a running request, and closes an idle connection, in closeServer', async () => {
    const responses = []
    const { guard, session, openSession } = await serveHandler((_request, response) =>
      responses.push(response),
    )
    const idleSession = await openSession()
    const pendingResponse = readResponse(session.request())
    await waitUntil(() => responses.length === 1)
    const closeResult = guard.closeServer()
    await once(idleSession, 'close')
    responses[0].end('ok')
    expect([(await pendingResponse).body, await closeResult]).to.eql(['ok', true])
  })
})
