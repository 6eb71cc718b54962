import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { makeRedisStore } from '../../../lib/integrations/redis/index.ts'
import { describeWith, REDIS } from '../../support/programs.ts'
import { startRedis } from '../../support/redis.ts'
import {
  createArray,
  createDeferredSource,
  getTag,
  resolveOk,
  runSequentially,
  startCancellable,
  trackResult,
  waitUntil,
} from '../../support/tools.ts'

const TOKEN_LIMITS = { tokens: { limitForPeriod: 1000, periodMs: 60_000 } }

describeWith(REDIS, 'a quota in a Redis store', (program) => {
  let server
  let stores
  before(async () => {
    server = await startRedis(program)
  })
  after(() => server.stop())
  const createStore = () => makeRedisStore(server.admin, { timeoutMs: 5000, syncIntervalMs: 60_000 })
  const syncAll = async () => {
    for (const store of [...stores, ...stores]) await store.sync()
  }
  beforeEach(async () => {
    await server.admin.flushall()
    stores = createArray(2, createStore)
    await syncAll()
  })
  afterEach(() => Promise.all(stores.map((store) => store.close())))

  const createReplica = (store, options) => {
    const limiter = R.makeRateLimiter({ name: 'llm', store, ...options })
    const protect = R.withRateLimiter(limiter)
    return { limiter, protect, call: (tokens, source = resolveOk) => protect(source)({ cost: { tokens } }) }
  }
  const createReplicas = (options) => stores.map((store) => createReplica(store, options))
  const createFixedReplicas = (options) =>
    createReplicas({ limitForPeriod: 10, periodMs: 60_000, limits: TOKEN_LIMITS, ...options })
  const reportTokens = (tokens) => async (context) => context.reportCost({ tokens })
  const countAdmitted = async (count, task) =>
    (await runSequentially(count, task)).filter((result) => result._tag === 'Right').length

  it('reserves every dimension across replicas, or none', async () => {
    const [first, second] = createFixedReplicas()
    expect(getTag(await first.call(600))).to.equal('Right')
    expect(await countAdmitted(20, () => second.call(600))).to.equal(0)
    await syncAll()
    expect(await countAdmitted(20, () => first.call(10))).to.equal(9)
  })

  it('admits no more than the limit from concurrent calls', async () => {
    const replicas = createFixedReplicas({ limitForPeriod: 1000 })
    const results = await Promise.all(createArray(100, (index) => replicas[index % 2].call(70)))
    expect(results.filter((result) => result._tag === 'Right')).to.have.length(14)
  })

  it('shares refunds and charges', async () => {
    const [first, second] = createFixedReplicas({ limitForPeriod: 1000 })
    await first.call(900, reportTokens(100))
    await first.call(100, reportTokens(300))
    await first.call(0, reportTokens(200))
    await syncAll()
    expect(await countAdmitted(10, () => second.call(100))).to.equal(4)
  })

  it('refunds up to the estimate when a later report lowers a charge', async () => {
    const [first, second] = createFixedReplicas({ limitForPeriod: 1000 })
    const source = createDeferredSource()
    void first.call(100, source)
    await waitUntil(() => source.calls.length === 1)
    source.calls[0].context.reportCost({ tokens: 300 })
    await syncAll()
    source.calls[0].context.reportCost({ tokens: 200 })
    await syncAll()
    expect(await countAdmitted(10, () => second.call(100))).to.equal(8)
  })

  it('refunds a call that was never sent', async () => {
    const [first, second] = createReplicas({ limitForPeriod: 3, periodMs: 60_000 })
    const rejected = R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk)
    expect((await runSequentially(5, first.protect(rejected))).map(getTag)).to.eql(
      createArray(5, () => 'BulkheadFull'),
    )
    await syncAll()
    expect(await countAdmitted(5, second.protect(resolveOk))).to.equal(3)
  })

  it("admits a waiting call after another replica's refund", async () => {
    const [first, second] = createFixedReplicas({ maxWaitMs: 70_000 })
    const source = createDeferredSource()
    void first.call(900, source)
    await waitUntil(() => source.calls.length === 1)
    const waitingCall = trackResult(second.call(900))
    await waitUntil(() => second.limiter.metrics().queued === 1)
    source.calls[0].context.reportCost({ tokens: 50 })
    await waitUntil(() => waitingCall.tag !== 'pending')
    expect([waitingCall.tag, second.limiter.metrics().queued]).to.eql(['Right', 0])
  })

  it('rejects a call at once if the wait exceeds maxWaitMs and none of its calls is running', async () => {
    const [first, second] = createFixedReplicas({ maxWaitMs: 50_000 })
    await first.call(900)
    expect((await Promise.all([second.call(500), second.call(10)])).map(getTag)).to.eql([
      'RateLimited',
      'Right',
    ])
  })

  it('holds no permit for a call that is cancelled while it waits', async () => {
    const [first, second] = createFixedReplicas({ maxWaitMs: Infinity })
    await first.call(1000)
    const call = startCancellable((options) => second.protect(resolveOk)({ ...options, cost: { tokens: 5 } }))
    await waitUntil(() => second.limiter.metrics().remaining.tokens === 0)
    call.abort()
    await syncAll()
    second.limiter.update({ maxWaitMs: 0 })
    expect([call.tag, await countAdmitted(12, () => second.call(0))]).to.eql(['Cancelled', 9])
  })

  it('shares the window of requests with a limiter that has no other options', async () => {
    const plain = createReplica(stores[0], { limitForPeriod: 10, periodMs: 60_000 })
    const [, metered] = createFixedReplicas()
    await runSequentially(4, plain.protect(resolveOk))
    expect(await countAdmitted(10, () => metered.call(1))).to.equal(6)
    expect((await server.admin.keys('*rate*}')).toSorted()).to.eql([
      'resilience:v1:{rate.tokens:llm}',
      'resilience:v1:{rate:llm}',
    ])
  })

  it('queues the tenants of one replica fairly', async () => {
    const [{ protect }] = createReplicas({ limitForPeriod: 2, periodMs: 40, maxWaitMs: Infinity })
    const starts = []
    const tenants = [...createArray(20, () => 'noisy'), 'quiet', 'quiet']
    await Promise.all(tenants.map((tenant) => protect(async () => starts.push(tenant))({ tenant })))
    expect(starts.lastIndexOf('quiet')).to.be.below(8)
  })

  it('pauses every replica for a Retry-After', async () => {
    const [first, second] = createFixedReplicas()
    await first.call(1, async () => new Response(null, { status: 429, headers: { 'retry-after': '60' } }))
    await syncAll()
    expect((await second.call(1)).left.retryAfterMs).to.be.within(50_000, 61_000)
  })

  describe('that is learned', () => {
    const SPENT = { 'x-ratelimit-limit': '10', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '600' }
    const respond = (headers, status) => async () => new Response(null, { status, headers })

    it('holds a replica that has made no call, and one that starts later', async () => {
      const [first, second] = createReplicas({ adaptive: true })
      await first.call(1, respond(SPENT, 200))
      await syncAll()
      expect((await second.call(1)).left.retryAfterMs).to.be.within(590_000, 600_000)
      stores.push(createStore())
      const result = await createReplica(stores[2], { adaptive: true }).call(1)
      expect(result.left.retryAfterMs).to.be.within(590_000, 600_000)
    })

    it('shares the rate that a replica has measured', async () => {
      const [first, second] = createReplicas({ adaptive: true })
      await first.call(1, respond({}, 429))
      await first.call(1)
      await syncAll()
      await second.call(1)
      second.limiter.update({ maxWaitMs: 0 })
      expect(getTag(await second.call(1))).to.equal('RateLimited')
    })

    it('ignores stored limits that do not decode', async () => {
      await server.admin.set('resilience:v1:{quota:llm}', '{"reports":[{"id":1}]}')
      expect(getTag(await createReplica(stores[0], { adaptive: true }).call(1))).to.equal('Right')
    })

    it('continues alone without Redis', async () => {
      const [{ call }] = createReplicas({ adaptive: true, limits: TOKEN_LIMITS })
      await stores[0].close()
      expect(getTag(await call(400, respond(SPENT, 200)))).to.equal('Right')
      expect(getTag(await call(1))).to.equal('RateLimited')
    })
  })
})
