import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { inspect } from 'node:util'
import { gzipSync } from 'node:zlib'
import { expect } from 'chai'
import { flow, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import * as t from 'io-ts'
import { z } from 'zod'
import { fetch, fetchJson } from '../../../lib/integrations/fetch/index.ts'
import * as R from '../../../lib/index.ts'
import {
  testError,
  runSequentially,
  right,
  getTag,
  throwError,
  createArray,
  waitUntil,
  useServers,
} from '../../support/tools.ts'

const Stock = t.type({ count: t.number })
const retry = R.withRetry({ backoff: 0 })

describe('fetch', () => {
  const serve = useServers()

  const startRecordingServer = async (respond) => {
    const requests = []
    const url = await serve(async (request, response) => {
      const entry = {
        method: request.method,
        headers: request.headers,
        closed: once(request.socket.setMaxListeners(0), 'close').catch(() => {}),
      }
      requests.push(entry)
      entry.body = await text(request).catch(() => '')
      respond(response, requests.length)
    })
    return { url, requests }
  }
  const respondWithStatus = (code, headers) => (response) => response.writeHead(code, headers).end('body')
  const respondWithBody = (body) => (response) => response.end(body)
  const sendPartialBody = (response) => response.write('{"count":')

  it('returns a readable response for a fixed-length or chunked body', async () => {
    const { url } = await startRecordingServer((response, count) =>
      count === 1 ? response.end('whole') : response.write('in ') && response.end('parts'),
    )
    for (const expected of ['whole', 'in parts']) {
      const { right: response } = await R.withTimeLimiter(5000)(fetch(url))()
      expect([response.status, response.url, await response.text()]).to.eql([200, `${url}/`, expected])
    }
  })

  it('decodes JSON with or without a byte order mark', async () => {
    for (const body of ['{"count":1}', '\uFEFF{"count":1}']) {
      const { url } = await startRecordingServer(respondWithBody(body))
      expect(await fetchJson(url, Stock)()).to.eql(right({ count: 1 }))
    }
  })

  it('decodes an empty body as undefined', async () => {
    const { url } = await startRecordingServer(respondWithBody(''))
    expect(await fetchJson(url, t.undefined)()).to.eql(right(undefined))
  })

  it('decodes characters that span two chunks, and skips a byte order mark', async () => {
    const expected = '€'.repeat(400_000)
    const url = await serve((_request, response) =>
      response.setHeader('content-encoding', 'gzip').end(gzipSync(`\uFEFF"${expected}"`)),
    )
    expect((await fetchJson(url, t.string)()).right === expected).to.equal(true)
  })

  it('returns a network failure from fetchJson if the connection closes during the body', async () => {
    const url = await serve((_request, response) => response.write('{', () => response.destroy()))
    expect((await fetchJson(url, Stock)()).left.cause).to.include({
      name: 'FetchError',
      code: 'UND_ERR_SOCKET',
    })
  })

  it('sends Accept: application/json from fetchJson', async () => {
    const { url, requests } = await startRecordingServer(respondWithBody('{"count":1}'))
    await fetchJson(url, Stock)()
    expect(requests[0].headers.accept).to.equal('application/json')
  })

  it('returns DecodeFailed for a body that is not JSON', async () => {
    const { url } = await startRecordingServer(respondWithBody('<html>'))
    expect((await fetchJson(url, Stock)()).left.message).to.equal(
      'Could not decode: expected JSON at the root, but got other text',
    )
  })

  it('returns DecodeFailed for JSON that does not match the codec', async () => {
    const { url } = await startRecordingServer(respondWithBody('{"count":"1"}'))
    expect((await fetchJson(url, Stock)()).left.problems).to.eql([
      { path: 'count', expected: 'number', actual: 'string' },
    ])
  })

  for (const [code, transient] of [
    [400, false],
    [404, false],
    [408, true],
    [429, true],
    [499, false],
    [500, true],
    [503, true],
  ]) {
    it(`returns a ${transient ? 'retryable' : 'non-retryable'} HttpError for status ${code}`, async () => {
      const { url, requests } = await startRecordingServer(respondWithStatus(code))
      const { left: error } = await retry(fetch(`${url}/stock`))()
      expect(error).to.eql({
        _tag: 'HttpError',
        message: `GET ${url}/stock responded with status ${code}`,
        method: 'GET',
        url: `${url}/stock`,
        status: code,
        transient,
        ...(code === 429 && { throttled: true }),
      })
      expect(requests).to.have.length(transient ? 3 : 1)
    })
  }

  it('sets retryAfterMs from the Retry-After header', async () => {
    const { url } = await startRecordingServer(respondWithStatus(429, { 'retry-after': '120' }))
    expect((await retry(fetch(url))()).left.retryAfterMs).to.equal(120_000)
  })

  it('returns the response for a status in allowStatus', async () => {
    const { url } = await startRecordingServer(respondWithStatus(429, { 'retry-after': '120' }))
    expect(await (await fetch(url, { allowStatus: [429] })()).right.text()).to.equal('body')
  })

  it('closes the socket when fetchJson times out during the body', async () => {
    const { url, requests } = await startRecordingServer(sendPartialBody)
    expect(getTag(await R.withTimeLimiter(300)(fetchJson(url, Stock))())).to.equal('TimedOut')
    await requests[0].closed
  })

  it('is cancelled by the signal of its init or its Request', async () => {
    for (const createTask of [
      (url, signal) => fetch(url, { signal }),
      (url, signal) => fetch(new Request(url, { signal })),
    ]) {
      const controller = new AbortController()
      const { url, requests } = await startRecordingServer(() => controller.abort())
      expect(getTag(await retry(createTask(url, controller.signal))())).to.equal('Cancelled')
      await requests[0].closed
    }
  })

  it('retries a connection reset before or during the body', async () => {
    const handlers = [
      (response) => response.destroy(),
      (response) => response.write('{', () => response.destroy()),
      (response) => response.end('{"count":3}'),
    ]
    const { url } = await startRecordingServer((response, count) => handlers[count - 1](response))
    expect(await retry(fetchJson(url, Stock))()).to.eql(right({ count: 3 }))
  })

  it('returns Failed with the error code for a connection reset', async () => {
    const { url } = await startRecordingServer((response) => response.destroy())
    expect((await fetch(url)()).left.cause).to.include({ name: 'FetchError', code: 'UND_ERR_SOCKET' })
  })

  it('aborts the body when init.signal aborts', async () => {
    const controller = new AbortController()
    const { url, requests } = await startRecordingServer((response) =>
      sendPartialBody(response.writeHead(200, { 'content-length': 99 })),
    )
    const { right: response } = await fetch(url, { signal: controller.signal })()
    controller.abort('enough')
    expect(await response.text().catch((reason) => reason)).to.equal('enough')
    await requests[0].closed
  })

  it('accepts a non-ASCII reason phrase', async () => {
    const { url } = await startRecordingServer(({ socket }) =>
      socket.end('HTTP/1.1 200 成功\r\nconnection: close\r\n\r\n{"count":1}'),
    )
    expect(await fetchJson(url, Stock)()).to.eql(right({ count: 1 }))
  })

  it('returns the error of a throwing codec as the cause', async () => {
    const { url } = await startRecordingServer(respondWithBody('{"count":1}'))
    expect((await fetchJson(url, { decode: throwError })()).left.cause).to.equal(testError)
  })

  it('closes the socket of an error response whose body does not end', async () => {
    const { url, requests } = await startRecordingServer((response) =>
      sendPartialBody(response.writeHead(500)),
    )
    expect(getTag(await fetch(url)())).to.equal('HttpError')
    await requests[0].closed
  })

  describe('the body of an HttpError', () => {
    const startErrorServer = async (lastChunk) => {
      const sockets = new Set()
      const { url } = await startRecordingServer((response) => {
        sockets.add(response.socket)
        response.writeHead(404).write('secret ')
        setImmediate(() => response.end(lastChunk))
      })
      return { url, sockets }
    }

    it('is drained into text(), so that the connection is reused', async () => {
      const { url, sockets } = await startErrorServer('reason')
      const texts = await runSequentially(20, () =>
        fetch(url, { method: 'POST' })().then(({ left }) => left.text()),
      )
      expect(new Set(texts)).to.eql(new Set(['secret reason']))
      expect(sockets.size).to.be.below(5)
    })

    it('is truncated to 64 KiB', async () => {
      const { url } = await startErrorServer('x'.repeat(1e6))
      expect(await (await fetch(url)()).left.text()).to.have.length(65_536)
    })

    it('is absent from the inspected or serialized error', async () => {
      const { url } = await startErrorServer('x'.repeat(1e6))
      const { left: error } = await fetch(url)()
      await error.text()
      expect(inspect(error, { depth: 9 }) + JSON.stringify(error)).not.to.match(/secret/)
    })
  })

  it("aborts the body when the caller's or the Request's signal aborts", async () => {
    for (const call of [
      (url, signal) => fetch(url)({ signal }),
      (url, signal) => fetch(new Request(url, { signal }))(),
    ]) {
      const controller = new AbortController()
      const { url, requests } = await startRecordingServer(sendPartialBody)
      const reading = (await call(url, controller.signal)).right.text().catch((reason) => reason)
      controller.abort('enough')
      expect(await reading).to.equal('enough')
      await requests[0].closed
    }
  })

  it("aborts the body by the caller's signal if reading starts after the permit was released", async () => {
    const [{ url, requests }, bulkhead, controller] = [
      await startRecordingServer(sendPartialBody),
      R.makeBulkhead(),
      new AbortController(),
    ]
    const { right: response } = await R.withBulkhead(bulkhead)(fetch(url))({ signal: controller.signal })
    await waitUntil(() => bulkhead.metrics().running === 0)
    const reading = response.text().catch((reason) => reason)
    controller.abort('enough')
    expect(await reading).to.equal('enough')
    await requests[0].closed
  })

  it('classifies a request that cannot be sent as a client error', async () => {
    const { url } = await startRecordingServer(respondWithStatus(302, { location: '/again' }))
    const usedRequest = new Request(url, { method: 'PUT', body: 'text' })
    await usedRequest.text()
    const upload = fetch(url, {
      method: 'PUT',
      body: new Blob(['a']).stream(),
      duplex: 'half',
      redirect: 'manual',
    })
    await upload()
    const cancelledStream = new Blob(['a']).stream()
    await cancelledStream.cancel()
    const inits = [
      {},
      { redirect: 'error' },
      { redirect: 'odd' },
      { dispatcher: {} },
      { method: 'PUT', duplex: 'half', body: cancelledStream },
      { method: 'PUT', duplex: 'half', body: new ReadableStream({ pull: throwError }) },
      { signal: {} },
      { headers: { 'keep-alive': '1' } },
      { headers: { expect: '100-continue' } },
      { method: 'CONNECT' },
      { method: 'PUT', body: new Blob([]).stream() },
    ]
    const breaker = R.makeCircuitBreaker()
    for (const task of [fetch(usedRequest), upload, ...inits.map((init) => fetch(url, init))])
      expect((await R.withCircuitBreaker(breaker)(task)()).left).to.include({
        _tag: 'Failed',
        transient: false,
      })
    expect(breaker.metrics().ignored).to.equal(13)
  })

  for (const [title, code, headers, expectedCount] of [
    ['retries a POST with an Idempotency-Key after a 409', 409, { 'Idempotency-Key': '1' }, 3],
    ['does not retry a POST without an Idempotency-Key after a 409', 409, {}, 1],
    ['retries a POST after a 429', 429, {}, 3],
  ]) {
    it(title, async () => {
      const { url, requests } = await startRecordingServer(respondWithStatus(code))
      await retry(fetch(url, { method: 'POST', headers }))()
      expect(requests).to.have.length(expectedCount)
    })
  }

  it('returns a separate copy of a cached response to each caller', async () => {
    const { url, requests } = await startRecordingServer((response) =>
      response.writeHead(200, 'Fine').end('body'),
    )
    for (const source of [fetch(url), () => globalThis.fetch(url)]) {
      const readCached = () =>
        R.toPromise(R.withCache(cache, 1)(source)).then(async (response) => [
          response.url,
          response.statusText,
          await response.text(),
        ])
      const cache = R.makeCache({ ttlMs: 9000 })
      expect([...(await Promise.all([readCached(), readCached()])), await readCached()]).to.eql(
        createArray(3, () => [`${url}/`, 'Fine', 'body']),
      )
    }
    expect(requests).to.have.length(2)
  })

  it('fails a cached call whose response is an event stream', async () => {
    const { url, requests } = await startRecordingServer((response) =>
      sendPartialBody(response.setHeader('content-type', 'text/event-stream')),
    )
    expect((await R.withCache(R.makeCache({ ttlMs: 1 }), 1)(fetch(url))()).left.message).to.match(
      /the value is a stream/,
    )
    await requests[0].closed
  })

  it('decodes with a Standard Schema', async () => {
    const { url } = await startRecordingServer(respondWithBody('{"count":1}'))
    expect(await fetchJson(url, z.object({ count: z.number() }))()).to.eql(right({ count: 1 }))
  })

  it('returns BodyTooLarge for a declared, chunked or decompressed size above maxBodyBytes', async () => {
    const large = JSON.stringify('x'.repeat(5000))
    const handlers = [
      (response) => response.writeHead(200, { 'content-length': 1e9 }).write('"'),
      (response) => response.write(large),
      (response) => response.setHeader('content-encoding', 'gzip').end(gzipSync(large)),
    ]
    for (const respond of handlers) {
      const { url, requests } = await startRecordingServer(respond)
      expect((await retry(fetchJson(url, t.string, { maxBodyBytes: 1000 }))()).left).to.include({
        _tag: 'BodyTooLarge',
        maxBodyBytes: 1000,
      })
      expect(requests).to.have.length(1)
    }
  })

  it('rejects the read of a streamed body that exceeds maxBodyBytes', async () => {
    const { url, requests } = await startRecordingServer((response) => response.write('x'.repeat(5000)))
    const { right: response } = await fetch(url, { maxBodyBytes: 1000 })()
    expect(await response.text().catch((error) => error._tag)).to.equal('BodyTooLarge')
    await requests[0].closed
  })

  it('omits credentials, query and headers from errors', async () => {
    const { url } = await startRecordingServer((response, count) =>
      [
        respondWithStatus(500),
        () => response.destroy(),
        respondWithStatus(302, { location: 'http://[secret' }),
        respondWithStatus(200),
      ][count - 1](response),
    )
    const secretUrl = `${url.replace('//', '//user:secret%21@')}/path?token=secret#secret`
    const tasks = [
      ...[1, 2, 3, 4].map(() => fetchJson(secretUrl, Stock, { headers: { 'x-key': 'secret' } })),
      fetch('http://user:secret@[oops/'),
      fetch('data:,secret'),
      fetch(url, { headers: { authorization: 'Bearer secret\nline' } }),
    ]
    for (const task of tasks) {
      const result = await task()
      expect(result._tag).to.equal('Left')
      expect(inspect(result, { depth: 9 })).not.to.match(/secret/i)
    }
  })

  it("sends the URL's credentials as Basic authorization", async () => {
    const { url, requests } = await startRecordingServer(respondWithStatus(200))
    await fetch(url.replace('//', '//user:secret%21@'))()
    expect(requests[0].headers.authorization).to.equal(`Basic ${btoa('user:secret!')}`)
  })

  it('returns a non-retryable Failed that names what is invalid in a request', async () => {
    const { url } = await startRecordingServer(respondWithStatus(200))
    expect((await fetch('not a url')()).left).to.include({
      _tag: 'Failed',
      message: 'fetch: the URL is not valid',
      transient: false,
    })
    expect((await fetch(url, { body: 'text' })()).left).to.include({
      message: 'fetch: a GET request cannot have a body',
      transient: false,
    })
  })

  it('throws for an invalid option or codec', () => {
    const url = 'http://127.0.0.1/'
    expect(() => fetch(url, { maxBodyBytes: '1mb' })).to.throw('fetch: maxBodyBytes must be')
    expect(() => fetchJson(url, { method: 'POST' })).to.throw('fetchJson: codec must be an io-ts codec or')
  })

  describe('a non-idempotent request', () => {
    const alwaysRetry = R.withRetry({ backoff: 0, retryOn: () => true, retryOnResult: () => true })
    const createHedge = () => R.withHedge(R.makeHedge({ delayMs: 10 }))
    const withTimeout = R.withTimeLimiter(150)
    const stacks = {
      'a retry after an error': [alwaysRetry, respondWithStatus(503)],
      'a retry after a value': [alwaysRetry, respondWithStatus(200)],
      'a retry after a reset': [alwaysRetry, (response) => response.destroy()],
      'a retry across an fp-ts combinator': [flow(TE.map(String), alwaysRetry), respondWithStatus(503)],
      'a retry after a timeout': [flow(withTimeout, alwaysRetry), () => {}],
      'a retry after a timeout, across a wrapper and a cache': [
        flow(
          (task) => (context) => task(context),
          R.withCache(R.makeCache({ ttlMs: 0 }), 1),
          withTimeout,
          alwaysRetry,
        ),
        () => {},
      ],
      'a policy': [R.withPolicy(R.makePolicy({ retry: {}, timeLimiter: { timeoutMs: 150 } })), () => {}],
      'a retry after a timeout, across a wrapper that forwards only the signal': [
        flow(
          (task) =>
            ({ signal }) =>
              task({ signal }),
          withTimeout,
          alwaysRetry,
        ),
        () => {},
      ],
      'a hedge': [flow(createHedge(), withTimeout), () => {}],
    }

    for (const [name, [protect, respond]] of Object.entries(stacks)) {
      it(`is not sent twice by ${name}`, async () => {
        const { url, requests } = await startRecordingServer(respond)
        await protect(fetch(url, { method: 'post', body: 'order' }))()
        expect(requests).to.have.length(1)
      })
    }

    it('is not sent twice when init.signal is the attempt’s signal', async () => {
      const { url, requests } = await startRecordingServer(() => {})
      await pipe(({ signal }) => fetch(url, { method: 'POST', signal })(), withTimeout, alwaysRetry)()
      expect(requests).to.have.length(1)
    })

    it('is not sent twice after DecodeFailed, across an fp-ts combinator', async () => {
      const { url, requests } = await startRecordingServer(respondWithStatus(200))
      const result = await pipe(fetchJson(url, Stock, { method: 'POST' }), TE.map(String), retry)()
      expect([getTag(result), requests.length]).to.eql(['DecodeFailed', 1])
    })

    it('is not sent twice as a batch, by the hedge of any caller', async () => {
      const { url, requests } = await startRecordingServer(() => {})
      const collapser = R.makeCollapser(() => fetch(url, { method: 'POST' }))
      await Promise.all([1, 2].map((key) => pipe(collapser.get(key), createHedge(), withTimeout)()))
      expect(requests).to.have.length(1)
    })

    it('is not sent twice by a hedge whose attempts were both queued', async () => {
      const { url, requests } = await startRecordingServer(() => {})
      const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 0, maxQueueSize: 9 })
      bulkhead.subscribe(() => bulkhead.metrics().queued === 2 && bulkhead.update({ maxConcurrentCalls: 9 }))
      await pipe(fetch(url, { method: 'PATCH' }), R.withBulkhead(bulkhead), createHedge(), withTimeout)()
      expect(requests).to.have.length(1)
    })

    it('prevents only the enclosing retry from repeating it after it has been sent', async () => {
      const { url, requests } = await startRecordingServer((response, count) =>
        respondWithStatus(count === 1 ? 200 : 503)(response),
      )
      const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 0 })
      bulkhead.subscribe(() => bulkhead.update({ maxConcurrentCalls: 1 }))
      await pipe(
        fetch(url, { method: 'POST' }),
        R.withBulkhead(bulkhead),
        alwaysRetry,
        R.flatMap(() => retry(fetch(url))),
      )()
      expect(requests.map(({ method }) => method)).to.eql(['POST', 'GET', 'GET', 'GET'])
    })

    const post = { method: 'POST', body: 'order' }
    const requestsByCount = {
      3: [
        (url) => fetch(url, { ...post, headers: { 'Idempotency-Key': '1' } }),
        (url) => fetch(url, { ...post, idempotent: true }),
        (url) => fetch(new Request(url, { ...post, method: 'PUT' })),
      ],
      1: [
        (url) => fetch(url, { ...post, headers: { 'Idempotency-Key': '' } }),
        (url) => fetch(url, { ...post, method: 'PUT', idempotent: false }),
        (url) => fetch(new Request(url, post)),
        (url) =>
          fetch(new Request(url, { method: 'PUT', body: new Blob(['order']).stream(), duplex: 'half' })),
        (url) => fetch(url, { method: 'PUT', body: new Blob(['order']).stream(), duplex: 'half' }),
      ],
    }

    it('is identified by its method, Idempotency-Key, idempotent option and body type', async () => {
      for (const [count, factories] of Object.entries(requestsByCount)) {
        for (const createTask of factories) {
          const { url, requests } = await startRecordingServer(respondWithStatus(503))
          await retry(createTask(url))()
          expect(requests.map(({ body }) => body)).to.eql(Array(Number(count)).fill('order'))
        }
      }
    })
  })
})
