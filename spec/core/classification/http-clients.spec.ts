import { DynamoDBClient, ListTablesCommand } from '@aws-sdk/client-dynamodb'
import { GetObjectCommand, S3Client } from '@aws-sdk/client-s3'
import axios from 'axios'
import { expect } from 'chai'
import got from 'got'
import ky from 'ky'
import nodeFetch from 'node-fetch'
import OpenAI from 'openai'
import * as undici from 'undici'
import { fetch as guardedFetch } from '../../../lib/integrations/fetch/index.ts'
import * as R from '../../../lib/index.ts'
import { findFreePort, runSequentially, getTag, useServers } from '../../support/tools.ts'
import { observeClassification } from '../../support/classification.ts'

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true'

const createAwsConfig = (endpoint) => ({
  endpoint,
  region: 'eu-west-1',
  credentials: { accessKeyId: 'dummy', secretAccessKey: 'dummy' },
  maxAttempts: 1,
  forcePathStyle: true,
})

/** Each client throws for an error status, and has its own retries disabled. */
const CLIENTS = {
  axios: (url, signal, headers) => axios.get(url, { signal, headers, proxy: false }),
  got: (url, signal, headers) => got(url, { signal, headers, retry: { limit: 0 } }),
  ky: (url, signal, headers) => ky(url, { signal, headers, retry: 0 }),
  undici: (url, signal) =>
    undici.request(url, {
      signal,
      dispatcher: new undici.Agent().compose(undici.interceptors.responseError()),
    }),
  openai: (baseURL, signal) =>
    new OpenAI({ baseURL, apiKey: 'dummy', maxRetries: 0 }).models.list({ signal }),
  S3: (url, abortSignal) =>
    new S3Client(createAwsConfig(url)).send(new GetObjectCommand({ Bucket: 'shop', Key: 'a' }), {
      abortSignal,
    }),
  'the guarded fetch, through toPromise': (url, signal, headers) =>
    R.toPromise(guardedFetch(url, { signal, headers })),
}

describe('errors of real HTTP clients', () => {
  const serve = useServers()
  const serveResponse = (status, headers = {}, body = '') =>
    serve((_request, response) => response.writeHead(status, headers).end(body))

  for (const [name, get] of Object.entries(CLIENTS)) {
    describe(name, () => {
      it('treats a 404 as a client error under a policy', async () => {
        let requestCount = 0
        const url = await serve((_request, response) => (requestCount++, response.writeHead(404).end()))
        const policy = R.makePolicy({ retry: {}, timeLimiter: { timeoutMs: 10_000 } })
        const results = await runSequentially(
          7,
          R.withPolicy(policy)(({ signal }) => get(url, signal)),
        )
        expect(results.map(getTag)).to.eql(Array(7).fill('Failed'))
        expect([requestCount, policy.parts.circuitBreaker.metrics().failed]).to.eql([7, 0])
      })

      it('classifies each status', async () => {
        const expected = {
          400: 'clientError',
          403: 'clientError',
          408: 'dependencyFailure',
          409: 'clientError',
          425: 'contention',
          429: 'dependencyFailure',
          500: 'dependencyFailure',
          503: 'dependencyFailure',
        }
        for (const [status, expectedClass] of Object.entries(expected)) {
          const url = await serveResponse(Number(status))
          expect(await observeClassification(() => get(url)), status).to.equal(expectedClass)
        }
      })

      it('waits for Retry-After', async () => {
        const url = await serveResponse(429, { 'Retry-After': '1' })
        expect(await observeClassification(() => get(url))).to.equal('dependencyFailure after 1000 ms')
      })

      it('classifies a refused or reset connection as a dependency failure', async () => {
        for (const url of [
          `http://127.0.0.1:${await findFreePort()}`,
          await serve(({ socket }) => socket.destroy()),
        ])
          expect(await observeClassification(() => get(url))).to.equal('dependencyFailure')
      })

      it('ignores an abort by the caller', async () => {
        const controller = new AbortController()
        const url = await serve(() => controller.abort())
        expect(await observeClassification(() => get(url, controller.signal))).to.equal('clientError')
      })

      // OpenAI throws the same error for a timeout as for any other abort.
      if (name !== 'openai') {
        it('classifies an expired AbortSignal.timeout as a dependency failure', async () => {
          const url = await serve(() => {})
          expect(await observeClassification(() => get(url, AbortSignal.timeout(100)))).to.match(
            /^dependencyFailure/,
          )
        })
      }

      if (get.length === 3) {
        it('classifies a 409 with an Idempotency-Key as contention', async () => {
          const url = await serveResponse(409)
          expect(await observeClassification(() => get(url, undefined, { 'Idempotency-Key': 'a' }))).to.equal(
            'contention',
          )
        })

        it('classifies a request that cannot be constructed as a client error', async () => {
          expect(await observeClassification(() => get('http://'))).to.equal('clientError')
          const url = await serveResponse(200)
          expect(await observeClassification(() => get(url, undefined, { 'no name': 'a' }))).to.equal(
            'clientError',
          )
        })
      }
    })
  }

  it('classifies AWS errors with status 400 by name', async () => {
    const expected = {
      ProvisionedThroughputExceededException: 'dependencyFailure',
      ThrottlingException: 'dependencyFailure',
      RequestLimitExceeded: 'dependencyFailure',
      TransactionConflictException: 'contention',
      ConditionalCheckFailedException: 'clientError',
      ItemCollectionSizeLimitExceededException: 'clientError',
    }
    for (const [type, expectedClass] of Object.entries(expected)) {
      const url = await serveResponse(
        400,
        {},
        JSON.stringify({ __type: `com.amazonaws.dynamodb.v20120810#${type}` }),
      )
      expect(
        await observeClassification(() =>
          new DynamoDBClient(createAwsConfig(url)).send(new ListTablesCommand()),
        ),
        type,
      ).to.equal(expectedClass)
    }
  })

  it('does not retry an OpenAI account that has no credit', async () => {
    const url = await serveResponse(429, {}, JSON.stringify({ error: { code: 'insufficient_quota' } }))
    expect(await observeClassification(() => CLIENTS.openai(url))).to.equal('clientError')
  })

  it('honors each pushback header', async () => {
    const cases = [
      [429, { 'retry-after-ms': '250', 'retry-after': '1' }, 'dependencyFailure after 250 ms'],
      [503, { 'x-ms-retry-after-ms': '300' }, 'dependencyFailure after 300 ms'],
      [503, { 'x-amz-retry-after': '400' }, 'dependencyFailure after 400 ms'],
      [429, { ratelimit: '"day";r=50;t=9, "burst";r=0;t=3' }, 'dependencyFailure after 3000 ms'],
      [429, { ratelimit: '"burst";r=0;t=3', 'retry-after': '2' }, 'dependencyFailure after 2000 ms'],
      [403, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '5' }, 'dependencyFailure after 5000 ms'],
      [403, { 'x-ratelimit-remaining': '9', 'x-ratelimit-reset': '5' }, 'clientError'],
      [500, { 'x-ratelimit-reset': '5' }, 'dependencyFailure'],
      [500, { 'x-should-retry': 'false' }, 'dependencyFailure, not retried'],
      [400, { 'stripe-should-retry': 'true' }, 'contention'],
      [503, { 'finagle-http-nonretryable-nack': 'true' }, 'dependencyFailure, not retried'],
    ]
    for (const [status, headers, expectedClass] of cases) {
      const url = await serveResponse(status, headers)
      for (const source of [() => CLIENTS.got(url), guardedFetch(url)])
        expect(await observeClassification(source), JSON.stringify(headers)).to.equal(expectedClass)
    }
  })

  for (const [name, fetch] of Object.entries({
    platform: globalThis.fetch,
    undici: undici.fetch,
    'node-fetch': nodeFetch,
  })) {
    describe(`a Response that ${name} resolves to`, () => {
      it('reaches the caller at status 500', async () => {
        const url = await serveResponse(500, {}, 'sorry')
        const result = await R.withCircuitBreaker(R.makeCircuitBreaker())(() => fetch(url))()
        expect(await result.right.text()).to.equal('sorry')
      })

      it('opens a circuit at status 500', async () => {
        const url = await serveResponse(500, {}, 'sorry')
        const task = R.withCircuitBreaker(R.makeCircuitBreaker())(() => fetch(url))
        expect(getTag((await runSequentially(21, task)).at(-1))).to.equal('CircuitOpen')
      })

      it('is retried only at 429 and 503', async () => {
        const expected = {
          200: 'success',
          404: 'success',
          408: 'dependencyFailure, not retried',
          500: 'dependencyFailure, not retried',
          429: 'dependencyFailure after 2000 ms',
          503: 'dependencyFailure after 2000 ms',
        }
        for (const [status, expectedClass] of Object.entries(expected)) {
          const url = await serveResponse(Number(status), { 'retry-after': '2' })
          expect(await observeClassification(() => fetch(url)), status).to.equal(expectedClass)
        }
      })
    })
  }

  it("classifies a status in the guarded fetch's allowStatus as a success", async () => {
    expect(
      await observeClassification(guardedFetch(await serveResponse(503), { allowStatus: [503] })),
    ).to.equal('success')
  })

  describe('AbortSignal.timeout in the guarded fetch', () => {
    it('returns Failed with the TimeoutError through a retry', async () => {
      const task = guardedFetch(await serve(() => {}), { signal: AbortSignal.timeout(50) })
      const { left } = await R.withRetry()(task)()
      expect([left._tag, left.cause.name]).to.eql(['Failed', 'TimeoutError'])
    })

    it('is not attributed if it is shorter than the mean response time', async () => {
      const url = await serve((_request, response) => setTimeout(() => response.end(), 300))
      const breaker = R.makeCircuitBreaker()
      await R.withCircuitBreaker(breaker)(guardedFetch(url))()
      await R.withCircuitBreaker(breaker)(guardedFetch(url, { signal: AbortSignal.timeout(10) }))()
      expect(breaker.metrics()).to.include({ succeeded: 1, ignored: 1 })
    })

    it('is not attributed if it expired before the call', async () => {
      const task = guardedFetch(await serve(() => {}), { signal: AbortSignal.timeout(1) })
      await task()
      expect(await observeClassification(task)).to.equal('clientError')
    })
  })
})
