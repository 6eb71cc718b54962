import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createDelayedSource,
  recordEvents,
  rejectWithError,
  createLeftSource,
  neverSettle,
  runSequentially,
  resolveOk,
  useClock,
} from '../../support/tools.ts'

describe('a circuit breaker that opens on an outage', () => {
  const clock = useClock()
  const setUp = (options) => {
    const breaker = R.makeCircuitBreaker({ opensOn: 'outage', ...options })
    const events = recordEvents(breaker)
    const decorate = (source) => R.withCircuitBreaker(breaker)(R.withTimeLimiter(1000)(source))
    /** Makes a call every `intervalMs`, and returns the times of the admitted calls. */
    const generateLoad = async (source, durationMs, intervalMs = 10) => {
      const sentAt = []
      for (let elapsed = 0; elapsed < durationMs; elapsed += intervalMs) {
        decorate(() => (sentAt.push(elapsed), source()))()
        await clock.tick(intervalMs)
      }
      return sentAt
    }
    return {
      breaker,
      decorate,
      generateLoad,
      countOpenings: () => events.filter(({ to }) => to === 'open').length,
    }
  }

  it('opens after 20 consecutive failures when there has been no response', async () => {
    const { breaker, decorate } = setUp()
    await runSequentially(19, decorate(rejectWithError))
    expect(breaker.state).to.equal('closed')
    await decorate(rejectWithError)()
    expect(breaker.state).to.equal('open')
  })

  it('stays closed while nine calls in ten fail', async () => {
    const { generateLoad, countOpenings } = setUp()
    const random = createSeededRandom(1)
    await generateLoad(resolveOk, 1000, 2)
    await generateLoad(() => (random() < 0.9 ? rejectWithError() : resolveOk()), 20_000, 2)
    expect(countOpenings()).to.equal(0)
  })

  it('counts a client error as a response', async () => {
    const { decorate, countOpenings } = setUp()
    await runSequentially(100, () =>
      decorate(rejectWithError)().then(decorate(createLeftSource({ transient: false }))),
    )
    expect(countOpenings()).to.equal(0)
  })

  it('stays closed when one stall times out all calls in flight', async () => {
    const { generateLoad, countOpenings } = setUp()
    await generateLoad(resolveOk, 5000)
    await generateLoad(neverSettle, 900)
    await generateLoad(resolveOk, 2000)
    expect(countOpenings()).to.equal(0)
  })

  for (const [name, source] of Object.entries({ fails: rejectWithError, hangs: neverSettle })) {
    const setUpOutage = async () => {
      const { generateLoad } = setUp()
      await generateLoad(resolveOk, 5000, 50)
      await generateLoad(source, 5000, 50)
      return { generateLoad, probes: await generateLoad(source, 10_000, 50) }
    }

    it(`probes a dependency that ${name} about once a second`, async () =>
      expect((await setUpOutage()).probes.length).to.be.within(9, 11))

    it(`closes at the first response of a dependency that ${name}`, async () => {
      const { generateLoad } = await setUpOutage()
      const recoveryCalls = await generateLoad(resolveOk, 2000, 50)
      expect([recoveryCalls[0] <= 1100, recoveryCalls.length]).to.eql([true, (2000 - recoveryCalls[0]) / 50])
    })
  }

  it('probes sooner under heavy traffic, unless waitDurationInOpenStateMs is set', async () => {
    for (const [options, probes] of [
      [{}, 27],
      [{ waitDurationInOpenStateMs: 2400 }, 2],
    ]) {
      const { generateLoad } = setUp(options)
      await generateLoad(rejectWithError, 40, 2)
      expect((await generateLoad(rejectWithError, 5000, 2)).length).to.be.closeTo(probes, 1)
    }
  })

  it('closes on a response to a call from before the opening, unless the opening was manual', async () => {
    for (const [isManual, state] of [
      [false, 'closed'],
      [true, 'open'],
    ]) {
      const { breaker, decorate } = setUp()
      decorate(createDelayedSource(50))()
      await runSequentially(20, decorate(rejectWithError))
      if (isManual) breaker.transitionTo('open')
      await clock.tick(50)
      expect(breaker.state).to.equal(state)
    }
  })
})
