import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createArray,
  createDelayedSource,
  delay,
  getTags,
  neverSettle,
  recordEvents,
  rejectWithError,
  resolveOk,
  runSequentially,
  trackResult,
  useClock,
} from '../../support/tools.ts'

const WAIT = { waitForReady: true }
const throttle = (headers) => Promise.reject(Object.assign(new Error('slow down'), { status: 429, headers }))
const failUntil = (time, fail = rejectWithError) =>
  sinon.spy(createDelayedSource(10, () => (performance.now() < time ? fail() : resolveOk())))

describe('waitForReady', () => {
  const clock = useClock()
  beforeEach(() => sinon.replace(Math, 'random', createSeededRandom(4)))
  const startCalls = (count, task, options = WAIT) => createArray(count, () => trackResult(task(options)))
  const getDistinctTags = (calls) => [...new Set(getTags(calls))]

  const openBreaker = () => {
    const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 2000 })
    breaker.transitionTo('open')
    return breaker
  }
  const occupy = (decorate) => (decorate(createDelayedSource(2000))(), decorate)
  /** Each decorator rejects calls for 2 s. */
  const BLOCKED_DECORATORS = {
    CircuitOpen: () => R.withCircuitBreaker(openBreaker()),
    RateLimited: () =>
      occupy(R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 1, periodMs: 2000, maxQueueSize: 0 }))),
    BulkheadFull: () => occupy(R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 1 }))),
    'BulkheadFull of an adaptive limiter': () =>
      occupy(R.withAdaptiveLimiter(R.makeAdaptiveLimiter({ maxLimit: 1, maxWaitMs: 0 }))),
  }
  for (const [name, createDecorator] of Object.entries(BLOCKED_DECORATORS)) {
    it(`waits in place of ${name}`, async () => {
      const task = createDecorator()(resolveOk)
      const [waiting, rejected] = [trackResult(task(WAIT)), trackResult(task())]
      await clock.tick(2100)
      expect([rejected.tag, rejected.at, waiting.tag]).to.eql([name.split(' ')[0], 0, 'Right'])
      expect(waiting.at).to.be.within(2000, 2050)
    })

    it(`is cancelled by its signal or timeoutMs while it waits in place of ${name}`, async () => {
      const source = sinon.spy(resolveOk)
      const task = createDecorator()(source)
      const controller = new AbortController()
      const calls = [{ signal: controller.signal }, { timeoutMs: 500 }].map((options) =>
        trackResult(task({ ...WAIT, ...options })),
      )
      await clock.tick(100)
      controller.abort()
      await clock.tick(3000)
      expect(calls.map(({ tag, at }) => [tag, at])).to.eql([
        ['Cancelled', 100],
        ['Cancelled', 500],
      ])
      expect([source.callCount, clock.countTimers()]).to.eql([0, 0])
    })

    it(`does not charge the wait in place of ${name} to a time limit`, async () => {
      const remainingTimes = []
      const source = ({ remainingMs }) => (remainingTimes.push(remainingMs()), neverSettle())
      const call = trackResult(R.withTimeLimiter(300)(createDecorator()(source))(WAIT))
      await clock.tick(3000)
      expect([call.tag, remainingTimes]).to.eql(['TimedOut', [300]])
      expect(call.at).to.be.within(2300, 2350)
    })
  }

  it('reaches a child call, which can disable it', async () => {
    const child = R.withCircuitBreaker(openBreaker())(resolveOk)
    const calls = [{}, { waitForReady: false }].map((options) =>
      trackResult(R.withTimeLimiter(100)(({ signal }) => child({ signal, ...options }))(WAIT)),
    )
    await clock.tick(2100)
    expect(getTags(calls)).to.eql(['Right', 'CircuitOpen'])
  })

  const SHARED_EXECUTIONS = {
    'a cache load': (task) => R.withCache(R.makeCache({ ttlMs: 1000 }), 'key')(task),
    'a batch': (task) => R.makeCollapser(() => R.map((value) => new Map([['key', value]]))(task)).get('key'),
  }
  for (const [name, share] of Object.entries(SHARED_EXECUTIONS))
    for (const modes of [
      [true, false, true],
      [false, true, true],
    ]) {
      it(`shares ${name} only among calls that wait, in the order ${modes.join()}`, async () => {
        const source = sinon.spy(resolveOk)
        const task = share(R.withCircuitBreaker(openBreaker())(createDelayedSource(1, source)))
        const calls = modes.map((waitForReady) => trackResult(task({ waitForReady })))
        await new Promise(setImmediate)
        await clock.tick(2200)
        expect(getTags(calls)).to.eql(modes.map((waitForReady) => (waitForReady ? 'Right' : 'CircuitOpen')))
        expect(source.callCount).to.equal(1)
      })
    }

  it('is not evicted from an adaptive limiter by a call of higher priority', async () => {
    const task = occupy(R.withAdaptiveLimiter(R.makeAdaptiveLimiter({ maxLimit: 1, maxQueueSize: 1 })))(
      resolveOk,
    )
    const waiting = trackResult(task({ ...WAIT, priority: 'low' }))
    void task({ priority: 'high' })
    await clock.tick(2100)
    expect(waiting.tag).to.equal('Right')
  })

  it('rejects the call after 100,000 waiters', async () => {
    const breaker = openBreaker()
    const task = R.withCircuitBreaker(breaker)(resolveOk)
    createArray(100_000, () => task(WAIT))
    expect([(await task(WAIT)).left._tag, breaker.metrics().queued]).to.eql(['CircuitOpen', 100_000])
  })

  it('resumes waiters at an increasing rate when the circuit closes', async () => {
    const breaker = R.makeCircuitBreaker()
    breaker.transitionTo('forced-open')
    const calls = startCalls(1000, R.withCircuitBreaker(breaker)(resolveOk))
    await clock.tick(10_000)
    breaker.reset()
    await clock.tick(2000)
    const countResumed = (withinMs) => calls.filter(({ at }) => at <= 10_000 + withinMs).length
    expect([0, 100, 400, 1300].map(countResumed)).to.eql([1, 7, 101, 1000])
  })

  describe('with a retry', () => {
    it('honours a server delay beyond maxDelayMs', async () => {
      const source = failUntil(100, () => throttle({ 'retry-after': '120' }))
      const call = trackResult(R.withRetry()(source)(WAIT))
      await clock.tick(130_000)
      expect([call.tag, call.at, source.callCount]).to.eql(['Right', 120_020, 2])
    })

    it('does not count throttled attempts', async () => {
      const source = failUntil(10_000, () => throttle({ 'retry-after': '1' }))
      const call = trackResult(R.withRetry()(source)(WAIT))
      await clock.tick(12_000)
      expect([call.tag, source.callCount]).to.eql(['Right', 11])
    })

    it('backs off exponentially when throttled with no delay', async () => {
      const source = failUntil(20_000, throttle)
      const call = trackResult(R.withRetry()(source)(WAIT))
      await clock.tick(60_000)
      expect(call.tag).to.equal('Right')
      expect(source.callCount).to.be.within(8, 10)
    })

    it('counts the failures of a single call', async () => {
      const source = failUntil(Infinity)
      const call = trackResult(R.withPolicy(R.makePolicy({ retry: {} }))(source)(WAIT))
      await clock.tick(500)
      expect([call.tag, source.callCount]).to.eql(['Failed', 3])
    })

    it('counts the failures of a call while other calls succeed', async () => {
      const protect = R.withPolicy(R.makePolicy({ retry: {} }))
      const source = failUntil(Infinity)
      const call = trackResult(protect(source)(WAIT))
      void runSequentially(100, protect(createDelayedSource(30)))
      await clock.tick(700)
      expect([call.tag, source.callCount]).to.eql(['Failed', 3])
    })

    for (const backoff of [undefined, 1])
      for (const callCount of [7, 200]) {
        it(`loses none of ${callCount} calls that start in an outage, with backoff ${backoff}`, async () => {
          const task = R.withPolicy(R.makePolicy({ retry: { backoff } }))(failUntil(20_000))
          await clock.runAllTimers(runSequentially(100, R.withPolicy(R.makePolicy())(resolveOk)))
          const calls = startCalls(callCount, task)
          await clock.tick(30_000)
          expect(getDistinctTags(calls)).to.eql(['Right'])
        })
      }

    it('backs off during an outage without a circuit breaker', async () => {
      const source = failUntil(60_000)
      const calls = startCalls(20, R.withPolicy(R.makePolicy({ retry: {}, circuitBreaker: false }))(source))
      await clock.tick(100_000)
      expect(getDistinctTags(calls)).to.eql(['Right'])
      expect(source.callCount).to.be.below(20 * 30)
    })

    it('ends every call of a batch with many invalid items', async () => {
      const protect = R.withPolicy(R.makePolicy({ retry: {} }))
      const items = createArray(1000, () => Math.random() < 0.1)
      const runItem = (isInvalid) =>
        R.recoverAll(() => 'failed')(
          protect(createDelayedSource(10, isInvalid ? rejectWithError : resolveOk)),
        )
      const { right } = await clock.runAllTimers(R.traverse(items, runItem, { concurrency: 50 })(WAIT))
      expect(right).to.eql(items.map((isInvalid) => (isInvalid ? 'failed' : 'ok')))
    })

    it('does not count the probes of a standalone breaker', async () => {
      const breaker = R.makeCircuitBreaker({
        minimumNumberOfCalls: 2,
        permittedNumberOfCallsInHalfOpenState: 1,
      })
      const call = trackResult(pipe(failUntil(60_000), R.withCircuitBreaker(breaker), R.withRetry())(WAIT))
      await clock.tick(70_000)
      expect(call.tag).to.equal('Right')
    })

    it('waits for the retry budget', async () => {
      const budget = R.makeRetryBudget({ burst: 1, minPerSecond: 1, ratio: 0 })
      const calls = startCalls(3, R.withRetry({ budget, backoff: 0 })(failUntil(11)))
      await clock.tick(3000)
      expect(calls.map(({ tag, at }) => [tag, Math.round(at / 1000)])).to.eql([
        ['Right', 0],
        ['Right', 1],
        ['Right', 2],
      ])
      expect(budget.metrics()).to.include({ granted: 3, refused: 0 })
    })

    it('is cancelled while it waits for the retry budget', async () => {
      const retry = R.makeRetry({ budget: R.makeRetryBudget({ burst: 1, minPerSecond: 0 }), backoff: 0 })
      const call = trackResult(R.withRetry(retry)(failUntil(Infinity))({ ...WAIT, timeoutMs: 5000 }))
      await clock.tick(6000)
      expect([call.tag, call.at, clock.countTimers()]).to.eql(['Cancelled', 5000, 0])
    })

    it('starts a non-idempotent operation once, after the circuit admits it', async () => {
      const source = sinon.spy(() => throttle({ 'retry-after': '1' }))
      const policy = R.makePolicy({ retry: {}, circuitBreaker: openBreaker() })
      const call = trackResult(R.withPolicy(policy)(R.unrepeatable(source))(WAIT))
      await clock.tick(10_000)
      expect([call.tag, source.callCount]).to.eql(['Failed', 1])
    })

    it('is implied by maxAttempts: Infinity', async () => {
      const policy = R.makePolicy({ retry: { maxAttempts: Infinity } })
      const task = R.withPolicy(policy)(failUntil(20_000))
      const results = clock.runAllTimers(runSequentially(5, task))
      expect(getTags(await results)).to.eql(createArray(5, () => 'Right'))
    })

    it('leaves a time limiter outside maxAttempts: Infinity in force', async () => {
      const task = pipe(
        resolveOk,
        R.withCircuitBreaker(openBreaker()),
        R.withRetry({ maxAttempts: Infinity }),
        R.withTimeLimiter(500),
      )
      const call = trackResult(task())
      await clock.tick(600)
      expect([call.tag, call.at]).to.eql(['TimedOut', 500])
    })
  })
})

describe('a policy with budget: false', () => {
  const clock = useClock()
  it('retries every call', async () => {
    const task = R.withPolicy(R.makePolicy({ retry: { budget: false }, circuitBreaker: false }))(
      failUntil(20),
    )
    const results = await clock.runAllTimers(Promise.all(createArray(100, () => task())))
    expect(getTags(results)).to.eql(createArray(100, () => 'Right'))
  })
})

describe('a default policy in an outage', () => {
  const clock = useClock()
  const createSource = (latencyMs, outageMs) => async () => {
    await delay(latencyMs)
    if (performance.now() > 5000 && performance.now() < 5000 + outageMs) throw new Error('down')
  }

  for (const [loopCount, latencyMs, outageMs, options] of [
    [1, 10, 1000, {}],
    [1, 10, 400, {}],
    [1, 10, 6000, { retry: {} }],
    [1, 200, 10_000, {}],
    [20, 50, 1000, {}],
    [100, 200, 3000, { retry: {} }],
  ]) {
    it(`fails at most twice as many items of ${loopCount} loops as a ${outageMs} ms outage at ${latencyMs} ms each`, async () => {
      const task = R.withPolicy(R.makePolicy(options))(createSource(latencyMs, outageMs))
      let failedCount = 0
      createArray(loopCount, async () => {
        while (performance.now() < 7000 + outageMs && failedCount < 1e5)
          if ((await task()).left) failedCount++
      })
      await clock.tick(9000 + outageMs)
      expect(failedCount).to.be.within(1, (2 * loopCount * outageMs) / latencyMs)
    })
  }

  it('fails at most twice as many items of fast loops as an outage with slow failures', async () => {
    const isDown = () => performance.now() > 500 && performance.now() < 5500
    const task = R.withPolicy(R.makePolicy())(() => (isDown() ? delay(200).then(rejectWithError) : delay(10)))
    let failedCount = 0
    createArray(50, async () => {
      while (performance.now() < 7000 && failedCount < 1e5) if ((await task()).left) failedCount++
    })
    await clock.tick(8000)
    expect(failedCount).to.be.within(1, (2 * 50 * 5000) / 200)
  })

  for (const [name, getGapMs] of Object.entries({
    regular: () => 10,
    random: (random) => Math.round(-10 * Math.log(1 - random())),
    sparse: (random) => Math.round(-300 * Math.log(1 - random())),
    bursty: (_random, index) => (index % 50 === 0 ? 1000 : 0),
  })) {
    it(`rejects ${name} independent callers at once`, async () => {
      const random = createSeededRandom(6)
      const policy = R.makePolicy()
      const events = recordEvents(policy)
      const task = R.withPolicy(policy)(createSource(20, 60_000))
      for (let index = 1; performance.now() < 30_000; index++) {
        void task()
        const gapMs = getGapMs(random, index)
        if (gapMs) await clock.tick(gapMs)
      }
      await clock.tick(2000)
      expect(policy.metrics().shortCircuited).to.be.above(20)
      expect(events.filter(({ durationMs }) => durationMs > 20).length).to.be.at.most(events.length / 100)
    })
  }

  it('rejects a loop at once while the circuit is forced open', async () => {
    const policy = R.makePolicy()
    policy.parts.circuitBreaker.transitionTo('forced-open')
    await runSequentially(100, R.withPolicy(policy)(resolveOk))
    expect(policy.metrics().shortCircuited).to.equal(100)
  })
})

describe('a paused consumer', () => {
  const clock = useClock()

  for (const isSubscribedFirst of [true, false]) {
    it(`gets the change to half-open on time if it subscribed ${isSubscribedFirst ? 'before' : 'after'} the opening`, async () => {
      const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 100 })
      const times = []
      const steps = [
        () => breaker.subscribe(({ to }) => to === 'half-open' && times.push(performance.now())),
        () => breaker.transitionTo('open'),
      ]
      for (const step of isSubscribedFirst ? steps : steps.toReversed()) step()
      await clock.tick(1000)
      expect(times).to.eql([101])
    })
  }

  const BLOCKED_POLICIES = {
    'an open circuit': () => {
      const policy = R.makePolicy({ circuitBreaker: { waitDurationInOpenStateMs: 500 } })
      policy.parts.circuitBreaker.transitionTo('open')
      return policy
    },
    'a spent rate limit': () => R.makePolicy({ rateLimiter: { limitForPeriod: 1, periodMs: 500 } }),
    'a full bulkhead': () => R.makePolicy({ bulkhead: { maxConcurrentCalls: 1 } }),
    'a full adaptive limiter': () => R.makePolicy({ bulkhead: R.makeAdaptiveLimiter({ maxLimit: 1 }) }),
  }
  for (const [name, createPolicy] of Object.entries(BLOCKED_POLICIES)) {
    it(`resumes from waitUntilReady after ${name}`, async () => {
      const policy = createPolicy()
      void R.withPolicy(policy)(createDelayedSource(500))()
      const readyAt = policy.waitUntilReady().then(() => performance.now())
      expect(await clock.runAllTimers(readyAt)).to.be.within(500, 525)
      expect((await R.withPolicy(policy)(resolveOk)()).right).to.equal('ok')
    })
  }

  it('is not delayed by waitUntilReady of an idle policy', () =>
    R.makePolicy()
      .waitUntilReady()
      .then(() => expect(performance.now()).to.equal(0)))

  it('gets the reason of its signal from waitUntilReady', async () => {
    const controller = new AbortController()
    const reason = BLOCKED_POLICIES['an open circuit']()
      .waitUntilReady(controller)
      .catch((error) => error)
    controller.abort('stopping')
    expect([await reason, clock.countTimers()]).to.eql(['stopping', 0])
  })
})

describe('a child call that outlives a call with waitForReady', () => {
  const clock = useClock()
  const blockedTask = R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk)

  for (const [name, end] of Object.entries({ failure: rejectWithError, success: resolveOk }))
    it(`waits for at most the timeoutMs of that call after its ${name}`, async () => {
      let childResult
      const parent = R.fromPromise((context) => {
        childResult = blockedTask(context)
        return delay(30).then(end)
      })
      void parent({ ...WAIT, timeoutMs: 100 })
      const { left: error } = await clock.runAllTimers(childResult)
      expect([error._tag, error.reason.name, performance.now()]).to.eql(['Cancelled', 'TimeoutError', 130])
    })

  it('leaves no timer if it ends sooner', async () => {
    const parent = R.fromPromise(async (context) => void R.fromPromise(createDelayedSource(10))(context))
    await parent({ ...WAIT, timeoutMs: 100 })
    await clock.tick(10)
    expect(clock.countTimers()).to.equal(0)
  })
})
