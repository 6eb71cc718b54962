import { expect } from 'chai'
import { makeChaos, withChaos } from '../../../lib/integrations/testing/index.ts'
import {
  getTag,
  resolveOk,
  right,
  runSequentially,
  startCancellable,
  testError,
  trackResult,
  useClock,
} from '../../support/tools.ts'

describe('withChaos', () => {
  const clock = useClock()
  const collectResultTags = async (options) =>
    (await runSequentially(1000, withChaos(makeChaos(options))(resolveOk))).map(getTag)

  it('derives the sequence of faults from the seed', async () => {
    const tags = await collectResultTags({ failureRate: 0.3, seed: 5 })
    expect(await collectResultTags({ failureRate: 0.3, seed: 5 })).to.eql(tags)
    expect(await collectResultTags({ failureRate: 0.3, seed: 6 })).not.to.eql(tags)
  })

  it('fails calls at approximately failureRate', async () => {
    const tags = await collectResultTags({ failureRate: 0.3, seed: 5 })
    expect(tags.filter((tag) => tag === 'Failed').length).to.be.within(250, 350)
  })

  it('injects no failure by default', async () => {
    expect(new Set(await collectResultTags({}))).to.eql(new Set(['Right']))
  })

  describe('with every call delayed and failed', () => {
    let chaos, task
    beforeEach(() => {
      chaos = makeChaos({ latencyMs: 50, failureRate: 1, cause: testError })
      task = withChaos(chaos)(resolveOk)
    })

    it('fails a call with cause after latencyMs', async () => {
      const call = trackResult(task())
      await clock.tick(1e6)
      expect([call.at, call.result.left.cause]).to.eql([50, testError])
    })

    it('hangs a call until it is cancelled once hangRate is 1', async () => {
      chaos.update({ hangRate: 1 })
      const call = startCancellable(task)
      await clock.tick(1e6)
      expect(call.tag).to.equal('pending')
      call.abort()
      await clock.tick()
      expect(call.tag).to.equal('Cancelled')
    })

    it('injects no fault once enabled is false', async () => {
      chaos.update({ hangRate: 1, enabled: false })
      expect(await task()).to.eql(right('ok'))
    })

    it('counts each injected fault', async () => {
      task()
      chaos.update({ hangRate: 1 })
      const hangingCall = startCancellable(task)
      await clock.tick(1e6)
      hangingCall.abort()
      chaos.update({ enabled: false })
      await task()
      expect(chaos.metrics()).to.eql({ calls: 3, failures: 1, delays: 1, hangs: 1 })
    })
  })

  it('throws on an update to a failureRate above 1', () => {
    expect(() => makeChaos().update({ failureRate: 30 })).to.throw('failureRate must be a number from 0 to 1')
  })
})
