import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { expect } from 'chai'
import Fastify from 'fastify'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { fetch as guardedFetch, toFetch } from '../../../lib/integrations/fetch/index.ts'
import { callOptionsOf } from '../../../lib/integrations/server/index.ts'
import { neverSettle, waitUntil } from '../../support/tools.ts'
import { GET_REQUEST, useGuardedServers } from './test-servers.ts'

describe('callOptionsOf', () => {
  const { serveHandler } = useGuardedServers()

  describe('timeoutMs', () => {
    /** Each case is the request headers and the expected timeout in seconds, which is `NaN` for no timeout. */
    const expectTimeouts = async (cases) => {
      const { url } = await serveHandler((request, response) =>
        response.end(String(Math.ceil(callOptionsOf(request).timeoutMs / 1000))),
      )
      for (const [headers, expectedSeconds] of cases)
        expect(await (await fetch(url, { headers })).text(), JSON.stringify(headers)).to.equal(
          String(expectedSeconds),
        )
    }

    it('is the shortest timeout in the request headers', () =>
      expectTimeouts([
        [{ 'grpc-timeout': '2M' }, 120],
        [{ 'grpc-timeout': '5000000u', 'connect-timeout-ms': '9000' }, 5],
        [{ 'connect-timeout-ms': '3000' }, 3],
        [{ 'x-envoy-expected-rq-timeout-ms': '4000' }, 4],
      ]))

    it('ignores an Envoy timeout of 0', () =>
      expectTimeouts([[{ 'x-envoy-expected-rq-timeout-ms': '0' }, NaN]]))

    it('ignores a malformed header', () =>
      expectTimeouts([
        ...['', '5', '-5S', '1e3m', '123456789m', '5s'].map((value) => [{ 'grpc-timeout': value }, NaN]),
        ...['soon', '-1', '1.5', '1, 2'].map((value) => [{ 'connect-timeout-ms': value }, NaN]),
      ]))
  })

  for (const [name, guardOptions] of Object.entries({ 'a guarded server': {}, 'an unguarded server': false }))
    describe(`signal on ${name}`, () => {
      const POST_REQUEST = 'POST / HTTP/1.1\r\nhost: spec\r\ncontent-length: 4\r\n\r\nbody'

      /** Sends `rawRequest`, and returns the arguments of its handler and a function that closes the connection. */
      const receiveRequest = async (rawRequest) => {
        const { server, openSocket } = await serveHandler(() => {}, guardOptions)
        const socket = await openSocket()
        socket.resume().write(rawRequest)
        const [request, response] = await once(server, 'request')
        const closed = new Promise((resolve) => request.socket.on('close', resolve))
        return { request, response, disconnect: () => socket.destroy() && closed }
      }

      it('aborts only for the unfinished requests of a connection that closes', async () => {
        const signals = []
        const { openSocket } = await serveHandler(
          (request, response) => signals.push(callOptionsOf(request).signal) === 1 && response.end(),
          guardOptions,
        )
        const socket = await openSocket()
        socket.write(GET_REQUEST.repeat(3))
        await waitUntil(() => signals.length === 3)
        expect(signals[1].aborted).to.equal(false)
        socket.destroy()
        await waitUntil(() => signals[1].aborted && signals[2].aborted)
        expect(signals[0].aborted).to.equal(false)
      })

      for (const isCreatedEarly of [true, false])
        for (const isResponseEnded of [true, false])
          it(`that is created ${isCreatedEarly ? 'before' : 'after'} a disconnect ${isResponseEnded ? 'does not abort after' : 'aborts before'} the response`, async () => {
            const { request, response, disconnect } = await receiveRequest(POST_REQUEST)
            await text(request)
            if (isCreatedEarly) expect(callOptionsOf(request).signal.aborted).to.equal(false)
            if (isResponseEnded) await once(response.end(), 'close')
            await disconnect()
            expect(callOptionsOf(request).signal.aborted).to.equal(!isResponseEnded)
          })

      it('does not abort after a response to an incomplete request', async () => {
        const { request, response, disconnect } = await receiveRequest(POST_REQUEST.slice(0, -1))
        const { signal } = callOptionsOf(request)
        await once(response.end(), 'close')
        await disconnect()
        expect(signal.aborted).to.equal(false)
      })

      it('does not abort when the handler stops reading the body', async () => {
        const { request } = await receiveRequest(POST_REQUEST.slice(0, -1))
        const { signal } = callOptionsOf(request)
        const chunks = request[Symbol.asyncIterator]()
        await chunks.next()
        await chunks.return()
        expect([request.destroyed, signal.aborted]).to.eql([true, false])
      })
    })

  it('accepts a request that Fastify has injected', async () => {
    const app = Fastify().get('/', async (request) => callOptionsOf(request).signal.aborted)
    expect((await app.inject('/')).json()).to.equal(false)
  })

  it('adds no listener to the socket after the response has closed', async () => {
    const results = []
    const { openSocket } = await serveHandler(async (request, response) => {
      await once(response.end(), 'close')
      const listenerCount = request.socket.listenerCount('close')
      results.push(
        callOptionsOf(request).signal.aborted,
        request.socket.listenerCount('close') - listenerCount,
      )
    })
    const socket = await openSocket()
    socket.write(GET_REQUEST)
    await waitUntil(() => results.length > 0)
    expect(results).to.eql([false, 0])
  })

  it("cancels the tasks of three chained services at the first caller's deadline", async () => {
    const abortReasons = []
    const startService = (task) =>
      serveHandler(async (request) =>
        abortReasons.push((await task(callOptionsOf(request))).left.reason.name),
      )
    let lastTimeoutMs
    const lastService = await startService(
      R.fromPromise(({ remainingMs }) => neverSettle((lastTimeoutMs = remainingMs()))),
    )
    const middleService = await startService(guardedFetch(lastService.url, { sendDeadline: true }))
    const firstService = await startService(guardedFetch(middleService.url, { sendDeadline: true }))
    // The socket stays open, so only the deadline can cancel the tasks.
    const socket = await firstService.openSocket()
    socket.write('GET / HTTP/1.1\r\nhost: spec\r\ngrpc-timeout: 400m\r\n\r\n')
    await waitUntil(() => abortReasons.length === 3)
    expect(lastTimeoutMs).to.be.above(0).and.below(400)
    expect(abortReasons).to.include('TimeoutError')
  })

  it('throws for a Fetch API Request', () => {
    expect(() => callOptionsOf(new Request('http://127.0.0.1'))).to.throw(
      'request must be an IncomingMessage',
    )
  })
})

describe('deadline propagation by fetch', () => {
  const { serveHandler } = useGuardedServers()

  it('sends grpc-timeout only if sendDeadline is true and the call has a deadline', async () => {
    const { url } = await serveHandler((request, response) => response.end(request.headers['grpc-timeout']))
    const withTimeout = R.withTimeLimiter(9000)
    const responses = [
      R.toPromise(withTimeout(guardedFetch(url))),
      R.toPromise(guardedFetch(url, { sendDeadline: true })),
      toFetch(withTimeout)(url),
      toFetch(withTimeout, { sendDeadline: true })(url),
    ]
    expect(String(await Promise.all(responses.map(async (response) => (await response).text())))).to.match(
      /^,,,[89]\d{3}m$/,
    )
  })

  it('sends a positive grpc-timeout when less than 1 ms remains', async () => {
    sinon.useFakeTimers({ toFake: ['performance', 'setTimeout', 'clearTimeout'] })
    const fetch = async (_input, { headers }) => new Response(headers.get('grpc-timeout'))
    const response = await toFetch(R.withTimeLimiter(0.5), { sendDeadline: true, fetch })('http://127.0.0.1')
    expect(await response.text()).to.equal('1m')
  })
})
