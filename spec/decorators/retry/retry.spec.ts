import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  testError,
  startCancellable,
  recordEvents,
  rejectWithError,
  createLeftSource,
  neverSettle,
  left,
  resolveOk,
  right,
  getTag,
  throwError,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('retry', () => {
  const clock = useClock()

  it('counts a call as failed if retryOnResult throws', async () => {
    const retry = R.makeRetry({ retryOnResult: throwError, maxAttempts: 1 })
    expect((await R.withRetry(retry)(resolveOk)()).left.cause).to.equal(testError)
    expect(retry.metrics()).to.include({ failedWithoutRetry: 1 })
  })

  it('does not call retryOnResult for an error', async () => {
    const retry = R.makeRetry({ retryOnResult: throwError, maxAttempts: 1 })
    expect(await R.withRetry(retry)(createLeftSource('mine'))()).to.eql(left('mine'))
    expect(retry.metrics()).to.include({ failedWithoutRetry: 1 })
  })

  it('retries a Response of 500 only if retryOnResult returns true', async () => {
    const countAttempts = async (options) => {
      const source = sinon.spy(async () => new Response(null, { status: 500 }))
      await clock.runAllTimers(R.withRetry(options)(source)())
      return source.callCount
    }
    expect([await countAttempts({}), await countAttempts({ retryOnResult: () => true })]).to.eql([1, 3])
  })

  it('waits 1 ms beyond the retryAfterMs of CircuitOpen, even if the backoff equals it', async () => {
    const retry = R.makeRetry({ backoff: 50, retryOn: () => true, maxAttempts: 2 })
    const events = recordEvents(retry)
    await clock.runAllTimers(
      R.withRetry(retry)(createLeftSource({ _tag: 'CircuitOpen', retryAfterMs: 50 }))(),
    )
    expect(events[0].delayMs).to.equal(51)
  })

  const recordAttemptTimes = async (options, source) => {
    const startedAt = performance.now()
    const times = []
    const timedSource = (context) => {
      times.push(performance.now() - startedAt)
      return source(context)
    }
    await clock.runAllTimers(R.withRetry(options)(timedSource)())
    return times
  }

  it('defaults to 3 attempts with a jittered delay that doubles from 100 ms', async () => {
    sinon.stub(Math, 'random').returns(0.75)
    expect(await recordAttemptTimes(undefined, rejectWithError)).to.eql([0, 125, 375])
  })

  it('returns the first success, or the last error after maxAttempts', async () => {
    const source = async ({ attempt }) => (attempt < 3 ? left(attempt) : attempt)
    expect(await clock.runAllTimers(R.withRetry({ maxAttempts: Infinity })(source)())).to.eql(right(3))
    expect(await clock.runAllTimers(R.withRetry({ maxAttempts: 2 })(source)())).to.eql(left(2))
  })

  it('passes the attempt, the error and the last delay to the backoff', async () => {
    const backoff = sinon.spy((attempt) => attempt * 10)
    expect(await recordAttemptTimes({ backoff }, createLeftSource('no'))).to.eql([0, 10, 30])
    expect(backoff.args).to.eql([
      [1, 'no', 0],
      [2, 'no', 10],
    ])
  })

  for (const error of [
    { _tag: 'Cancelled' },
    { _tag: 'CircuitOpen' },
    { _tag: 'RateLimited' },
    { _tag: 'BulkheadFull' },
    { transient: false },
  ]) {
    it(`retries ${JSON.stringify(error)} only if retryOn returns true`, async () => {
      expect(await recordAttemptTimes({}, createLeftSource(error))).to.have.length(1)
      expect(await recordAttemptTimes({ retryOn: () => true }, createLeftSource(error))).to.have.length(3)
    })
  }

  it('never retries an error that is not repeatable', async () => {
    expect(
      await recordAttemptTimes({ retryOn: () => true }, createLeftSource({ repeatable: false })),
    ).to.have.length(1)
  })

  it('waits the longer of the backoff and retryAfterMs', async () => {
    expect(await recordAttemptTimes({ backoff: 10 }, createLeftSource({ retryAfterMs: 500 }))).to.eql([
      0, 500, 1000,
    ])
    expect(await recordAttemptTimes({ backoff: 10 }, createLeftSource({ retryAfterMs: 5 }))).to.eql([
      0, 10, 20,
    ])
    expect(await recordAttemptTimes({ backoff: 10 }, createLeftSource({ retryAfterMs: NaN }))).to.eql([
      0, 10, 20,
    ])
  })

  it('caps the backoff at maxDelayMs', async () => {
    expect(await recordAttemptTimes({ backoff: () => Infinity, maxDelayMs: 50 }, rejectWithError)).to.eql([
      0, 50, 100,
    ])
  })

  it('retries an error only if its retryAfterMs is at most maxDelayMs', async () => {
    expect(
      await recordAttemptTimes({ backoff: 1, maxDelayMs: 50 }, createLeftSource({ retryAfterMs: 50 })),
    ).to.eql([0, 50, 100])
    expect(await R.withRetry({ maxDelayMs: 50 })(createLeftSource({ retryAfterMs: 51 }))()).to.eql(
      left({ retryAfterMs: 51 }),
    )
  })

  it('returns the last error immediately if the delay would reach the deadline', async () => {
    const call = trackResult(
      pipe(rejectWithError, R.withRetry({ backoff: 50, maxAttempts: 9 }), R.withTimeLimiter(100))(),
    )
    await clock.tick(200)
    expect(call).to.include({ tag: 'Failed', at: 50 })
  })

  it('yields to the event loop on a zero delay', async () => {
    const source = sinon.spy(rejectWithError)
    const call = R.withRetry({ backoff: 0 })(source)()
    await new Promise((resolve) => setImmediate(resolve))
    expect(source.callCount).to.equal(1)
    await clock.runAllTimers(call)
    expect(source.callCount).to.equal(3)
  })

  it('retries a value while retryOnResult returns true, up to maxAttempts', async () => {
    const source = async ({ attempt }) => attempt
    expect(
      await clock.runAllTimers(R.withRetry({ retryOnResult: (n) => n < 2, retryOn: () => false })(source)()),
    ).to.eql(right(2))
    expect(await clock.runAllTimers(R.withRetry({ retryOnResult: () => true })(source)())).to.eql(right(3))
  })

  it('releases the body of a response that it does not return', async () => {
    const responses = [new Response('a'), new Response('b'), new Response('c')]
    const source = async ({ attempt }) => responses[attempt - 1]
    await clock.runAllTimers(R.withRetry({ maxAttempts: 2, retryOnResult: () => true })(source)())
    await R.withRetry({ retryOnResult: throwError })(async () => responses[2])()
    expect(responses.map((response) => response.bodyUsed)).to.eql([true, false, true])
  })

  it('returns Failed when a callback throws', async () => {
    for (const options of [{ retryOn: throwError }, { backoff: throwError }]) {
      expect((await R.withRetry(options)(createLeftSource('no'))()).left.cause).to.equal(testError)
    }
    expect((await R.withRetry({ retryOnResult: throwError })(resolveOk)()).left.cause).to.equal(testError)
  })

  it('returns Failed when the backoff returns NaN', async () => {
    expect((await R.withRetry({ backoff: () => NaN })(rejectWithError)()).left.message).to.match(
      /^backoff: the delay must be .* NaN/,
    )
  })

  it('stops when cancelled during or at the end of a backoff', async () => {
    for (const waitedMs of [5, 10]) {
      const source = sinon.spy(rejectWithError)
      const call = startCancellable(R.withRetry({ backoff: 10, retryOn: () => true })(source))
      await clock.tick()
      clock.tickSync(waitedMs)
      call.abort()
      expect(clock.countTimers()).to.equal(0)
      await clock.tick(100)
      expect([call.tag, source.callCount]).to.eql(['Cancelled', 1])
    }
  })

  it('completes once when cancelled at the end of a backoff', async () => {
    const breaker = R.makeCircuitBreaker()
    const call = startCancellable(
      pipe(rejectWithError, R.withRetry({ backoff: 10 }), R.withCircuitBreaker(breaker)),
    )
    await clock.tick()
    clock.tickSync(10)
    call.abort()
    await clock.tick()
    expect(breaker.metrics()).to.include({ running: 0, ignored: 1 })
  })

  it('stops when a listener cancels the call', async () => {
    const retry = R.makeRetry()
    const call = startCancellable(R.withRetry(retry)(rejectWithError))
    retry.subscribe(() => call.abort())
    await clock.tick()
    expect([call.tag, clock.countTimers()]).to.eql(['Cancelled', 0])
  })

  it('creates a separate signal for each attempt', async () => {
    const signals = []
    const source = ({ signal }) => (signals.push(signal) === 1 ? neverSettle() : resolveOk())
    expect(getTag(await clock.runAllTimers(pipe(source, R.withTimeLimiter(10), R.withRetry())()))).to.equal(
      'Right',
    )
    expect(signals.map((signal) => signal.aborted)).to.eql([true, false])
  })

  it('reports each retry and final outcome in its events and metrics', async () => {
    const retry = R.makeRetry({ backoff: 10, maxAttempts: 2 })
    const events = recordEvents(retry)
    const failOnce = async ({ attempt }) => (attempt === 1 ? left('once') : 'ok')
    for (const source of [
      resolveOk,
      failOnce,
      createLeftSource('always'),
      createLeftSource({ transient: false }),
    ]) {
      await clock.runAllTimers(R.withRetry(retry)(source)())
    }
    startCancellable(R.withRetry(retry)(neverSettle)).abort()
    expect(events).to.eql([
      { _tag: 'Succeeded', attempts: 1 },
      { _tag: 'Retrying', attempt: 1, delayMs: 10, error: 'once' },
      { _tag: 'Succeeded', attempts: 2 },
      { _tag: 'Retrying', attempt: 1, delayMs: 10, error: 'always' },
      { _tag: 'GaveUp', attempts: 2, error: 'always' },
      { _tag: 'GaveUp', attempts: 1, error: { transient: false } },
    ])
    expect(retry.metrics()).to.eql({
      succeededWithoutRetry: 1,
      succeededWithRetry: 1,
      failedWithoutRetry: 1,
      failedWithRetry: 1,
      retries: 2,
    })
    await R.withRetry(retry)(resolveOk)()
    await R.withRetry(retry)(createLeftSource({ transient: false }))()
    expect(retry.metrics()).to.include({ succeededWithoutRetry: 2, failedWithoutRetry: 2 })
  })
})
