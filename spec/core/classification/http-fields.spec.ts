import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { classifyError } from '../../../lib/core/classification/classify-result.ts'

const createError = (fields) => Object.assign(new Error('no'), fields)
const BILLING_BODY = JSON.stringify({ error: { message: 'no', code: 'insufficient_quota' } })
const CONNECT_MESSAGE = 'connect ECONNREFUSED 127.0.0.1:9200'

const createSuperagentError = (status, request, redirects = []) =>
  createError({ status, response: { status, headers: {}, redirects, request: { header: {}, ...request } } })
const createElasticsearchError = (method, path, fields = { statusCode: 503 }) =>
  createError({ ...fields, meta: { meta: { request: { params: { method, path } } } } })
const createGraphqlError = (query, status = 503) => createError({ response: { status }, request: { query } })

describe('an error response that does not show its method', () => {
  class RestException extends Error {}
  class TwilioServiceException extends Error {}
  class WretchError extends Error {}
  const ERROR_FACTORIES = {
    Twilio: (status) => Object.assign(new RestException(), { status, code: 20_000 + status }),
    'Twilio, with a body that is not JSON': (status) => Object.assign(new RestException(), { status }),
    'Twilio, with problem details': (status) =>
      Object.assign(new TwilioServiceException(), { status, code: 0 }),
    wretch: (status) =>
      Object.assign(new WretchError(), { status, response: new Response(null, { status }) }),
  }
  const countAttempts = async (error, options?) => {
    const send = sinon.stub().rejects(error)
    await R.withRetry({ backoff: 0 })(R.fromPromise(send, options))()
    return send.callCount
  }

  for (const [client, createClientError] of Object.entries(ERROR_FACTORIES))
    it(`is retried only if it is throttled or has the hint repeatable: ${client}`, async () => {
      expect(classifyError(createClientError(500)).outcomeClass).to.equal('dependencyFailure')
      expect([
        await countAttempts(createClientError(500)),
        await countAttempts(createClientError(429)),
        await countAttempts(createClientError(500), { classify: () => ({ repeatable: true }) }),
      ]).to.eql([1, 3, 3])
    })
})

describe('the HTTP fields of an error', () => {
  it('include a status under any name', () => {
    const ERROR_FACTORIES = {
      Ollama: (status) => createError({ error: 'no', status_code: status }),
      'a Supabase function': (status) => createError({ context: new Response(null, { status }) }),
      'an event of vLLM': (code) => createError({ error: { message: 'no', code } }),
    }
    for (const [client, createClientError] of Object.entries(ERROR_FACTORIES))
      expect(
        [404, 401, 429, 503].map((status) => classifyError(createClientError(status)).outcomeClass),
        client,
      ).to.eql(['clientError', 'endpointError', 'throttled', 'dependencyFailure'])
  })

  it('include no status from application data', () => {
    for (const error of [
      { status_code: 404 },
      createError({ context: { status: 404, headers: {} } }),
      createError({ error: { code: 4040 } }),
    ])
      expect(classifyError(error).outcomeClass, JSON.stringify(error)).to.equal('dependencyFailure')
  })

  it('include the headers of a rawResponse, but not the status that an SDK gives it after an abort', () => {
    const headers = new Headers({ 'retry-after': '2' })
    expect(classifyError(createError({ statusCode: 429, rawResponse: { headers } })).retryAfterMs).to.equal(
      2000,
    )
    const aborted = createError({ rawResponse: { status: 499, headers }, cause: { name: 'AbortError' } })
    expect(classifyError(aborted).outcomeClass).to.equal('local')
  })

  it('include a body under any name', () => {
    for (const fields of [
      { response: { status: 429, text: BILLING_BODY } },
      { response: { status: 429, bodyAsText: BILLING_BODY } },
      { response: new Response(null, { status: 429 }), message: BILLING_BODY },
    ])
      expect(classifyError(createError(fields)).outcomeClass, JSON.stringify(fields)).to.equal(
        'endpointError',
      )
  })

  it('are parsed once for all rules', () => {
    const parse = sinon.spy(JSON, 'parse')
    classifyError({ status: 429, headers: {}, body: BILLING_BODY })
    expect(parse.callCount).to.equal(1)
  })

  it('do not hide the hints of an error if a getter throws', () => {
    const error = Object.defineProperty({ transient: false }, 'response', { get: sinon.stub().throws() })
    expect(classifyError(error).outcomeClass).to.equal('clientError')
  })

  it('forbid the retry of a write that may have had an effect', () => {
    for (const error of [
      createSuperagentError(503, { method: 'POST' }),
      createSuperagentError(429, { method: 'POST' }, ['/moved']),
      ...['/stock/_doc', '/_bulk', '/stock/_update/1'].map((path) => createElasticsearchError('POST', path)),
      ...[
        'mutation { order }',
        '# Orders\n  mutation Order { order }',
        'fragment F on A { id } mutation{ a }',
      ].map((query) => createGraphqlError(query)),
    ])
      expect(classifyError(error).repeatable, JSON.stringify(error)).to.equal(false)
  })

  it('allow the retry of a read, an idempotent write and a refused write', () => {
    for (const error of [
      createSuperagentError(503, { method: 'GET' }),
      createSuperagentError(503, { method: 'POST', header: { 'Idempotency-Key': 'a' } }),
      createSuperagentError(429, { method: 'POST' }),
      createElasticsearchError('POST', '/stock/_search'),
      createElasticsearchError('PUT', '/stock/_doc/1'),
      createGraphqlError('query {\n  mutationLog { id }\n}'),
      createGraphqlError('mutation { order }', 429),
    ])
      expect(classifyError(error).repeatable, JSON.stringify(error)).to.equal(undefined)
  })

  it('allow the retry of a write that failed to connect only if its client follows no redirects', () => {
    const createOfetchError = (redirect) =>
      createError({ options: { method: 'POST', headers: {}, redirect }, cause: { syscall: 'connect' } })
    const errors = [
      createElasticsearchError('POST', '/_bulk', { message: CONNECT_MESSAGE }),
      createOfetchError('error'),
      createElasticsearchError('POST', '/_bulk', { message: 'other side closed' }),
      createOfetchError('follow'),
    ]
    expect(errors.map((error) => classifyError(error).repeatable)).to.eql([true, true, false, false])
  })
})
