import { expect } from 'chai'
import * as t from 'io-ts'
import * as R from '../../../lib/index.ts'
import { fetchJson, toFetch } from '../../../lib/integrations/fetch/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createArray,
  createDeferredSource,
  delay,
  getTags,
  rejectWithError,
  resolveOk,
  trackResult,
  useClock,
  useServers,
} from '../../support/tools.ts'

const createHeaders = (limit, remaining, reset, suffix = '') => ({
  [`x-ratelimit-limit${suffix}`]: limit,
  [`x-ratelimit-remaining${suffix}`]: remaining,
  [`x-ratelimit-reset${suffix}`]: reset,
})
const createResponse = (headers, status = 200) => new Response(null, { status, headers })

const setUp = (options) => {
  const limiter = R.makeRateLimiter({ adaptive: true, ...options })
  const protect = R.withRateLimiter(limiter)
  const source = createDeferredSource()
  return {
    limiter,
    protect,
    sent: source.calls,
    startCalls: (count, callOptions) => createArray(count, () => trackResult(protect(source)(callOptions))),
    observe: (headers, status, callOptions) =>
      protect(async () => createResponse(headers, status))(callOptions),
  }
}

describe('an adaptive rate limiter', () => {
  const clock = useClock()

  it('delays nothing before a provider reports a limit or throttles', async () => {
    const { limiter, sent, startCalls, observe } = setUp()
    await observe({})
    await observe({}, 500)
    startCalls(1000)
    expect(sent.length).to.equal(1000)
    expect(limiter.metrics()).to.deep.include({ available: Infinity, remaining: {} })
  })

  it('sends what remains of a window, and the rest after its reset', async () => {
    const { limiter, sent, startCalls, observe } = setUp()
    await observe(createHeaders(10, 3, 5))
    expect(limiter.metrics().remaining).to.eql({ requests: 3 })
    startCalls(5)
    sent.forEach(({ resolve }, index) => resolve(createResponse(createHeaders(10, 2 - index, 5))))
    await clock.tick(4999)
    expect([sent.length, limiter.metrics().available, limiter.metrics().queued]).to.eql([3, 0, 2])
    await clock.tick(1)
    expect(sent.length).to.equal(5)
  })

  it('rejects a call at once if the reset is beyond maxWaitMs', async () => {
    const { protect, observe } = setUp()
    await observe(createHeaders(10, 0, 31))
    expect((await protect(resolveOk)()).left).to.include({ _tag: 'RateLimited', retryAfterMs: 31_000 })
  })

  it('rejects the queued calls as soon as it learns that they cannot start in time', async () => {
    const { sent, startCalls, observe } = setUp()
    await observe(createHeaders(10, 1, 5))
    const calls = startCalls(3)
    sent[0].resolve(createResponse({ 'retry-after': '40' }, 429))
    await clock.tick()
    expect(calls.map(({ result }) => result.left?.retryAfterMs)).to.eql([undefined, 40_000, 40_000])
  })

  it('reads the headers of a thrown error, of a cause, and of the response of another client', async () => {
    const headers = createHeaders(10, 4, 5)
    const error = Object.assign(new Error('Not found'), { status: 404, headers })
    for (const source of [
      () => Promise.reject(error),
      () => Promise.reject(new Error('Wrapped', { cause: error })),
      async () => ({ status: 200, headers, data: {} }),
      async () => ({ data: {}, response: createResponse(headers) }),
    ]) {
      const { limiter, protect } = setUp()
      await protect(source)()
      expect(limiter.metrics().available).to.equal(4)
    }
  })

  it('ignores a response from an HTTP cache, and headers that throw', async () => {
    const { limiter, protect, observe } = setUp()
    await observe({ ...createHeaders(10, 0, 5), age: '3' })
    const headers = new Proxy({}, { ownKeys: () => expect.fail() })
    expect((await protect(async () => ({ headers }))())._tag).to.equal('Right')
    expect(limiter.metrics().available).to.equal(Infinity)
  })

  it('subtracts the requests in flight', async () => {
    const { limiter, sent, startCalls } = setUp()
    startCalls(4)
    sent[0].resolve(createResponse(createHeaders(10, 9, 60)))
    await clock.tick()
    expect(limiter.metrics().available).to.equal(6)
  })

  describe('with responses out of order', () => {
    const getAvailableAfter = async (responses) => {
      const { limiter, sent, startCalls } = setUp()
      startCalls(responses.length)
      for (const [index, remaining] of responses) {
        await clock.tick(10)
        sent[index].resolve(createResponse(createHeaders(100, remaining, 60)))
      }
      await clock.tick()
      return limiter.metrics().remaining.requests
    }

    it('ignores a higher count of an older request', async () =>
      expect(
        await getAvailableAfter([
          [1, 5],
          [0, 50],
        ]),
      ).to.equal(5))

    it('deducts only one request for a lower count of an older request', async () =>
      expect(
        await getAvailableAfter([
          [1, 99],
          [0, 0],
        ]),
      ).to.equal(98))

    it('keeps the lowest count of concurrent requests that the server has reordered', async () =>
      expect(
        await getAvailableAfter([
          [0, 7],
          [1, 9],
          [2, 8],
        ]),
      ).to.equal(7))
  })

  it('sends less than what remains if other clients use the quota', async () => {
    const countSentCalls = async (usagePerCall) => {
      const { sent, startCalls, observe } = setUp()
      for (let index = 10; index >= 0; index--) {
        await observe(createHeaders(100, 20 + usagePerCall * index, 600 + index))
        await clock.tick(1000)
      }
      startCalls(30)
      await clock.tick(20_000)
      return sent.length
    }
    expect([await countSentCalls(1), await countSentCalls(4)]).to.eql([20, 5])
  })

  it('sends a call as soon as a bucket has refilled by its cost', async () => {
    const { startCalls, sent, observe } = setUp()
    await observe(createHeaders(6000, 0, '1m0s', '-tokens'))
    startCalls(1, { cost: { tokens: 500 } })
    await clock.tick(4999)
    expect(sent.length).to.equal(0)
    await clock.tick(1)
    expect(sent.length).to.equal(1)
  })

  it('counts the refill from the attempt that got the response', async () => {
    const { limiter, protect } = setUp()
    const response = createResponse(createHeaders(60, 0, '1m0s', '-requests'))
    const source = async ({ attempt }) => (attempt === 1 ? rejectWithError() : response)
    await clock.runAllTimers(protect(R.withRetry({ backoff: 10_000 })(source))())
    expect(limiter.metrics().remaining).to.eql({ requests: 0 })
  })

  it('does not pause until a bucket is full after a throttled response', async () => {
    const { startCalls, sent, observe } = setUp()
    await observe(createHeaders(600, 0, '1m0s', '-requests'), 429)
    startCalls(1)
    await clock.tick(2000)
    expect(sent.length).to.equal(1)
  })

  for (const [retryAfter, expectedMs] of [
    [1, 200],
    [2, 2000],
  ])
    it(`pauses for ${expectedMs} ms after a Retry-After of ${retryAfter} s with a reset of 200 ms`, async () => {
      const { startCalls, sent, observe } = setUp()
      await observe({ ...createHeaders(600, 0, '200ms', '-requests'), 'retry-after': retryAfter }, 429)
      startCalls(1)
      await clock.tick(expectedMs - 1)
      expect(sent.length).to.equal(0)
      await clock.tick(1)
      expect(sent.length).to.equal(1)
    })

  it('learns the tokens of calls that have no estimate', async () => {
    const { startCalls, sent, observe } = setUp()
    for (const remaining of [4000, 3000, 2000]) {
      await observe(createHeaders(10_000, remaining, 60, '-tokens'))
      await clock.tick(1000)
    }
    startCalls(10)
    await clock.tick(10_000)
    expect(sent.length).to.equal(2)
  })

  it('rejects a cost above the reported limit for a minute after the report', async () => {
    const { protect, observe } = setUp()
    const call = () => protect(resolveOk)({ cost: { tokens: 7000 } })
    await observe(createHeaders(6000, 5000, '10s', '-tokens'))
    expect((await call()).left.message).to.include(
      'can never admit the call (tokens: 7000, reported limit: 6000)',
    )
    await clock.tick(60_000)
    expect((await call())._tag).to.equal('Right')
  })

  it('starts anew when the headers name another partition', async () => {
    const { limiter, observe } = setUp()
    await observe({ ...createHeaders(5000, 4000, 3000), 'x-ratelimit-resource': 'core' })
    await observe({ ...createHeaders(30, 29, 60), 'x-ratelimit-resource': 'search' })
    expect(limiter.metrics().available).to.equal(29)
  })

  for (const idleMs of [0, 1000, 86_400_000])
    it(`serves a burst ${idleMs} ms after a single throttled response`, async () => {
      const { protect, observe } = setUp()
      await observe({}, 429)
      await clock.tick(idleMs)
      const calls = createArray(200, () => trackResult(protect(() => delay(50))()))
      await clock.tick(4000)
      expect(new Set(getTags(calls))).to.eql(new Set(['Right']))
    })

  it('does not wait for a reset that moves with each request, as that of a sliding window does', async () => {
    const { startCalls, sent, observe } = setUp()
    for (const remaining of [2, 1, 0]) {
      await clock.tick(3000)
      await observe(createHeaders(600, remaining, 60))
    }
    startCalls(1)
    await clock.tick(5000)
    expect(sent.length).to.equal(1)
  })

  it('keeps a part of a learned window for a quiet tenant', async () => {
    let [used, endsAt] = [0, 0]
    const task = setUp({ maxWaitMs: 500 }).protect(async () => {
      if (performance.now() >= endsAt) [used, endsAt] = [0, performance.now() + 10_000]
      const reset = Math.ceil((endsAt - performance.now()) / 1000)
      return createResponse(createHeaders(100, Math.max(0, 100 - ++used), reset), used > 100 ? 429 : 200)
    })
    const quietCalls = []
    for (let index = 0; index < 2000; index++) {
      void task({ tenant: 'noisy' })
      if (index % 50 === 0) quietCalls.push(trackResult(task({ tenant: 'quiet' })))
      await clock.tick(20)
    }
    expect(new Set(quietCalls.slice(11).map(({ result }) => result.right?.status))).to.eql(new Set([200]))
  })

  it('forgets a quota that successful responses no longer report', async () => {
    const { limiter, observe } = setUp()
    await observe(createHeaders(10, 9, 600))
    for (const expected of [8, 7, Infinity]) {
      await observe({})
      expect(limiter.metrics().available).to.equal(expected)
    }
  })

  it('forgets what it has learned when adaptive is turned off', async () => {
    const { limiter, sent, startCalls, observe } = setUp({ limitForPeriod: 100, periodMs: 1000 })
    await observe(createHeaders(10, 0, 20))
    startCalls(2)
    limiter.update({ adaptive: false })
    await clock.tick()
    expect(sent.length).to.equal(2)
  })

  it('does not wait for ever for requests that never end', async () => {
    const { sent, startCalls, observe } = setUp()
    await observe(createHeaders(2, 2, 1))
    startCalls(3, { waitForReady: true })
    await clock.tick(61_000)
    expect(sent.length).to.equal(3)
  })

  for (const [name, headers] of Object.entries({
    'a reset in ten years': createHeaders(10, 0, 315_360_000),
    'a limit of 0': createHeaders(0, 0, 0),
    'no reset': { 'x-ratelimit-remaining': '0' },
    'a bucket that takes years': createHeaders(1, 0, '99999h0m0s', '-requests'),
    'a fraction': createHeaders(0.5, 0.5, 30),
    'huge numbers': createHeaders('9'.repeat(400), 0, '9'.repeat(400), '-tokens'),
  }))
    it(`recovers within three minutes from ${name}`, async () => {
      const { protect, observe } = setUp()
      await observe(headers)
      const calls = createArray(100, () =>
        trackResult(protect(async () => createResponse({}))({ waitForReady: true })),
      )
      await clock.tick(180_001)
      expect(new Set(getTags(calls))).to.eql(new Set(['Right']))
    })

  describe('against a simulated provider', () => {
    const createWindow = (limit, periodMs) => {
      let [used, endsAt] = [0, 0]
      return (time) => {
        if (time >= endsAt) [used, endsAt] = [0, time + periodMs]
        return { isAccepted: ++used <= limit, remaining: Math.max(0, limit - used), resetMs: endsAt - time }
      }
    }
    const createBucket = (limit, periodMs) => {
      let fullAt = 0
      return (time) => {
        const nextFullAt = Math.max(fullAt, time) + periodMs / limit
        const isAccepted = nextFullAt - time <= periodMs
        if (isAccepted) fullAt = nextFullAt
        return {
          isAccepted,
          remaining: Math.floor(limit * (1 - (fullAt - time) / periodMs)),
          resetMs: fullAt - time,
        }
      }
    }
    const RESET_FORMATS = {
      delta: (resetMs) => Math.ceil(resetMs / 1000),
      epoch: (resetMs) => Math.ceil((Date.now() + resetMs) / 1000),
    }

    /** Runs 4 loops in each replica for 100 s against 100 permits in 5 s. */
    const runLoad = async (createQuota, formatReset, replicaCount) => {
      await clock.tick(2e12)
      const [takePermit, random] = [createQuota(100, 5000), createSeededRandom(1)]
      const counts = { accepted: 0, throttled: 0 }
      const send = async () => {
        await delay(10 + 20 * random())
        const { isAccepted, remaining, resetMs } = takePermit(performance.now())
        const headers = {
          date: new Date().toUTCString(),
          ...(formatReset && createHeaders(100, remaining, formatReset(resetMs))),
        }
        counts[isAccepted ? 'accepted' : 'throttled']++
        await delay(10 + 20 * random())
        if (!isAccepted) throw Object.assign(new Error('Throttled'), { status: 429, headers })
        return { headers }
      }
      const signal = new AbortController()
      const runLoop = async (task) => {
        while (!signal.signal.aborted) await task({ waitForReady: true, signal: signal.signal })
      }
      for (const task of createArray(replicaCount, () => setUp().protect(send)))
        createArray(4, () => runLoop(task))
      await clock.tick(100_000)
      signal.abort()
      return counts
    }

    for (const [algorithm, createQuota] of Object.entries({ window: createWindow, bucket: createBucket }))
      for (const replicaCount of [1, 3]) {
        for (const [format, formatReset] of Object.entries(RESET_FORMATS))
          it(`uses a ${algorithm} with ${format} resets from ${replicaCount} replicas`, async () => {
            const { accepted, throttled } = await runLoad(createQuota, formatReset, replicaCount)
            expect(accepted).to.be.at.least(0.98 * 2000)
            expect(throttled).to.be.at.most(0.01 * accepted)
          })

        it(`finds the rate of a ${algorithm} without headers from ${replicaCount} replicas`, async () => {
          const { accepted, throttled } = await runLoad(createQuota, undefined, replicaCount)
          expect(accepted).to.be.at.least((algorithm === 'bucket' ? 0.98 : 0.85) * 2000)
          expect(throttled).to.be.at.most((algorithm === 'bucket' ? 0.03 : 0.07) * accepted)
        })
      }

    it('uses a window of 1 s that has the headers of a bucket and a rounded Retry-After', async () => {
      const takePermit = createWindow(20, 1000)
      const counts = { accepted: 0, throttled: 0 }
      const task = setUp({ maxWaitMs: 2000 }).protect(async () => {
        const { isAccepted, remaining, resetMs } = takePermit(performance.now())
        const headers = createHeaders(4000, 200 * remaining, `${Math.ceil(resetMs)}ms`, '-tokens')
        counts[isAccepted ? 'accepted' : 'throttled']++
        if (!isAccepted) return createResponse({ ...headers, 'retry-after': 1 }, 429)
        await delay(20)
        return createResponse(headers)
      })
      for (let index = 0; index < 1000; index++) {
        void task({ cost: { tokens: 200 } })
        await clock.tick(10)
      }
      expect(counts).to.eql({ accepted: 200, throttled: 0 })
    })

    it('keeps its throughput if 2% of the responses are throttled at random', async () => {
      const random = createSeededRandom(1)
      const task = setUp().protect(() =>
        delay(50)
          .then(() => ({ status: 200, headers: {} }))
          .then((value) => (random() < 0.02 ? Promise.reject({ ...value, status: 429 }) : value)),
      )
      const calls = []
      for (let index = 0; index < 4000; index++) {
        calls.push(trackResult(task()))
        await clock.tick(50)
      }
      await clock.runAllTimers()
      expect(getTags(calls)).not.to.include('RateLimited')
    })
  })
})

describe('an adaptive rate limiter over HTTP', () => {
  const serve = useServers()
  const serveQuota = () =>
    serve((_request, response) => response.writeHead(200, createHeaders(10, 4, 60)).end('1'))

  it('reads the headers of fetchJson, whose value has none', async () => {
    const { limiter, protect } = setUp()
    expect((await protect(fetchJson(await serveQuota(), t.number))()).right).to.equal(1)
    expect(limiter.metrics().available).to.equal(4)
  })

  it('reads the headers of a fetch that gets the signal of the call', async () => {
    const { limiter, protect } = setUp()
    const [url, sdkFetch] = [await serveQuota(), toFetch(R.withTimeLimiter(5000))]
    await protect(async ({ signal }) => (await sdkFetch(url, { signal })).json())()
    expect(limiter.metrics().available).to.equal(4)
  })

  it('takes the cost of a request from getCallOptions of toFetch', async () => {
    const { limiter, protect } = setUp({ limits: { tokens: { limitForPeriod: 100, periodMs: 60_000 } } })
    const protectedFetch = toFetch(protect, {
      getCallOptions: (_input, init) => ({ cost: { tokens: init.body.length } }),
    })
    await (await protectedFetch(await serveQuota(), { method: 'POST', body: 'prompt' })).text()
    expect(limiter.metrics().remaining).to.eql({ requests: 4, tokens: 94 })
  })
})
