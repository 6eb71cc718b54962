import { createOpenAI } from '@ai-sdk/openai'
import Anthropic from '@anthropic-ai/sdk'
import { GoogleGenAI } from '@google/genai'
import { graphql } from '@octokit/graphql'
import { request as requestGitHub } from '@octokit/request'
import { LogLevel, WebClient } from '@slack/web-api'
import { generateText, streamText } from 'ai'
import axios from 'axios'
import { expect } from 'chai'
import { request as requestGoogle } from 'gaxios'
import got from 'got'
import ky from 'ky'
import nodeFetch from 'node-fetch'
import OpenAI from 'openai'
import sinon from 'sinon'
import { Stripe } from 'stripe'
import * as R from '../../../lib/index.ts'
import { toFetch } from '../../../lib/integrations/fetch/index.ts'
import { statusOf } from '../../../lib/integrations/server/index.ts'
import { classifySource } from '../../support/classification.ts'
import { useServers } from '../../support/tools.ts'

const PROMPT = { model: 'model', max_tokens: 5, messages: [{ role: 'user', content: 'Hello' }] }
const createOpenAi = (baseURL, options) => new OpenAI({ baseURL, apiKey: 'key', maxRetries: 0, ...options })
const createAnthropic = (baseURL, options) =>
  new Anthropic({ baseURL, apiKey: 'key', maxRetries: 0, ...options })
const createModel = (baseURL, options) => createOpenAI({ baseURL, apiKey: 'key', ...options }).chat('model')
const createStripe = (url, options) =>
  new Stripe('key', {
    host: '127.0.0.1',
    port: new URL(url).port,
    protocol: 'http',
    maxNetworkRetries: 0,
    telemetry: false,
    ...options,
  })

/** Each client sends one request to `url`, through `fetch` if it is given, and has its own retries disabled. */
const CLIENTS = {
  OpenAI: (url, fetch) => createOpenAi(url, { fetch }).chat.completions.create(PROMPT),
  Anthropic: (url, fetch) => createAnthropic(url, { fetch }).messages.create(PROMPT),
  'the AI SDK': (url, fetch) =>
    generateText({ model: createModel(url, { fetch }), prompt: 'Hello', maxRetries: 0 }),
  Octokit: (baseUrl, fetch) => requestGitHub('GET /user', { baseUrl, request: { fetch } }),
  Stripe: (url, fetch) =>
    createStripe(url, { httpClient: fetch && Stripe.createFetchHttpClient(fetch) }).customers.list(),
  Slack: (url, fetch) =>
    new WebClient('key', {
      slackApiUrl: `${url}/`,
      retryConfig: { retries: 0 },
      rejectRateLimitedCalls: true,
      logLevel: LogLevel.ERROR,
      fetch,
    }).conversations.info({ channel: 'C1' }),
  gaxios: (url, fetchImplementation) => requestGoogle({ url, noProxy: ['127.0.0.1'], fetchImplementation }),
  Gemini: (baseUrl) =>
    new GoogleGenAI({ apiKey: 'key', vertexai: false, httpOptions: { baseUrl } }).models.generateContent({
      model: 'model',
      contents: 'Hello',
    }),
  'Octokit GraphQL': (baseUrl) => graphql('{ viewer { login } }', { baseUrl }),
  axios: (url) => axios.get(url, { proxy: false }),
  got: (url) => got(url, { retry: { limit: 0 } }),
  ky: (url) => ky(url, { retry: 0 }),
}
const HTTP_CLIENTS = ['axios', 'got', 'ky']

const createBody = (fields) => ({ error: { message: 'no', ...fields } })
const createGoogleBody = (code, fields) => createBody({ code, ...fields })
const SECONDARY_LIMIT = { message: 'You have exceeded a secondary rate limit.' }

/** For each provider: its clients, and cases of `[status, body, expected class, expected delay, headers]`. */
const PROVIDERS = {
  'OpenAI and Anthropic': [
    ['OpenAI', 'Anthropic', 'the AI SDK', ...HTTP_CLIENTS],
    [
      [429, createBody({ type: 'insufficient_quota', code: 'credit_balance_exhausted' }), 'endpointError'],
      [
        429,
        createBody({ type: 'tokens', message: 'Request too large for gpt-5 on tokens per min' }),
        'clientError',
      ],
      [429, createBody({ code: 'project_spend_limit_exceeded' }), 'endpointError'],
      [
        429,
        createBody({ type: 'rate_limit_error', details: { error_code: 'enforced_spend_limit_reached' } }),
        'endpointError',
      ],
      [
        400,
        createBody({ type: 'invalid_request_error', message: 'Your credit balance is too low.' }),
        'endpointError',
      ],
      [400, createBody({ message: 'You have reached your specified API usage limits.' }), 'endpointError'],
      [401, createBody({ type: 'invalid_request_error', code: 'invalid_api_key' }), 'endpointError'],
      [
        400,
        createBody({ type: 'invalid_request_error', message: 'Unknown model insufficient_quota' }),
        'clientError',
      ],
      [
        429,
        createBody({ type: 'rate_limit_error', details: { error_code: 'ramp_limit_exceeded' } }),
        'throttled',
      ],
      [
        429,
        createBody(),
        'throttled',
        6000,
        { 'x-ratelimit-remaining-tokens': '0', 'x-ratelimit-reset-tokens': '6s' },
      ],
      [500, createBody({ type: 'invalid_request_error' }), 'dependencyFailure'],
      [529, createBody({ type: 'overloaded_error' }), 'dependencyFailure'],
    ],
  ],
  'Groq and Cohere': [
    ['OpenAI', ...HTTP_CLIENTS],
    [
      [400, createBody({ type: 'invalid_request_error', code: 'blocked_api_access' }), 'endpointError'],
      [498, createBody({ code: 'capacity_exceeded' }), 'throttled'],
      [498, { message: 'invalid token' }, 'endpointError'],
    ],
  ],
  Google: [
    ['gaxios', 'Gemini', ...HTTP_CLIENTS],
    [
      [403, createGoogleBody(403, { errors: [{ reason: 'userRateLimitExceeded' }] }), 'throttled'],
      [403, createGoogleBody(403, { errors: [{ reason: 'dailyLimitExceeded' }] }), 'endpointError'],
      [403, createGoogleBody(403, { errors: [{ reason: 'forbidden' }] }), 'clientError'],
      [400, createGoogleBody(400, { details: [{ reason: 'API_KEY_INVALID' }] }), 'endpointError'],
      [409, createGoogleBody(409, { status: 'ABORTED' }), 'contention'],
      [429, createGoogleBody(429, { details: [{}, { retryDelay: '7.5s' }] }), 'throttled', 7500],
      [429, createGoogleBody(429, { details: [null, { retryDelay: '-1s' }] }), 'throttled'],
    ],
  ],
  Stripe: [
    ['Stripe', ...HTTP_CLIENTS],
    [
      [400, createBody({ type: 'invalid_request_error', code: 'rate_limit' }), 'throttled'],
      [429, createBody({ type: 'invalid_request_error', code: 'lock_timeout' }), 'contention'],
      [402, createBody({ type: 'card_error', code: 'card_declined' }), 'clientError'],
      [401, createBody({ type: 'invalid_request_error' }), 'endpointError'],
    ],
  ],
  GitHub: [
    ['Octokit', ...HTTP_CLIENTS],
    [
      [
        403,
        SECONDARY_LIMIT,
        'throttled',
        60_000,
        { 'x-ratelimit-remaining': '9', 'x-ratelimit-reset': '3000' },
      ],
      [429, SECONDARY_LIMIT, 'throttled', 5000, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '5' }],
      [403, SECONDARY_LIMIT, 'throttled', 2000, { 'retry-after': '2' }],
      [422, SECONDARY_LIMIT, 'clientError'],
    ],
  ],
  "GitHub's GraphQL API": [
    ['Octokit GraphQL'],
    [
      [200, { errors: [{ type: 'NOT_FOUND' }, { extensions: { code: 'undefinedField' } }] }, 'clientError'],
      [200, { errors: [{ type: 'RATE_LIMITED' }] }, 'throttled', 5000, { 'x-ratelimit-reset': '5' }],
      [200, { errors: [{ type: 'NOT_FOUND' }, { message: 'Something went wrong' }] }, 'dependencyFailure'],
    ],
  ],
  Slack: [
    ['Slack'],
    [
      [200, { ok: false, error: 'channel_not_found' }, 'clientError'],
      [200, { ok: false, error: 'token_revoked' }, 'endpointError'],
      [200, { ok: false, error: 'internal_error' }, 'dependencyFailure'],
      [200, { ok: false, error: 'ratelimited' }, 'throttled', 3000, { 'retry-after': '3' }],
      [429, { ok: false, error: 'ratelimited' }, 'throttled', 7000, { 'retry-after': '7' }],
      [503, {}, 'dependencyFailure'],
    ],
  ],
}

describe('errors of real SDKs', () => {
  const serve = useServers()
  const serveJson = (status, body, headers) =>
    serve((_request, response) =>
      response
        .writeHead(status, { 'content-type': 'application/json', ...headers })
        .end(JSON.stringify(body)),
    )

  for (const [provider, [clientNames, cases]] of Object.entries(PROVIDERS))
    for (const name of clientNames)
      it(`classifies the responses of ${provider} through ${name}`, async () => {
        for (const [status, body, outcomeClass, retryAfterMs, headers] of cases) {
          const url = await serveJson(status, body, headers)
          expect(await classifySource(() => CLIENTS[name](url)), JSON.stringify(body)).to.include({
            outcomeClass,
            retryAfterMs,
          })
        }
      })

  for (const name of ['OpenAI', 'Anthropic', 'the AI SDK'])
    it(`allows a retry of a completion through ${name}`, async () => {
      const url = await serveJson(503, createBody())
      expect(await classifySource(() => CLIENTS[name](url))).to.include({
        outcomeClass: 'dependencyFailure',
        repeatable: undefined,
      })
    })

  it('forbids a retry through Slack if the call may have had an effect', async () => {
    const failToConnect = () =>
      Promise.reject(new TypeError('fetch failed', { cause: { syscall: 'connect' } }))
    for (const [name, url, repeatable, fetch] of [
      ['503', await serveJson(503, {}), false],
      ['fatal_error', await serveJson(200, { ok: false, error: 'fatal_error' }), false],
      ['a reset', await serve((_request, response) => response.destroy()), false],
      ['ratelimited', await serveJson(200, { ok: false, error: 'ratelimited' }), undefined],
      ['no connection', await serve(() => {}), true, failToConnect],
    ])
      expect(await classifySource(() => CLIENTS.Slack(url, fetch)), name).to.include({ repeatable })
  })

  for (const [name, createClient] of Object.entries({ OpenAI: createOpenAi, Anthropic: createAnthropic }))
    it(`classifies the timeout option of ${name} as a dependency failure`, async () => {
      const client = createClient(await serve(() => {}), { timeout: 50 })
      expect((await classifySource(() => client.models.list())).outcomeClass).to.equal('dependencyFailure')
    })

  it("classifies the AI SDK's RetryError by its last error", async () => {
    const statuses = [503, 400]
    const url = await serve((_request, response) =>
      response.writeHead(statuses.shift(), { 'retry-after-ms': '1' }).end(),
    )
    const source = () => generateText({ model: createModel(url), prompt: 'Hello' })
    expect([(await classifySource(source)).outcomeClass, statuses]).to.eql(['clientError', []])
  })

  it('classifies a prompt that the AI SDK rejects as a client error', async () => {
    const model = createModel(await serve(() => {}))
    expect((await classifySource(() => generateText({ model, messages: [] }))).outcomeClass).to.equal(
      'clientError',
    )
  })

  it("causes no deprecation warning for an error that carries node-fetch's response", async () => {
    const emitWarning = sinon.stub(process, 'emitWarning')
    const response = await nodeFetch(await serveJson(404, {}))
    const { outcomeClass } = await classifySource(() => Promise.reject({ response }))
    expect([outcomeClass, emitWarning.callCount]).to.eql(['clientError', 0])
  })

  describe('that wrap an error of toFetch', () => {
    for (const name of ['OpenAI', 'Anthropic', 'the AI SDK', 'Octokit', 'Stripe', 'Slack', 'gaxios']) {
      it(`classifies a rejection through ${name} as local`, async () => {
        const url = await serve(() => {})
        const breaker = R.makeCircuitBreaker()
        breaker.transitionTo('open')
        const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 0 })
        for (const decorate of [R.withCircuitBreaker(breaker), R.withBulkhead(bulkhead)]) {
          const source = () => CLIENTS[name](url, toFetch(decorate))
          expect(await classifySource(source)).to.include({ outcomeClass: 'local', repeatable: undefined })
          expect(statusOf(await source().catch((error) => error)).status).to.equal(503)
        }
      })

      it(`classifies a timeout through ${name} as a dependency failure`, async () => {
        const url = await serve(() => {})
        const source = () => CLIENTS[name](url, toFetch(R.withTimeLimiter(20)))
        expect((await classifySource(source)).outcomeClass).to.equal('dependencyFailure')
        expect(statusOf(await source().catch((error) => error)).status).to.equal(504)
      })
    }
  })

  describe('inside a stream', () => {
    const serveEvent = (event) =>
      serve((_request, response) =>
        response
          .writeHead(200, { 'content-type': 'text/event-stream' })
          .end(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`),
      )
    const openResponseStream = (url) =>
      createOpenAi(url).responses.create({ model: 'model', input: 'Hello', stream: true })
    const STREAMS = {
      OpenAI: openResponseStream,
      Anthropic: (url) => createAnthropic(url).messages.create({ ...PROMPT, stream: true }),
      'the AI SDK': (url) =>
        streamText({ model: createModel(url), prompt: 'Hello', maxRetries: 0, onError() {} }).stream,
    }
    const classifyStream = async (open) =>
      (await classifySource(R.fromStream(open, { isContent: ({ type }) => type.endsWith('delta') })))
        .outcomeClass

    for (const [name, openStream] of Object.entries(STREAMS))
      it(`classifies an error event through ${name} by its type and code`, async () => {
        for (const [fields, expected] of [
          [{ type: 'invalid_request_error', code: 'context_length_exceeded' }, 'clientError'],
          [{ type: 'insufficient_quota' }, 'endpointError'],
          [{ type: 'authentication_error' }, 'endpointError'],
          [{ type: 'rate_limit_error' }, 'throttled'],
          [{ type: 'overloaded_error' }, 'dependencyFailure'],
          [{ type: 'server_error' }, 'dependencyFailure'],
        ]) {
          const url = await serveEvent({ type: 'error', ...createBody(fields) })
          expect(await classifyStream(() => openStream(url)), fields.type).to.equal(expected)
        }
      })

    it("classifies OpenAI's response.failed event by its code", async () => {
      for (const [code, expected] of Object.entries({
        server_error: 'dependencyFailure',
        rate_limit_exceeded: 'throttled',
        invalid_prompt: 'clientError',
        image_too_small: 'clientError',
      })) {
        const url = await serveEvent({ type: 'response.failed', response: createBody({ code }) })
        expect(await classifyStream(() => openResponseStream(url)), code).to.equal(expected)
      }
    })

    it("classifies an error status, which the AI SDK's streamText returns as an item", async () => {
      for (const [status, expected] of [
        [503, 'dependencyFailure'],
        [401, 'endpointError'],
        [400, 'clientError'],
      ]) {
        const url = await serveJson(status, createBody())
        expect(await classifyStream(() => STREAMS['the AI SDK'](url))).to.equal(expected)
      }
    })
  })
})
