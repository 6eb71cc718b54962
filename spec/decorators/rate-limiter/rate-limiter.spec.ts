import { expect } from 'chai'
import * as fc from 'fast-check'
import * as R from '../../../lib/index.ts'
import { PermitLog } from '../../../lib/decorators/rate-limiter/permit-log.ts'
import {
  startCancellable,
  recordEvents,
  left,
  resolveOk,
  getTags,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('rate limiter', () => {
  const clock = useClock()

  const setUp = (options) => {
    const limiter = R.makeRateLimiter({ name: 'api', limitForPeriod: 2, periodMs: 100, ...options })
    const starts = []
    const task = (permits = 1) =>
      R.withRateLimiter(limiter, { permits })(async () =>
        starts.push(...createArray(permits, () => performance.now())),
      )
    return { limiter, starts, task, call: (permits) => trackResult(task(permits)()) }
  }

  it('returns RateLimited with retryAfterMs above the limit', async () => {
    const { limiter, call, task } = setUp()
    call()
    await clock.tick(30)
    call()
    const message = 'Rate limiter "api" rejected the call (permits: 1, limitForPeriod: 2)'
    expect(await task()()).to.eql(left({ _tag: 'RateLimited', message, name: 'api', retryAfterMs: 70 }))
    expect((await task(2)()).left.retryAfterMs).to.equal(100)
    expect(limiter.metrics()).to.eql({ available: 0, queued: 0, admitted: 2, refused: 2 })
    await clock.tick(70)
    expect(limiter.metrics().available).to.equal(1)
  })

  it('computes retryAfterMs exactly after earlier permits have expired', async () => {
    const { call, task } = setUp({ limitForPeriod: 3, periodMs: 10_000 })
    for (const waitMs of [0, 10_000, 2, 3]) {
      await clock.tick(waitMs)
      call()
    }
    const waits = [await task(1)(), await task(2)(), await task(3)()].map(
      (result) => result.left.retryAfterMs,
    )
    expect(waits).to.eql([9995, 9997, 10_000])
  })

  it('allows no double burst at a period boundary', async () => {
    const { starts, call } = setUp()
    for (const waitMs of [99, 2, 97, 1]) {
      await clock.tick(waitMs)
      createArray(2, () => call())
    }
    expect(starts).to.eql([99, 99, 199, 199])
  })

  it('queues only the calls that can start within maxWaitMs', async () => {
    const { starts, call } = setUp({ maxWaitMs: 200 })
    const calls = createArray(7, () => call())
    await clock.tick()
    expect(calls[6].result.left.retryAfterMs).to.equal(300)
    await clock.tick(200)
    expect(starts).to.eql([0, 0, 100, 100, 200, 200])
    expect(clock.countTimers()).to.equal(0)
  })

  it('rejects a call when the queue has maxQueueSize entries', async () => {
    const { call } = setUp({ maxWaitMs: Infinity, maxQueueSize: 1 })
    const calls = createArray(4, () => call())
    await clock.tick()
    expect(getTags(calls)).to.eql(['Right', 'Right', 'pending', 'RateLimited'])
  })

  it('blocks later calls behind the head of the queue until that is cancelled', async () => {
    const { starts, call, task } = setUp({ maxWaitMs: 1000 })
    call()
    const weightedCall = startCancellable(task(2))
    call()
    await clock.tick(10)
    weightedCall.abort()
    await clock.tick()
    expect([weightedCall.tag, starts]).to.eql(['Cancelled', [0, 10]])
    expect(clock.countTimers()).to.equal(0)
  })

  it('rejects a queued call whose actual wait exceeds maxWaitMs', async () => {
    const { call } = setUp({ limitForPeriod: 3, maxWaitMs: 150 })
    const calls = createArray(3, () => call(2))
    await clock.tick(150)
    expect(calls[2]).to.include({ tag: 'RateLimited', at: 150 })
    expect(calls[2].result.left.retryAfterMs).to.equal(50)
  })

  it('allows no burst after the event loop was blocked', async () => {
    const { starts, call } = setUp({ maxWaitMs: Infinity })
    createArray(7, () => call())
    clock.advanceWithoutTimers(1000)
    await clock.tick(1000)
    expect(starts).to.eql([0, 0, 1000, 1000, 1100, 1100, 1200])
  })

  it('timestamps a permit at the actual start of its call', async () => {
    const { limiter, starts, call } = setUp({ maxWaitMs: Infinity })
    createArray(2, () => call())
    void R.withRateLimiter(limiter)(async () => clock.advanceWithoutTimers(80))()
    createArray(3, () => call())
    await clock.tick(100)
    await clock.tick(1000)
    expect(starts[4] - starts[2]).to.be.at.least(100)
  })

  it('requires permits to be a positive integer', async () => {
    const { task } = setUp({ maxWaitMs: Infinity })
    for (const permits of [0, 1.5, NaN])
      expect(() => task(permits)).to.throw('withRateLimiter: permits must be a whole number from 1')
  })

  it('rejects a call whose permits exceed limitForPeriod', async () => {
    const { task } = setUp({ maxWaitMs: Infinity })
    expect((await task(3)()).left).to.include({
      _tag: 'RateLimited',
      message: 'Rate limiter "api" can never admit the call (permits: 3, limitForPeriod: 2)',
      retryAfterMs: Infinity,
    })
  })

  it('admits no call during a pause', async () => {
    const { limiter, starts, call, task } = setUp({ maxWaitMs: 400 })
    limiter.pause(500)
    limiter.pause(10)
    expect(limiter.metrics().available).to.equal(0)
    expect((await task()()).left.retryAfterMs).to.equal(500)
    await clock.tick(200)
    createArray(3, () => call())
    await clock.tick(1000)
    expect(starts).to.eql([500, 500, 600])
  })

  it('rejects an invalid pause duration', () => {
    expect(() => setUp().limiter.pause(NaN)).to.throw('durationMs must be')
  })

  it('preserves its log and queue across an update', async () => {
    const { limiter, starts, call } = setUp({ maxWaitMs: 1000 })
    createArray(4, () => call())
    await clock.tick(10)
    limiter.update({ limitForPeriod: 3, periodMs: 50 })
    await clock.tick(100)
    expect(starts).to.eql([0, 0, 10, 50])
  })

  it('rejects queued calls whose permits exceed a lowered limit', async () => {
    const { limiter, call } = setUp({ maxWaitMs: Infinity })
    const calls = [2, 2, 1, 2].map((permits) => call(permits))
    limiter.update({ limitForPeriod: 1 })
    await clock.tick(100)
    expect(getTags(calls)).to.eql(['Right', 'RateLimited', 'Right', 'RateLimited'])
  })

  it('emits an event for each admission, enqueue, rejection and pause', async () => {
    const { limiter, call } = setUp({ maxWaitMs: 100 })
    const events = recordEvents(limiter)
    for (const permits of [2, 2, 1]) call(permits)
    limiter.pause(5)
    expect(events).to.eql([
      { _tag: 'Admitted', permits: 2 },
      { _tag: 'Queued', permits: 2 },
      { _tag: 'Refused', permits: 1, retryAfterMs: 200 },
      { _tag: 'Paused', durationMs: 5 },
    ])
  })

  it('admits exactly what an ideal sliding window would', () => {
    const steps = fc.array(fc.tuple(fc.nat(60), fc.integer({ min: 1, max: 5 })), {
      maxLength: 80,
      size: 'max',
    })
    const property = fc.property(steps, (arrivals) => {
      const { starts, call } = setUp({ limitForPeriod: 7 })
      const expectedStarts = []
      for (const [waitMs, permits] of arrivals) {
        clock.tickSync(waitMs)
        const time = performance.now()
        if (expectedStarts.filter((start) => start > time - 100).length + permits <= 7)
          expectedStarts.push(...createArray(permits, () => time))
        call(permits)
      }
      expect(starts).to.eql(expectedStarts)
    })
    fc.assert(property, { seed: 1, numRuns: 100 })
  })

  it('admits exactly a limit above 1024 in each period', async () => {
    const limiter = R.makeRateLimiter({ limitForPeriod: 5000, periodMs: 4096 })
    const starts = []
    const task = R.withRateLimiter(limiter)(() => (starts.push(performance.now()), resolveOk()))
    for (let ms = 0; ms < 3 * 4096; ms++) {
      createArray(2, () => task())
      clock.tickSync(1)
    }
    expect(starts.every((start, index) => index < 5000 || start - starts[index - 5000] >= 4096)).to.equal(
      true,
    )
    expect(starts.length).to.equal(15_000)
  })

  it('bounds the number of log entries for a large limit', () => {
    const log = new PermitLog()
    for (let time = 0; time < 5000; time += 0.01) log.add(time, 1, 1e9, 1000)
    expect(log.size).to.be.within(100_000, 100_200)
    expect(log.entries.length).to.be.at.most(1025)
  })
})
