import { readFileSync } from 'node:fs'
import { json } from 'node:stream/consumers'
import { expect } from 'chai'
import { makeGateway, makeProvider } from '../../docs/examples/llm-gateway.ts'
import { runSequentially, useServers, waitUntil } from '../support/tools.ts'

/** The gateway estimates 502 tokens for it. */
const PROMPT = 'Say this'

const writeEvent = (response, data) => response.write(`data: ${JSON.stringify(data)}\n\n`)

const startCompletion = (response, headers) => {
  response.writeHead(200, { 'content-type': 'text/event-stream', ...headers })
  for (const delta of [{ role: 'assistant' }, { content: 'Hello' }])
    writeEvent(response, { choices: [{ delta }] })
}

const endCompletion = (response, tokens = 20) => {
  writeEvent(response, { choices: [{ delta: { content: ' there' } }] })
  writeEvent(response, { choices: [], usage: { total_tokens: tokens } })
  response.end('data: [DONE]\n\n')
}

const complete = (response, headers) => {
  startCompletion(response, headers)
  endCompletion(response)
}

const throttle = (response) => response.writeHead(429, { 'retry-after': '60' }).end()

describe('the LLM gateway example', () => {
  const serve = useServers()

  /** Starts a gateway with a mock provider for each of `handlers`. `requests` receives what the providers get. */
  const startGateway = async (handlers, tokensPerMinute = 1000) => {
    const [providers, requests] = [[], []]
    for (const [index, handle] of handlers.entries()) {
      const providerUrl = await serve(async (request, response) => {
        requests.push({ body: await json(request), response })
        handle(response)
      })
      providers.push(makeProvider(`model ${index}`, providerUrl, 'key', tokensPerMinute))
    }
    const url = await serve(makeGateway(providers))
    const post = (tenant = 'acme', body = PROMPT) =>
      fetch(`${url}/chat`, { method: 'POST', body, headers: { 'x-tenant': tenant } })
    return {
      requests,
      post,
      postAndRead: async (...args) => (await post(...args)).text(),
      getMetrics: () => providers.map(({ limiter }) => limiter.metrics()),
      countRequests: (index) => requests.filter(({ body }) => body.model === `model ${index}`).length,
    }
  }

  it('has under 60 lines', () =>
    expect(readFileSync('docs/examples/llm-gateway.ts', 'utf8').trimEnd().split('\n').length).to.be.below(60))

  it('holds the estimate during a stream, and settles the actual cost at its end', async () => {
    const { post, requests, getMetrics } = await startGateway([startCompletion, startCompletion])
    const getRemaining = () => getMetrics().map(({ remaining }) => remaining.tokens)
    const chunks = (await post()).body.pipeThrough(new TextDecoderStream()).values()
    expect((await chunks.next()).value).to.equal('Hello')
    expect(getRemaining()).to.have.members([498, 1000])
    endCompletion(requests[0].response, 20)
    expect(await Array.fromAsync(chunks)).to.eql([' there'])
    expect(getRemaining()).to.have.members([980, 1000])
  })

  it('serves more calls than their estimates would allow', async () => {
    const { postAndRead, getMetrics } = await startGateway([complete, complete])
    expect(new Set(await runSequentially(20, postAndRead))).to.eql(new Set(['Hello there']))
    const [first, second] = getMetrics()
    expect(first.remaining.tokens + second.remaining.tokens).to.equal(2000 - 20 * 20)
  })

  it('moves to the other provider when one throttles', async () => {
    let requestCount = 0
    const throttleOnce = (response) => (requestCount++ === 0 ? throttle(response) : complete(response))
    const { postAndRead, countRequests } = await startGateway([throttleOnce, throttleOnce])
    expect(new Set(await runSequentially(10, postAndRead))).to.eql(new Set(['Hello there']))
    expect([countRequests(0), countRequests(1)]).to.have.members([1, 10])
  })

  it('sends nothing to a provider whose headers report a spent quota', async () => {
    const reportSpent = (response) => complete(response, { ratelimit: '"default";r=0;t=60' })
    const { post, postAndRead, countRequests } = await startGateway([reportSpent, reportSpent])
    expect(await runSequentially(2, postAndRead)).to.eql(['Hello there', 'Hello there'])
    expect([(await post()).status, countRequests(0), countRequests(1)]).to.eql([429, 1, 1])
  })

  it("serves a quiet tenant before a noisy tenant's backlog", async () => {
    let isHolding = true
    const { postAndRead, requests, getMetrics } = await startGateway([
      (response) => (isHolding ? startCompletion : complete)(response),
    ])
    const replies = []
    for (const [index, tenant] of ['noisy', 'noisy', 'noisy', 'noisy', 'noisy', 'quiet'].entries()) {
      replies.push(postAndRead(tenant, tenant))
      await waitUntil(() => requests.length + getMetrics()[0].queued > index)
    }
    isHolding = false
    endCompletion(requests[0].response)
    expect(new Set(await Promise.all(replies))).to.eql(new Set(['Hello there']))
    expect(requests.findIndex(({ body }) => body.messages[0].content === 'quiet')).to.be.within(1, 2)
  })

  it('closes the upstream stream when its client disconnects', async () => {
    const { post, requests } = await startGateway([startCompletion, startCompletion])
    await (await post()).body.cancel()
    await waitUntil(() => requests[0].response.destroyed)
    expect(requests).to.have.length(1)
  })

  it('breaks the response when the upstream stream breaks', async () => {
    const { post, requests } = await startGateway([startCompletion, startCompletion])
    const response = await post()
    requests[0].response.destroy()
    expect(await response.text().catch((error) => error)).to.be.instanceOf(TypeError)
  })

  it('rejects a request with no tenant, and one that can never fit, without sending them', async () => {
    const { post, requests } = await startGateway([complete, complete])
    const responses = [await post(''), await post('acme', 'x'.repeat(4000))]
    expect([responses.map(({ status }) => status), requests]).to.eql([[400, 429], []])
  })
})
