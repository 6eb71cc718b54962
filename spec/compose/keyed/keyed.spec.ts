import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  neverSettle,
  resolveOk,
  getTag,
  throwError,
  useClock,
} from '../../support/tools.ts'

describe('keyed', () => {
  const clock = useClock()
  const createLimiters = (options) =>
    R.keyed((name) => R.makeRateLimiter({ name, limitForPeriod: 1, periodMs: 1000 }), options)
  const callLimiter = async (limiter) => getTag(await R.withRateLimiter(limiter)(resolveOk)())

  it('keeps one instance for each key', async () => {
    const { get } = createLimiters()
    expect(get('a')).to.equal(get('a'))
    expect([await callLimiter(get('a')), await callLimiter(get('b')), await callLimiter(get('a'))]).to.eql([
      'Right',
      'Right',
      'RateLimited',
    ])
  })

  it('evicts the least recently used key and idle keys without a timer', async () => {
    const table = createLimiters({ maxKeys: 2, idleMs: 100 })
    const [a, b] = [table.get('a'), table.get('b')]
    for (const key of ['a', 'c']) table.get(key)
    expect([table.get('a') === a, table.get('b') === b, table.size, clock.countTimers()]).to.eql([
      true,
      false,
      2,
      0,
    ])
    await clock.tick(100)
    table.get('d')
    expect(table.size).to.equal(1)
  })

  const NON_EVICTABLE_STATES = {
    'an acquired permit': [
      () => R.makeRateLimiter({ limitForPeriod: 1, periodMs: 500 }),
      (limiter) => R.withRateLimiter(limiter)(resolveOk)(),
    ],
    'a pause': [() => R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1 }), (limiter) => limiter.pause(500)],
    'an acquired permit in a policy': [
      () => R.makePolicy({ rateLimiter: R.makeRateLimiter({ limitForPeriod: 1, periodMs: 500 }) }),
      (policy) => R.withPolicy(policy)(resolveOk)(),
    ],
    'a call in a breaker': [
      () => R.makeCircuitBreaker(),
      (breaker) => R.withCircuitBreaker(breaker)(createDelayedSource(500))(),
    ],
    'a call in a bulkhead': [
      () => R.makeBulkhead(),
      (bulkhead) => R.withBulkhead(bulkhead)(createDelayedSource(500))(),
    ],
    'a load': [() => R.makeCache({ ttlMs: 1 }), (cache) => R.withCache(cache, 1)(createDelayedSource(500))()],
    'an orphan in a policy': [
      () => R.makePolicy({ timeLimiter: { timeoutMs: 1 } }),
      (policy) => R.withPolicy(policy)(createDelayedSource(500))(),
    ],
  }

  for (const [name, [make, occupy]] of Object.entries(NON_EVICTABLE_STATES)) {
    it(`does not evict a key while it has ${name}`, async () => {
      const table = R.keyed(make, { maxKeys: 2, idleMs: 10 })
      const instance = table.get('busy')
      occupy(instance)
      const isRetainedAfter = async (waitMs) => {
        await clock.tick(waitMs)
        for (let key = 0; key < 100; key++) table.get(key)
        return table.get('busy') === instance
      }
      expect([await isRetainedAfter(499), await isRetainedAfter(1), table.size]).to.eql([true, false, 2])
    })
  }

  it('evicts a circuit only once it is half-open and idle', async () => {
    const table = R.keyed(() => R.makeCircuitBreaker({ waitDurationInOpenStateMs: 500 }), {
      maxKeys: 2,
      idleMs: 100,
    })
    table.get('down').transitionTo('open')
    const states = []
    for (const waitMs of [450, 99, 100]) {
      await clock.tick(waitMs)
      for (let key = 0; key < 100; key++) table.get(key)
      states.push(table.get('down').state)
    }
    expect(states).to.eql(['open', 'half-open', 'closed'])
  })

  it('evicts a policy whose only busy part is shared', () => {
    const bulkhead = R.makeBulkhead()
    void R.withBulkhead(bulkhead)(neverSettle)()
    const table = R.keyed(() => R.makePolicy({ bulkhead }), { maxKeys: 2 })
    const first = table.get(0)
    for (const key of [1, 2]) table.get(key)
    expect(table.get(0)).not.to.equal(first)
  })

  it('forwards the methods of an evicted instance to its replacement', async () => {
    const caches = R.keyed(() => R.makeCache({ ttlMs: 1000 }), { maxKeys: 1 })
    const proxy = caches.get('a')
    const get = async (value) => (await R.withCache(proxy, 1)(async () => value)()).right
    await get('evicted')
    caches.get('b')
    expect([await get('old'), await get('unused'), proxy.invalidate(1), await get('new')]).to.eql([
      'old',
      'old',
      undefined,
      'new',
    ])
  })

  it('rejects the calls of a new key until an instance is evictable', async () => {
    const table = createLimiters({ maxKeys: 1 })
    await callLimiter(table.get('a'))
    const task = R.withRateLimiter(table.get('b'))(resolveOk)
    expect((await task()).left).to.include({
      _tag: 'RateLimited',
      message: 'keyed: cannot add instance "b": maxKeys (1) is reached and no instance is evictable',
    })
    await clock.tick(1000)
    expect([getTag(await task()), await callLimiter(table.get('b'))]).to.eql(['Right', 'RateLimited'])
  })

  it('rejects with Failed if the kind has no rejection error', async () => {
    const policies = R.keyed(() => R.makePolicy(), { maxKeys: 1 })
    void R.withPolicy(policies.get('a'))(neverSettle)()
    expect((await R.withPolicy(policies.get('b'))(resolveOk)()).left).to.include({
      _tag: 'Failed',
      transient: false,
    })
  })

  it('applies the current limit to the proxy of an evicted instance', async () => {
    const table = createLimiters({ maxKeys: 1 })
    const proxy = table.get('a')
    table.get('b')
    expect([await callLimiter(table.get('a')), await callLimiter(proxy)]).to.eql(['Right', 'RateLimited'])
  })

  it('allows one instance under many keys', async () => {
    const shared = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1000 })
    const table = R.keyed(() => shared, { maxKeys: 1 })
    for (const key of [1, 2, 1, 3, 1]) table.get(key)
    expect([await callLimiter(shared), await callLimiter(shared)]).to.eql(['Right', 'RateLimited'])
  })

  it('does not affect direct use of an evicted instance', async () => {
    const free = R.makeRateLimiter({ limitForPeriod: 100, periodMs: 1000 })
    const make = (key) => (key === 'anon' ? free : R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1000 }))
    const table = R.keyed(make, { maxKeys: 1 })
    const proxy = table.get('anon')
    await callLimiter(table.get('paid'))
    expect([await callLimiter(proxy), await callLimiter(free)]).to.eql(['RateLimited', 'Right'])
  })

  it('grants no retry to a key beyond maxKeys', async () => {
    const budgets = R.keyed(() => R.makeRetryBudget({ burst: 1, minPerSecond: 0 }), { maxKeys: 1 })
    const countAttempts = async (key) => {
      let attempts = 0
      const rejectAttempt = () => Promise.reject(attempts++)
      await clock.runAllTimers(R.withRetry({ backoff: 0, budget: budgets.get(key) })(rejectAttempt)())
      return attempts
    }
    expect([await countAttempts('a'), await countAttempts('a'), await countAttempts('b')]).to.eql([2, 1, 1])
  })

  it('counts a call through a proxy as a use of its key', async () => {
    const table = R.keyed(() => R.makeCircuitBreaker({ minimumNumberOfCalls: 20 }), { maxKeys: 3 })
    const task = R.withCircuitBreaker(table.get('held'))(throwError)
    for (let key = 0; key < 20; key++) {
      await task()
      table.get(key)
    }
    expect(getTag(await task())).to.equal('CircuitOpen')
  })

  it('rejects a collapser’s task only while no instance is evictable', async () => {
    const table = R.keyed(() => R.makeCollapser(() => createDelayedSource(10, () => new Map([[1, 1]]))), {
      maxKeys: 1,
    })
    const busy = table.get('a').get(1)()
    const task = table.get('b').get(1)
    const refused = getTag(await task())
    await clock.runAllTimers(busy)
    expect([refused, getTag(await clock.runAllTimers(task()))]).to.eql(['BulkheadFull', 'Right'])
  })

  it('returns proxies that a registry identifies with their instances', () => {
    const registry = R.makeRegistry()
    const circuitBreaker = R.keyed((name) => registry.circuitBreaker(name)).get('a')
    registry.remove(registry.register(R.makePolicy({ name: 'a', circuitBreaker })))
    expect(registry.instances()).to.have.length(1)
    registry.remove(circuitBreaker)
    expect(registry.instances()).to.eql([])
  })

  it('throws on invalid arguments', () => {
    expect(() => R.keyed(R.makeRetry())).to.throw('keyed: make must be a function')
    expect(() => createLimiters({ maxKeys: 0 })).to.throw('keyed: maxKeys must be')
    expect(() => createLimiters().get(undefined)).to.throw('keyed: key must be')
    expect(() => R.keyed(() => ({})).get(1)).to.throw('the result of make must be an instance')
    expect(() => R.keyed(throwError).get(1)).to.throw(testError)
  })
})
