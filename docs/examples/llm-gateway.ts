import { pipeline } from 'node:stream/promises'
import express, { type Express } from 'express'
import { pipe } from 'fp-ts/lib/function.js'
import OpenAI from 'openai'
import * as R from 'resilience-ts'
import { toFetch } from 'resilience-ts/fetch'

const MAX_OUTPUT_TOKENS = 500
const LIMITER_OPTIONS = { adaptive: true, maxWaitMs: 2000, tenantWeights: { gold: 3 } }
const guardedFetch = toFetch((request) => request, { idempotent: true })

export const makeProvider = (model: string, baseURL: string, apiKey: string, tokensPerMinute: number) => {
  const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 })
  const limits = { tokens: { limitForPeriod: tokensPerMinute, periodMs: 60_000 } }
  return { model, client, limiter: R.makeRateLimiter({ ...LIMITER_OPTIONS, name: model, limits }) }
}
type Provider = ReturnType<typeof makeProvider>

const streamCompletion = ({ model, client, limiter }: Provider, content: string) =>
  pipe(
    R.fromStream(async function* ({ signal, reportCost }) {
      const request = { model, messages: [{ role: 'user' as const, content }], max_tokens: MAX_OUTPUT_TOKENS }
      // Given the call's own `signal`, `guardedFetch` shows the limiter the quota headers that the SDK hides.
      const { chat } = client.withOptions({ fetch: (url, init) => guardedFetch(url, { ...init, signal }) })
      const streaming = { stream: true, stream_options: { include_usage: true } } as const
      const chunks = await chat.completions.create({ ...request, ...streaming }, { signal })
      for await (const { choices, usage } of chunks) {
        // The last chunk has the actual cost, which replaces the estimate.
        if (usage) reportCost({ tokens: usage.total_tokens })
        if (choices[0]?.delta.content) yield choices[0].delta.content
      }
    }),
    R.withTimeLimiter(10_000),
    R.withRateLimiter(limiter),
  )

/** Streams the completion of a `text/plain` prompt. An authenticating proxy must set the `x-tenant` header. */
export const makeGateway = (endpoints: readonly Provider[]): Express => {
  const balancer = R.makeBalancer({ name: 'chat', endpoints, label: ({ model }) => model })
  return express().post('/chat', express.text(), async (request, response) => {
    const [prompt, tenant] = [request.body as unknown, request.get('x-tenant')]
    if (typeof prompt !== 'string' || !tenant)
      return response.status(400).send('The request needs a text/plain body and an x-tenant header')
    const controller = new AbortController()
    response.on('close', () => controller.abort())
    const cost = { tokens: prompt.length / 4 + MAX_OUTPUT_TOKENS }
    const complete = pipe(
      R.balance(balancer, (provider) => streamCompletion(provider, prompt)),
      R.withRetry(),
    )
    const result = await complete({ tenant, cost, signal: controller.signal })
    if (result._tag === 'Left') return response.sendStatus(result.left._tag === 'RateLimited' ? 429 : 502)
    // If the stream breaks, `pipeline` destroys the response, so the client sees that it is truncated.
    return pipeline(result.right, response.type('text')).catch(() => {})
  })
}
