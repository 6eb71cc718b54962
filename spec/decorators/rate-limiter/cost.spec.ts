import { expect } from 'chai'
import * as fc from 'fast-check'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createArray,
  createDeferredSource,
  delay,
  getTag,
  getTags,
  neverSettle,
  rejectWithError,
  resolveOk,
  startCancellable,
  trackResult,
  useClock,
} from '../../support/tools.ts'

const TOKEN_LIMITS = { tokens: { limitForPeriod: 1000, periodMs: 1000 } }

describe('the cost of a call', () => {
  const clock = useClock()

  const setUp = (options) => {
    const limiter = R.makeRateLimiter({
      name: 'llm',
      limitForPeriod: 10,
      periodMs: 1000,
      limits: TOKEN_LIMITS,
      ...options,
    })
    const protect = R.withRateLimiter(limiter)
    const call = (tokens, source = resolveOk) => trackResult(protect(source)({ cost: { tokens } }))
    return { limiter, protect, call, getRemaining: () => limiter.metrics().remaining }
  }
  const reportCosts =
    (...costs) =>
    async ({ reportCost }) =>
      costs.forEach((cost) => reportCost(cost))

  it('is reserved in every dimension, or in none', async () => {
    const { call, getRemaining } = setUp()
    const calls = [call(600), call(600), call(399.5)]
    await clock.tick()
    expect(getTags(calls)).to.eql(['Right', 'RateLimited', 'Right'])
    expect(calls[1].result.left).to.include({
      message: 'Rate limiter "llm" rejected the call (tokens: 600, requests: 1)',
      retryAfterMs: 1000,
    })
    expect(getRemaining()).to.eql({ requests: 8, tokens: 0 })
  })

  it('needs no limit on requests beside limits', async () => {
    const { limiter, call } = setUp({ limitForPeriod: undefined, periodMs: undefined })
    call(10)
    expect(limiter.metrics()).to.deep.include({ available: Infinity, remaining: { tokens: 990 } })
  })

  it('counts cost.requests, unless the decorator has permits', async () => {
    const limiter = R.makeRateLimiter({ limitForPeriod: 10, periodMs: 1000 })
    await R.withRateLimiter(limiter)(resolveOk)({ cost: { requests: 4, tokens: 99 } })
    await R.withRateLimiter(limiter, { permits: 2 })(resolveOk)({ cost: { requests: 4 } })
    expect(limiter.metrics()).to.eql({ available: 4, queued: 0, admitted: 2, refused: 0 })
  })

  it('reaches a child call and an item of traverse', async () => {
    const { protect, getRemaining } = setUp()
    await R.fromPromise((context) => protect(resolveOk)(context))({ cost: { tokens: 100 } })
    await R.traverse([1, 2], () => protect(resolveOk))({ cost: { tokens: 10 } })
    expect(getRemaining().tokens).to.equal(880)
  })

  it('is not affected by a later change of the object', async () => {
    const { protect } = setUp({ maxWaitMs: Infinity })
    const cost = { tokens: 1000 }
    const calls = createArray(2, () => trackResult(protect(resolveOk)({ cost })))
    cost.tokens = 5000
    await clock.tick(1000)
    expect(getTags(calls)).to.eql(['Right', 'Right'])
  })

  it('does not let small calls starve a large one', async () => {
    const { call } = setUp({ limitForPeriod: 1000, maxWaitMs: Infinity })
    call(100)
    const largeCall = call(1000)
    for (let index = 0; index < 200; index++) {
      call(10)
      await clock.tick(10)
    }
    expect(largeCall).to.include({ tag: 'Right', at: 1000 })
  })

  it('is rejected at once if the wait is known to exceed maxWaitMs or the deadline', async () => {
    const { call, protect } = setUp({ maxWaitMs: 1500 })
    call(1000)
    await clock.tick()
    const calls = [
      trackResult(protect(resolveOk)({ cost: { tokens: 1 }, timeoutMs: 900 })),
      call(1000),
      call(1000),
    ]
    await clock.tick(1000)
    expect(calls.map(({ tag, at }) => `${tag} ${at}`)).to.eql([
      'RateLimited 0',
      'Right 1000',
      'RateLimited 0',
    ])
  })

  describe('that can never fit', () => {
    it('gets a permanent error, also with waitForReady and any retryOn', async () => {
      const { protect, limiter } = setUp()
      const task = R.withRetry({ retryOn: () => true })(protect(resolveOk))
      expect((await task({ cost: { tokens: 1001 }, waitForReady: true })).left).to.include({
        message: 'Rate limiter "llm" can never admit the call (tokens: 1001, limitForPeriod: 1000)',
        retryAfterMs: Infinity,
      })
      expect(limiter.metrics().refused).to.equal(1)
    })

    it('leaves the queue when its limit is lowered', async () => {
      const { call, limiter } = setUp({ maxWaitMs: Infinity })
      const calls = [call(400), call(700), call(100)]
      limiter.update({ limits: { tokens: { limitForPeriod: 500, periodMs: 1000 } } })
      await clock.tick()
      expect(getTags(calls)).to.eql(['Right', 'RateLimited', 'Right'])
      expect(limiter.metrics().remaining.tokens).to.equal(0)
    })

    it('fails over to an endpoint with a higher limit, and leaves the first one in use', async () => {
      const protectors = { small: setUp().protect, large: setUp({ limits: {} }).protect }
      const balancer = R.makeBalancer({ endpoints: ['small'], fallbacks: ['large'] })
      const task = R.withRetry()(R.balance(balancer, (name) => protectors[name](async () => name)))
      expect((await clock.runAllTimers(task({ cost: { tokens: 5000 } }))).right).to.equal('large')
      expect((await task({ cost: { tokens: 5 } })).right).to.equal('small')
    })

    it('ends a waiting call that fits no endpoint', async () => {
      const protectors = [setUp().protect, setUp().protect]
      const task = R.withRetry()(
        R.balance(R.makeBalancer({ endpoints: [0, 1] }), (index) => protectors[index](resolveOk)),
      )
      const result = await clock.runAllTimers(task({ cost: { tokens: 5000 }, waitForReady: true }))
      expect(result.left.retryAfterMs).to.equal(Infinity)
    })
  })

  describe('that is invalid', () => {
    it('fails the call with the cause, and takes no permit', async () => {
      const { protect, getRemaining } = setUp()
      const getMessage = async (cost) => (await protect(resolveOk)({ cost })).left.message
      for (const tokens of [NaN, -1, Infinity, '5', null])
        expect(await getMessage({ tokens })).to.include('cost.tokens must be a finite number from 0')
      for (const requests of [0, 1.5])
        expect(await getMessage({ requests })).to.include('cost.requests must be a whole')
      expect(await getMessage(new Map([['tokens', 5]]))).to.include('cost must be an object, such as')
      expect(getRemaining()).to.eql({ requests: 10, tokens: 1000 })
    })

    it('is logged if it is reported, and leaves the estimate', async () => {
      const logError = sinon.stub(console, 'error')
      const { call, getRemaining } = setUp()
      const pending = call(600, reportCosts({ tokens: NaN }, { tokens: undefined }))
      await clock.tick()
      expect([pending.tag, getRemaining().tokens, logError.callCount]).to.eql(['Right', 400, 1])
    })

    it('is refused in limits', () => {
      const limit = { limitForPeriod: 1, periodMs: 1 }
      for (const limits of [
        { requests: limit },
        { 'a:b': limit },
        { tokens: 5 },
        { tokens: { limitForPeriod: 1 } },
        [limit],
      ])
        expect(() => R.makeRateLimiter({ limits })).to.throw('limits must be an object that maps')
      expect(() => R.makeRateLimiter({ adaptive: true, periodMs: 5 })).to.throw('limitForPeriod must be')
    })
  })

  describe('that is reported', () => {
    it('refunds or charges the difference, with the last report in force', async () => {
      const { call, getRemaining } = setUp()
      call(600, reportCosts({ tokens: 900 }, { tokens: 100 }))
      call(undefined, reportCosts({ tokens: 50 }, { tokens: 30, requests: 3 }))
      expect(getRemaining()).to.eql({ requests: 6, tokens: 870 })
    })

    it('settles the permits of a limiter without limits', async () => {
      const limiter = R.makeRateLimiter({ limitForPeriod: 10, periodMs: 1000 })
      await R.withRateLimiter(limiter, { permits: 8 })(reportCosts({ requests: 3, tokens: 5 }))()
      expect(limiter.metrics().available).to.equal(7)
    })

    it('admits a waiting call, which was not rejected for a wait that the refund shortens', async () => {
      const { call } = setUp({ maxWaitMs: 500 })
      const calls = [
        call(900, (context) => delay(200).then(() => context.reportCost({ tokens: 100 }))),
        call(900),
      ]
      await clock.tick(200)
      expect(calls[1]).to.include({ tag: 'Right', at: 200 })
    })

    it('is the sum over the attempts inside the limiter, and applies to stacked limiters', async () => {
      const [outer, inner] = [setUp(), setUp()]
      const source = (context) => (context.reportCost({ tokens: 100 }), rejectWithError())
      outer.call(500, R.withRetry({ backoff: 0 })(inner.protect(source)))
      await clock.tick(10)
      expect([outer.getRemaining(), inner.getRemaining()]).to.eql([
        { requests: 9, tokens: 700 },
        { requests: 7, tokens: 700 },
      ])
    })

    it('applies to the attempt that reports it, also after a timeout', async () => {
      const { protect, getRemaining } = setUp()
      const source = createDeferredSource()
      void R.withRetry({ maxAttempts: 2, backoff: 0 })(protect(R.withTimeLimiter(100)(source)))({
        cost: { tokens: 400 },
      })
      await clock.tick(150)
      source.calls[0].context.reportCost({ tokens: 10 })
      expect(getRemaining().tokens).to.equal(590)
    })

    it('applies at the end of a stream', async () => {
      const { protect, getRemaining } = setUp()
      const stream = R.fromStream(async function* (context) {
        yield* ['a', 'b']
        context.reportCost({ tokens: 2 })
      })
      const { right: items } = await protect(stream)({ cost: { tokens: 800 } })
      expect(getRemaining().tokens).to.equal(200)
      await Array.fromAsync(items)
      expect(getRemaining().tokens).to.equal(998)
    })

    it('refunds nothing after the permits have expired, and charges the excess from then on', async () => {
      const { call, getRemaining } = setUp()
      const source = createDeferredSource()
      createArray(2, () => call(500, source))
      await clock.tick(1000)
      call(700)
      source.calls[0].context.reportCost({ tokens: 0 })
      source.calls[1].context.reportCost({ tokens: 600 })
      expect(getRemaining().tokens).to.equal(200)
    })
  })

  describe('that is never sent', () => {
    for (const limits of [undefined, TOKEN_LIMITS]) {
      const suffix = limits ? 'with limits' : 'without limits'
      const countUsedPermits = async (inner) => {
        const { limiter, protect } = setUp({ limits })
        const call = startCancellable((options) =>
          protect(inner)({ ...options, ...(limits && { cost: { tokens: 100 } }) }),
        )
        await clock.tick(50)
        call.abort()
        await clock.tick()
        const { available, remaining } = limiter.metrics()
        if (limits) expect(remaining.tokens).to.equal(100 * available)
        return 10 - available
      }
      const withFullBulkhead = (maxQueueSize) =>
        R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0, maxQueueSize }))

      it(`is refunded after a rejection, a timeout or a cancellation in a queue, ${suffix}`, async () => {
        expect(await countUsedPermits(withFullBulkhead(0)(resolveOk))).to.equal(0)
        expect(await countUsedPermits(withFullBulkhead(1)(resolveOk))).to.equal(0)
        expect(await countUsedPermits(R.withTimeLimiter(10)(withFullBulkhead(1)(resolveOk)))).to.equal(0)
      })

      it(`is not confused with one that may have been sent, ${suffix}`, async () => {
        const collapser = R.makeCollapser(() => neverSettle)
        expect(await countUsedPermits(neverSettle)).to.equal(1)
        expect(await countUsedPermits(R.flatMap(() => withFullBulkhead(0)(resolveOk))(resolveOk))).to.equal(1)
        expect(await countUsedPermits(collapser.get(1))).to.equal(1)
        expect(await countUsedPermits(R.of(1))).to.equal(1)
      })
    }
  })

  it('keeps every limit and leaves no state, under random costs, tenants, refunds and timeouts', async () => {
    const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined })
    const randomCall = fc.record({
      gapMs: fc.nat(150),
      tokens: fc.nat(1100),
      usedRatio: optional(fc.nat(10).map((tenths) => tenths / 10)),
      durationMs: fc.nat(1200),
      options: fc.record({
        tenant: optional(fc.nat(3)),
        priority: optional(fc.constantFrom('high', 'low')),
        timeoutMs: optional(fc.nat(3000)),
        waitForReady: fc.boolean(),
      }),
    })
    const queue = fc.record({
      maxWaitMs: fc.constantFrom(0, 300, Infinity),
      maxQueueSize: fc.constantFrom(0, 3, 100),
      adaptive: fc.boolean(),
    })
    const property = fc.asyncProperty(
      queue,
      fc.array(randomCall, { maxLength: 40, size: 'max' }),
      async (options, calls) => {
        const { limiter, protect } = setUp({ ...options, limitForPeriod: 5 })
        const starts = []
        const results = []
        for (const { gapMs, tokens, usedRatio, durationMs, options: callOptions } of calls) {
          const source = async ({ reportCost }) => {
            const start = { at: performance.now(), tokens }
            const recent = [...starts.filter(({ at }) => at > start.at - 1000), start]
            starts.push(start)
            if (recent.length > 5 || recent.reduce((sum, each) => sum + each.tokens, 0) > 1000)
              throw new Error('Over')
            await delay(durationMs)
            if (usedRatio !== undefined)
              reportCost({ tokens: (start.tokens = Math.ceil(usedRatio * tokens)) })
          }
          await clock.tick(gapMs)
          results.push(trackResult(protect(source)({ ...callOptions, cost: { tokens } })))
        }
        await clock.runAllTimers()
        await clock.tick(1000)
        expect(getTags(results).filter((tag) => !['Right', 'RateLimited', 'Cancelled'].includes(tag))).to.eql(
          [],
        )
        expect([limiter.isAtRest(), limiter.metrics().queued]).to.eql([true, 0])
        expect(getTag(await protect(resolveOk)({ cost: { requests: 5, tokens: 1000 } }))).to.equal('Right')
      },
    )
    await fc.assert(property, {
      seed: Number(process.env.SEED ?? 1),
      numRuns: Number(process.env.RUNS ?? 60),
    })
  }).timeout(0)
})
