import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  startCancellable,
  recordEvents,
  rejectWithError,
  neverSettle,
  resolveOk,
  getTag,
  getTags,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('policy', () => {
  const clock = useClock()

  it('defaults to a breaker, a 1 s time limit and an adaptive limiter', async () => {
    const policy = R.makePolicy({ name: 'stock', timeLimiter: undefined })
    expect(policy.parts).to.have.all.keys('circuitBreaker', 'timeLimiter', 'bulkhead')
    expect(policy.options).to.include({ name: 'stock', group: 'stock' })
    const calls = createArray(201, () => trackResult(R.withPolicy(policy)(neverSettle)()))
    expect(policy.parts.bulkhead).to.include({ kind: 'AdaptiveLimiter', name: 'stock' })
    await clock.tick(1000)
    expect(calls[200]).to.include({ tag: 'TimedOut', at: 1000 })
    expect(policy.parts.circuitBreaker.state).to.equal('open')
  })

  it('applies bulkhead options from makePolicy and from update', async () => {
    const bulkhead = { maxConcurrentCalls: 2, maxQueueSize: 1 }
    const updated = R.makePolicy()
    updated.update({ bulkhead })
    for (const policy of [R.makePolicy({ bulkhead }), updated]) {
      const calls = createArray(4, () => R.withPolicy(policy)(createDelayedSource(10))())
      expect(policy.parts.bulkhead.metrics()).to.include({ running: 2, queued: 1 })
      expect((await clock.runAllTimers(Promise.all(calls))).map(getTag)).to.eql([
        'Right',
        'Right',
        'Right',
        'BulkheadFull',
      ])
    }
  })

  it('applies breaker thresholds from makePolicy and from update', async () => {
    const circuitBreaker = { failureRateThreshold: 30 }
    const [configured, updated, plain] = [R.makePolicy({ circuitBreaker }), R.makePolicy(), R.makePolicy()]
    updated.update({ circuitBreaker })
    for (const policy of [configured, updated, plain])
      for (let call = 0; call < 30; call++)
        await R.withPolicy(policy)(call % 3 ? resolveOk : rejectWithError)()
    await clock.tick(4000)
    expect([configured, updated, plain].map(({ parts }) => parts.circuitBreaker.state)).to.eql([
      'open',
      'open',
      'closed',
    ])
  })

  it('adds a retry budget only to a retry that it creates', () => {
    const policy = R.makePolicy({ retry: {} })
    policy.update({ retry: { budget: undefined } })
    expect(policy.parts.retry.options.budget.options.ratio).to.equal(0.15)
    expect(R.makePolicy({ retry: R.makeRetry() }).parts.retry.options.budget).to.equal(undefined)
  })

  it('runs retry, breaker, rate limiter, time limiter, bulkhead, from the outside in', async () => {
    const policy = R.makePolicy({ retry: {}, rateLimiter: { limitForPeriod: 1, periodMs: 1 } })
    const events = []
    for (const [name, part] of Object.entries(policy.parts))
      part.subscribe((event) => events.push(`${name} ${event._tag}`))
    await R.withPolicy(policy)(resolveOk)()
    expect(events).to.eql([
      'rateLimiter Admitted',
      'bulkhead Admitted',
      'bulkhead Finished',
      'timeLimiter Succeeded',
      'circuitBreaker Succeeded',
      'retry Succeeded',
    ])
  })

  it('excludes the wait for a rate limiter permit from the time limit', async () => {
    const policy = R.makePolicy({ rateLimiter: { limitForPeriod: 1, periodMs: 5000, maxWaitMs: 5000 } })
    const results = await clock.runAllTimers(
      Promise.all(createArray(2, () => R.withPolicy(policy)(resolveOk)())),
    )
    expect([...results.map(getTag), performance.now()]).to.eql(['Right', 'Right', 5000])
  })

  it('runs a hedge inside the retry, with a time limit for each attempt', async () => {
    const policy = R.makePolicy({
      hedge: { maxAttempts: 2 },
      retry: { maxAttempts: 2, backoff: 0 },
      timeLimiter: { timeoutMs: 50 },
    })
    policy.update({ hedge: { delayMs: 10 } })
    const result = await clock.runAllTimers(R.withPolicy(policy)(neverSettle)())
    const { hedge, timeLimiter } = policy.parts
    expect([getTag(result), hedge.metrics().calls, timeLimiter.metrics().timedOut]).to.eql(['TimedOut', 2, 4])
  })

  it('acquires one permit for each call', async () => {
    const task = R.withPolicy(R.makePolicy({ rateLimiter: { limitForPeriod: 2, periodMs: 1000 } }))(resolveOk)
    expect((await Promise.all(createArray(3, task))).map(getTag)).to.eql(['Right', 'Right', 'RateLimited'])
  })

  it('accepts an instance or false as a part', async () => {
    for (const bulkhead of [
      R.makeBulkhead({ maxConcurrentCalls: 1 }),
      R.makeAdaptiveLimiter({ maxLimit: 1, maxQueueSize: 0 }),
    ]) {
      const [first, second] = createArray(2, () =>
        R.withPolicy(R.makePolicy({ bulkhead, timeLimiter: false, circuitBreaker: false })),
      )
      void first(neverSettle)()
      expect([getTag(await second(resolveOk)()), clock.countTimers()]).to.eql(['BulkheadFull', 0])
    }
  })

  it('uses the policy’s default for an undefined option of a part', () => {
    const { options } = R.makePolicy({ bulkhead: { maxConcurrentCalls: 5, maxQueueSize: undefined } }).parts
      .bulkhead
    expect(options).to.include({ maxConcurrentCalls: 5, maxQueueSize: 100 })
  })

  it('throws on invalid parts', () => {
    expect(() => R.makePolicy({ breaker: {} })).to.throw('but got "breaker"')
    expect(() => R.makePolicy({ retry: { maxAttempts: 0 } })).to.throw('Retry: maxAttempts')
    for (const retry of [3, true, null, R.makeBulkhead()]) {
      expect(() => R.makePolicy({ retry })).to.throw(
        'Policy: retry must be options, the result of makeRetry(), or false',
      )
    }
  })

  it('updates its parts atomically', () => {
    const policy = R.makePolicy({ bulkhead: { maxConcurrentCalls: 5 } })
    expect(() => policy.update({ bulkhead: { maxQueueSize: 1 }, timeLimiter: { timeoutMs: -1 } })).to.throw(
      'timeoutMs',
    )
    expect(() => policy.update({ bulkhead: { maxQueueSize: 1 }, retry: {} })).to.throw('retry is disabled')
    expect(() => policy.update({ bulkhead: false })).to.throw('options must be an object')
    expect(policy.parts.bulkhead.options.maxQueueSize).to.equal(100)
    policy.update({ bulkhead: { maxConcurrentCalls: 1, maxQueueSize: 1 } })
    policy.update({ bulkhead: { maxQueueSize: undefined } })
    expect(policy.parts.bulkhead.options).to.include({ maxConcurrentCalls: 1, maxQueueSize: 100 })
    policy.update({ group: 'shop', timeLimiter: { timeoutMs: 5 } })
    expect([policy.options.group, policy.parts.timeLimiter.options.timeoutMs]).to.eql(['shop', 5])
  })

  it('reports each outcome with its duration', async () => {
    const policy = R.makePolicy({
      timeLimiter: { timeoutMs: 50 },
      bulkhead: { maxConcurrentCalls: 4, maxQueueSize: 0 },
    })
    const events = recordEvents(policy)
    const guarded = R.withPolicy(policy)
    const cancelled = startCancellable(guarded(neverSettle))
    for (const source of [
      createDelayedSource(10),
      createDelayedSource(20, rejectWithError),
      neverSettle,
      resolveOk,
    ])
      void guarded(source)()
    expect(policy.metrics().running).to.equal(4)
    await clock.tick(30)
    cancelled.abort()
    await clock.tick(20)
    policy.parts.circuitBreaker.transitionTo('open')
    await guarded(sinon.mock().never())()
    expect(getTags(events)).to.eql([
      'Refused',
      'Succeeded',
      'Failed',
      'Cancelled',
      'TimedOut',
      'ShortCircuited',
    ])
    expect(events.map((event) => event.durationMs)).to.eql([0, 10, 20, 30, 50, 0])
    expect(policy.metrics()).to.eql({
      running: 0,
      succeeded: 1,
      failed: 1,
      timedOut: 1,
      refused: 1,
      shortCircuited: 1,
      cancelled: 1,
    })
  })
})
