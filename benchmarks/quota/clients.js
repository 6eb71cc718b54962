// Each client returns a function that repeats one request until the provider accepts it.
import pRetry from 'p-retry'
import * as R from '../../dist/esm/index.js'

const sendOrThrow = async (send) => {
  const response = await send()
  if (response.status === 200) return response
  throw Object.assign(new Error('Too Many Requests'), response)
}

const createPolicyClient = (options) => (send) => {
  const task = R.withPolicy(R.makePolicy({ retry: {}, timeLimiter: { timeoutMs: 10_000 }, ...options }))(() =>
    sendOrThrow(send),
  )
  return () => task({ waitForReady: true })
}

export const CLIENTS = {
  'adaptive rate limiter': createPolicyClient({ rateLimiter: { adaptive: true } }),
  'policy with retry only': createPolicyClient({}),
  /** Its first guess is the true initial quota, split evenly between the replicas. */
  async effect(send, { limit, periodMs, replicaCount }) {
    const { Effect } = await import('effect')
    const { HttpClient, HttpClientResponse } = await import('effect/http')
    const { RateLimiter } = await import('effect/persistence')
    const limiter = await Effect.runPromise(
      RateLimiter.make.pipe(Effect.provide(RateLimiter.layerStoreMemory)),
    )
    const client = HttpClient.make((request) =>
      Effect.promise(async () => HttpClientResponse.fromWeb(request, new Response(null, await send()))),
    ).pipe(
      HttpClient.withRateLimiter({
        limiter,
        key: 'api',
        window: periodMs,
        limit: Math.ceil(limit / replicaCount),
      }),
    )
    return () => Effect.runPromise(client.get('http://127.0.0.1/'))
  },
  'p-retry': (send) => () => pRetry(() => sendOrThrow(send), { retries: Infinity, maxTimeout: 30_000 }),
}
