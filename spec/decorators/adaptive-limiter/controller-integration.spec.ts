import { expect } from 'chai'
import { flow } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import { now } from '../../../lib/core/time/clock.ts'
import { LimitController } from '../../../lib/decorators/adaptive-limiter/limit-controller.ts'
import { AdaptiveSemaphore } from '../../../lib/decorators/adaptive-limiter/adaptive-semaphore.ts'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  startCancellable,
  recordEvents,
  rejectWithError,
  createLeftSource,
  neverSettle,
  resolveOk,
  createArray,
  useClock,
} from '../../support/tools.ts'

describe('an adaptive limiter and its controller', () => {
  const clock = useClock()
  const setUp = () => {
    const limiter = R.makeAdaptiveLimiter()
    return { limiter, applyLimiter: R.withAdaptiveLimiter(limiter) }
  }

  it('classifies each call as a response, a timeout, an early timeout or other', async () => {
    const recordCompletion = sinon.spy(LimitController.prototype, 'recordCompletion')
    const addTimeLimiter = (applyLimiter, timeoutMs = 1000) =>
      flow(applyLimiter, R.withTimeLimiter(timeoutMs))
    const runSuccessfulCall = (applyLimiter) => addTimeLimiter(applyLimiter)(resolveOk)()
    const CALLS = [
      ['response', (applyLimiter) => addTimeLimiter(applyLimiter)(resolveOk)()],
      ['response', (applyLimiter) => addTimeLimiter(applyLimiter)(createLeftSource({ transient: false }))()],
      ['other', (applyLimiter) => addTimeLimiter(applyLimiter)(rejectWithError)()],
      ['other', (applyLimiter) => startCancellable(addTimeLimiter(applyLimiter)(neverSettle)).abort()],
      ['timeout', (applyLimiter) => addTimeLimiter(applyLimiter)(neverSettle)()],
      [
        'earlyTimeout',
        (applyLimiter) =>
          runSuccessfulCall(applyLimiter).then(() => addTimeLimiter(applyLimiter, 800)(neverSettle)()),
      ],
      ['timeout', (applyLimiter) => applyLimiter(R.withTimeLimiter(300)(neverSettle))()],
    ]
    for (const [outcome, runCall] of CALLS) {
      await clock.runAllTimers(runCall(setUp().applyLimiter))
      expect(recordCompletion.lastCall.args[1], String(runCall)).to.equal(outcome)
    }
  })

  it('discards the timeout of an inner time limiter once a call exceeds it', async () => {
    const recordArrival = sinon.spy(LimitController.prototype, 'recordArrival')
    const { applyLimiter } = setUp()
    for (const source of [
      R.withTimeLimiter(300)(neverSettle),
      createDelayedSource(300),
      createDelayedSource(301),
      resolveOk,
    ])
      await clock.runAllTimers(applyLimiter(source)())
    expect(recordArrival.args.map(([deadlineMs]) => deadlineMs)).to.eql([1000, 300, 300, 1000])
  })

  it('emits LimitChanged for each change of the limit', async () => {
    const { limiter, applyLimiter } = setUp()
    const events = recordEvents(limiter)
    for (const source of [neverSettle, resolveOk, resolveOk])
      await clock.runAllTimers(R.withTimeLimiter(1000)(applyLimiter(source))())
    expect(events.filter((event) => 'limit' in event)).to.eql(
      [1, 100_000].map((limit) => ({ _tag: 'LimitChanged', limit })),
    )
  })

  it('names withAdaptiveLimiter in the error for an invalid priority', () => {
    expect(() => R.withAdaptiveLimiter(setUp().limiter, { priority: 'top' })).to.throw(
      'withAdaptiveLimiter: priority must be',
    )
  })

  it('applies the adaptive limit only between minLimit and maxLimit', async () => {
    const dueAt = now() + 100
    const controller = { state: { getNextAvailableTime: () => dueAt }, recordThrottle: sinon.spy() }
    const semaphore = new AdaptiveSemaphore(
      { options: { minLimit: 2, maxLimit: 3, orphanTimeoutMs: 0 } },
      controller,
    )
    expect(createArray(3, () => semaphore.tryAcquire())).to.eql([true, true, false])
    expect([semaphore.getNextAvailableTime(), controller.recordThrottle.callCount]).to.eql([dueAt, 1])
    await clock.tick(100)
    expect([semaphore.tryAcquire(), semaphore.tryAcquire(), semaphore.getNextAvailableTime()]).to.eql([
      true,
      false,
      Infinity,
    ])
  })
})
