import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { createArray, getTag, resolveOk, useClock } from '../../support/tools.ts'

const createError = (status, headers) => Object.assign(new Error('Refused'), { status, headers })

describe('a rate limiter whose call gets a Retry-After', () => {
  const clock = useClock()

  const getRetryAfterMs = async (source, options = {}) => {
    const protect = R.withRateLimiter(
      R.makeRateLimiter({ limitForPeriod: 100, periodMs: 1000, maxWaitMs: 0, ...options }),
    )
    await protect(source)()
    return (await protect(resolveOk)()).left?.retryAfterMs
  }
  const throwStatus = (status, retryAfter) => () =>
    Promise.reject(createError(status, { 'retry-after': retryAfter }))

  for (const options of [{}, { adaptive: true }]) {
    it(`pauses all callers, with ${JSON.stringify(options)}`, async () => {
      const response = new Response(null, { status: 429, headers: { 'retry-after': '7' } })
      expect(await getRetryAfterMs(throwStatus(429, '60'), options)).to.equal(60_000)
      expect(await getRetryAfterMs(async () => response, options)).to.equal(7000)
    })

    it(`pauses for at most an hour, and for a minute if it exceeds a day, with ${JSON.stringify(options)}`, async () => {
      expect(await getRetryAfterMs(throwStatus(429, '7200'), options)).to.equal(3_600_000)
      expect(await getRetryAfterMs(throwStatus(429, '9'.repeat(400)), options)).to.equal(60_000)
    })
  }

  it('does not pause for a 503, which may come from one replica of many', async () => {
    expect(await getRetryAfterMs(throwStatus(503, '60'))).to.equal(undefined)
  })

  it('does not pause for the rejection of another rate limiter', async () => {
    const inner = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1000 })
    inner.pause(5000)
    expect(await getRetryAfterMs(R.withRateLimiter(inner)(resolveOk))).to.equal(undefined)
  })

  it('does not pause while a balancer inside it has another endpoint', async () => {
    const balance = (endpoints) => R.balance(R.makeBalancer({ endpoints }), () => throwStatus(429, '5'))
    expect(await getRetryAfterMs(balance(['a', 'b']))).to.equal(undefined)
    expect(await getRetryAfterMs(balance(['a']))).to.equal(5000)
  })

  it('lets a retry and the waiting calls start when the pause ends', async () => {
    const policy = R.makePolicy({ retry: {}, rateLimiter: { limitForPeriod: 100, periodMs: 1000 } })
    const starts = []
    const task = R.withPolicy(policy)(() =>
      starts.push(performance.now()) === 1 ? throwStatus(429, '2')() : resolveOk(),
    )
    const first = task()
    await clock.tick(10)
    const results = await clock.runAllTimers(
      Promise.all([first, ...createArray(2, () => task({ waitForReady: true }))]),
    )
    expect([results.map(getTag), starts]).to.eql([createArray(3, () => 'Right'), [0, 2000, 2000, 2000]])
  })
})
