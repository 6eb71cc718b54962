import { expect } from 'chai'
import { flow, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  startCancellable,
  rejectWithError,
  neverSettle,
  runSequentially,
  createDeferredSource,
  resolveOk,
  right,
  getTag,
  useClock,
  trackResult,
} from '../../support/tools.ts'

const userDecorator = (source) => (context) => R.withRetry({ maxAttempts: 1 })(source)(context)

const arrangements = {
  inside: (decorate, withTimeout) => flow(withTimeout, decorate),
  outside: (decorate, withTimeout) => flow(decorate, withTimeout),
  'inside, across a user’s decorator,': (decorate, withTimeout) => flow(withTimeout, userDecorator, decorate),
  'outside, across a user’s decorator,': (decorate, withTimeout) =>
    flow(decorate, userDecorator, withTimeout),
  'outside, across a forwarded signal,': (decorate, withTimeout) =>
    flow(
      decorate,
      (task) =>
        ({ signal }) =>
          task({ signal }),
      withTimeout,
    ),
  'outside, across a spread context,': (decorate, withTimeout) =>
    flow(decorate, (task) => (context) => task({ ...context }), withTimeout),
  'outside, across an fp-ts combinator,': (decorate, withTimeout) =>
    flow(decorate, R.through(TE.map(String)), withTimeout),
  'inside, across a cache,': (decorate, withTimeout) =>
    flow(withTimeout, R.withCache(R.makeCache({ ttlMs: 1 }), 1), decorate),
  'outside, across a cache,': (decorate, withTimeout) =>
    flow(decorate, R.withCache(R.makeCache({ ttlMs: 1 }), 1), withTimeout),
}

describe('composition', () => {
  const clock = useClock()

  for (const [position, arrange] of Object.entries(arrangements)) {
    it(`a timeout ${position} a breaker counts as a failure`, async () => {
      const breaker = R.makeCircuitBreaker({ minimumNumberOfCalls: 1 })
      const task = arrange(R.withCircuitBreaker(breaker), R.withTimeLimiter(10))(neverSettle)
      expect(getTag(await clock.runAllTimers(task()))).to.equal('TimedOut')
      expect(breaker.state).to.equal('open')
    })

    it(`a cancellation with a time limiter ${position} a breaker is not counted as a failure`, async () => {
      const breaker = R.makeCircuitBreaker({ minimumNumberOfCalls: 1 })
      const limiter = R.makeTimeLimiter()
      const call = startCancellable(
        arrange(R.withCircuitBreaker(breaker), R.withTimeLimiter(limiter))(neverSettle),
      )
      await clock.tick(5)
      call.abort()
      await clock.tick()
      expect([call.tag, breaker.metrics().bufferedCalls, clock.countTimers()]).to.eql(['Cancelled', 0, 0])
      expect(limiter.metrics()).to.eql({ succeeded: 0, failed: 0, timedOut: 0 })
    })

    it(`a timeout ${position} a bulkhead leaves the permit held until the work settles`, async () => {
      const bulkhead = R.makeBulkhead()
      const call = trackResult(
        arrange(R.withBulkhead(bulkhead), R.withTimeLimiter(10))(createDelayedSource(50))(),
      )
      await clock.tick(49)
      expect([call.tag, bulkhead.metrics().running]).to.eql(['TimedOut', 1])
      await clock.tick(1)
      expect(bulkhead.metrics().running).to.equal(0)
    })
  }

  it('a bulkhead holds its permit until every timed-out attempt has settled', async () => {
    const bulkhead = R.makeBulkhead()
    const source = createDeferredSource()
    await clock.runAllTimers(pipe(source, R.withTimeLimiter(10), R.withRetry(), R.withBulkhead(bulkhead))())
    const running = []
    for (const index of [2, 0, 1]) {
      source.calls[index].resolve()
      await clock.tick()
      running.push(bulkhead.metrics().running)
    }
    expect(running).to.eql([1, 1, 0])
  })

  it('a bulkhead holds the permit of a cancelled caller while its shared load continues', async () => {
    const bulkhead = R.makeBulkhead()
    const task = pipe(
      createDelayedSource(50),
      R.withCache(R.makeCache({ ttlMs: 1 }), 1),
      R.withBulkhead(bulkhead),
    )
    const firstCall = startCancellable(task)
    void task()
    firstCall.abort()
    expect(bulkhead.metrics()).to.include({ running: 2, orphaned: 1 })
    await clock.tick(50)
    expect(bulkhead.metrics().running).to.equal(0)
  })

  it('a timeout removes a call from a queue', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 0, maxQueueSize: 1 })
    const limiter = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1000, maxWaitMs: 5000 })
    await R.withRateLimiter(limiter)(resolveOk)()
    for (const decorate of [R.withBulkhead(bulkhead), R.withRateLimiter(limiter)]) {
      const call = trackResult(pipe(resolveOk, decorate, R.withTimeLimiter(10))())
      await clock.tick(10)
      expect([call.tag, bulkhead.metrics().queued, limiter.metrics().queued, clock.countTimers()]).to.eql([
        'TimedOut',
        0,
        0,
        0,
      ])
    }
  })

  it('a breaker records each attempt inside a retry, but each call outside it', async () => {
    const [inner, outer] = [R.makeCircuitBreaker(), R.makeCircuitBreaker()]
    await clock.runAllTimers(
      pipe(rejectWithError, R.withCircuitBreaker(inner), R.withRetry(), R.withCircuitBreaker(outer))(),
    )
    expect([inner.metrics().failed, outer.metrics().failed]).to.eql([3, 1])
  })

  it('a retry waits for an open circuit only if retryOn accepts CircuitOpen', async () => {
    const breaker = R.makeCircuitBreaker({ minimumNumberOfCalls: 1 })
    const source = sinon.spy(rejectWithError)
    expect(
      getTag(await clock.runAllTimers(pipe(source, R.withCircuitBreaker(breaker), R.withRetry())())),
    ).to.equal('CircuitOpen')
    expect(source.callCount).to.equal(1)
    const retryEveryError = R.withRetry({ maxAttempts: 2, retryOn: () => true })
    expect(
      await clock.runAllTimers(pipe(resolveOk, R.withCircuitBreaker(breaker), retryEveryError)()),
    ).to.eql(right('ok'))
  })

  it('a timeout excludes the queue time of an outer bulkhead', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 1, maxWaitMs: 500 })
    const breaker = R.makeCircuitBreaker()
    const task = pipe(
      async ({ remainingMs }) => createDelayedSource(30, async () => remainingMs())(),
      R.withTimeLimiter(50),
      R.withBulkhead(bulkhead),
      R.withCircuitBreaker(breaker),
    )
    expect(await clock.runAllTimers(Promise.all([task(), task()]))).to.eql([right(20), right(20)])
  })

  it('a recursion through 30 000 decorators is stack safe', async () => {
    const retry = R.withRetry()
    const createNestedTask = (n) =>
      n === 0
        ? R.fromPromise(resolveOk)
        : pipe(
            resolveOk,
            R.flatMap(() => createNestedTask(n - 1)),
            retry,
          )
    expect(await createNestedTask(30_000)()).to.eql(right('ok'))
  })

  it('errors are unchanged by a JSON round trip', async () => {
    const breaker = R.makeCircuitBreaker()
    breaker.transitionTo('forced-open')
    const limited = R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1e6 }))(resolveOk)
    await runSequentially(1, limited)
    for (const task of [
      limited,
      R.withCircuitBreaker(breaker)(resolveOk),
      R.withTimeLimiter(1)(neverSettle),
      R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk),
    ]) {
      const { left: error } = await clock.runAllTimers(task())
      expect(JSON.parse(JSON.stringify(error)))
        .to.eql(error)
        .and.to.include.keys('_tag', 'message', 'name')
    }
  })
})
