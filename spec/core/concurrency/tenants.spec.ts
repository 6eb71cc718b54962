import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import { createArray, delay, getTag, getTags, resolveOk, trackResult, useClock } from '../../support/tools.ts'

/** Each admits one call in 10 ms. */
const LIMITERS = {
  'rate limiter': (options) =>
    R.withRateLimiter(
      R.makeRateLimiter({ limitForPeriod: 1, periodMs: 10, maxWaitMs: Infinity, ...options }),
    ),
  bulkhead: (options) =>
    R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 1, maxQueueSize: 100, ...options })),
  'adaptive limiter': (options) =>
    R.withAdaptiveLimiter(R.makeAdaptiveLimiter({ maxLimit: 1, maxWaitMs: Infinity, ...options })),
}

describe('fair queuing', () => {
  const clock = useClock()

  for (const [kind, createDecorator] of Object.entries(LIMITERS))
    describe(`in a ${kind}`, () => {
      /** Each letter of `tenants` is a call, and `_` is one without a tenant. */
      const setUp = (options) => {
        const protect = createDecorator(options)
        const starts = []
        const startCalls = (tenants, callOptions) =>
          tenants.split('').map((tenant) =>
            trackResult(
              protect(() => (starts.push(tenant), delay(10)))({
                tenant: tenant === '_' ? undefined : tenant,
                ...callOptions,
              }),
            ),
          )
        return { startCalls, getOrder: async () => (await clock.runAllTimers(), starts.join('')) }
      }

      it('alternates between tenants, and lends an unused share', async () => {
        const { startCalls, getOrder } = setUp()
        startCalls('aaaaaabbc')
        expect(await getOrder()).to.equal('aabcabaaa')
      })

      it('keeps the calls that were queued before the first tenant', async () => {
        const { startCalls, getOrder } = setUp()
        startCalls('___a_a')
        expect((await getOrder()).split('').toSorted().join('')).to.equal('____aa')
      })

      it('gives each tenant a share by its weight', async () => {
        const { startCalls, getOrder } = setUp({ tenantWeights: { a: 3 } })
        startCalls('b'.repeat(20) + 'a'.repeat(20))
        expect((await getOrder()).slice(1, 17).replaceAll('b', '').length).to.equal(12)
      })

      it('serves a higher priority first, whatever its tenant has used', async () => {
        const { startCalls, getOrder } = setUp()
        startCalls('abb')
        startCalls('c', { priority: 'low' })
        startCalls('aa', { priority: 'high' })
        expect(await getOrder()).to.equal('aaabbc')
      })

      it('rejects from the heaviest tenant when the queue is full', async () => {
        const { startCalls, getOrder } = setUp({ maxQueueSize: 3 })
        const calls = startCalls('aaaabac')
        await getOrder()
        expect(calls.map(({ tag }) => Number(tag === 'Right')).join('')).to.equal('1100101')
      })

      it('admits a call beside a full queue of calls with waitForReady, and evicts none', async () => {
        const { startCalls, getOrder } = setUp({ maxQueueSize: 2 })
        startCalls('aaaaa', { waitForReady: true })
        startCalls('b')
        expect(await getOrder()).to.equal('aabaaa')
      })

      it('treats a tenant with the name of a prototype member as any other', async () => {
        const protect = createDecorator({ tenantWeights: {} })
        const calls = ['__proto__', 'constructor', 1, '1'].map((tenant) =>
          trackResult(protect(resolveOk)({ tenant })),
        )
        await clock.runAllTimers()
        expect(getTags(calls)).to.eql(createArray(4, () => 'Right'))
      })

      it('refuses invalid weights', () => {
        for (const tenantWeights of [{ a: 0 }, { a: '2' }, { a: NaN }, [1], new Map(), 2])
          expect(() => createDecorator({ tenantWeights })).to.throw(
            'tenantWeights must be an object that maps',
          )
      })
    })

  it('shares a rate limit by the dimension of which a call uses most', async () => {
    const limits = { tokens: { limitForPeriod: 1000, periodMs: 100 } }
    const protect = R.withRateLimiter(
      R.makeRateLimiter({ limitForPeriod: 100, periodMs: 100, limits, maxWaitMs: Infinity }),
    )
    const usage = { large: 0, small: 0 }
    for (const [tenant, tokens] of [
      ['large', 500],
      ['small', 50],
    ])
      createArray(400, () => protect(async () => (usage[tenant] += tokens))({ tenant, cost: { tokens } }))
    await clock.tick(2000)
    expect(usage.large - 1000).to.be.closeTo(usage.small, 500)
  })

  it('charges a tenant for the cost that it reports above its estimate', async () => {
    const limits = { tokens: { limitForPeriod: 1000, periodMs: 100 } }
    const protect = R.withRateLimiter(
      R.makeRateLimiter({ limitForPeriod: 2, periodMs: 100, limits, maxWaitMs: Infinity }),
    )
    const counts = { understated: 0, exact: 0 }
    for (const [tenant, tokens] of [
      ['understated', 2000],
      ['exact', 1],
    ])
      createArray(100, () =>
        protect(async ({ reportCost }) => (counts[tenant]++, reportCost({ tokens })))({
          tenant,
          cost: { tokens: 1 },
        }),
      )
    await clock.tick(4000)
    expect(counts.exact).to.be.above(3 * counts.understated)
  })

  it('gives a tenant no credit for the refund of a call that did not queue', async () => {
    const limits = { tokens: { limitForPeriod: 1000, periodMs: 60_000 } }
    const protect = R.withRateLimiter(R.makeRateLimiter({ limits, maxWaitMs: 2000 }))
    const starts = []
    for (const tenant of [...createArray(15, () => 'noisy'), 'quiet']) {
      const source = ({ reportCost }) => (
        starts.push(tenant),
        delay(5).then(() => reportCost({ tokens: 20 }))
      )
      void protect(source)({ tenant, cost: { tokens: 502 } })
    }
    await clock.tick(100)
    expect(starts.indexOf('quiet')).to.equal(2)
  })

  describe('in a rate limiter whose calls cannot wait a period', () => {
    /** Offers `loads`, as multiples of 100 calls a second, for 20 s. Returns the calls of the last 15 s. */
    const runLoad = async (loads, options) => {
      const limiter = R.makeRateLimiter({ limitForPeriod: 100, periodMs: 1000, ...options })
      const task = R.withRateLimiter(limiter)(resolveOk)
      const random = createSeededRandom(1)
      const counts = loads.map(() => ({ offered: 0, served: 0 }))
      for (let ms = 0; ms < 20_000; ms++) {
        for (const [tenant, load] of loads.entries()) {
          if (random() >= load / 10) continue
          const count = ms < 5000 ? { offered: 0, served: 0 } : counts[tenant]
          count.offered++
          void task({ tenant }).then((result) => (count.served += Number(getTag(result) === 'Right')))
        }
        if (options?.maxWaitMs) await clock.tick(1)
        else clock.tickSync(1)
      }
      await clock.runAllTimers()
      return counts
    }
    const sumServed = (counts) => counts.reduce((sum, { served }) => sum + served, 0)

    for (const [maxWaitMs, minServed, minUtilization] of [
      [0, 0.95, 0.9],
      [100, 0.99, 0.95],
    ])
      it(`serves quiet tenants beside a noisy one, with maxWaitMs ${maxWaitMs}`, async () => {
        const counts = await runLoad([6, 0.1, 0.1, 0.1], { maxWaitMs })
        for (const { offered, served } of counts.slice(1)) expect(served / offered).to.be.at.least(minServed)
        expect(sumServed(counts)).to.be.at.least(minUtilization * 1500)
      })

    it('gives a sole tenant the whole limit', async () =>
      expect(sumServed(await runLoad([6]))).to.be.at.least(1480))

    it('rejects nothing while the demand is below the limit', async () => {
      for (const { offered, served } of await runLoad([0.55, 0.05])) expect(served).to.equal(offered)
    })

    it('divides the limit between noisy tenants by weight, not by load', async () => {
      const [first, second] = await runLoad([8, 2], { tenantWeights: { 1: 2 } })
      expect(second.served / first.served).to.be.closeTo(2, 0.3)
    })

    it('reserves permits for the large calls of a quiet tenant', async () => {
      const limits = { tokens: { limitForPeriod: 10_000, periodMs: 1000 } }
      const task = R.withRateLimiter(R.makeRateLimiter({ limits }))(resolveOk)
      const tags = []
      for (let index = 1; index <= 2000; index++) {
        void task({ tenant: 'noisy', cost: { tokens: 300 } })
        if (index % 200 === 0) tags.push(getTag(await task({ tenant: 'quiet', cost: { tokens: 2000 } })))
        clock.tickSync(10)
      }
      expect(tags.slice(1)).to.eql(createArray(9, () => 'Right'))
    })

    it('serves a call that cannot wait beside the queued batch of another tenant', async () => {
      const task = R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 100, periodMs: 1000 }))(resolveOk)
      createArray(2000, () => task({ tenant: 'batch', waitForReady: true }))
      const tags = []
      for (let index = 0; index < 100; index++) {
        tags.push(getTag(await task({ tenant: 'interactive' })))
        await clock.tick(100)
      }
      expect(new Set(tags.slice(11))).to.eql(new Set(['Right']))
    })
  })
})
