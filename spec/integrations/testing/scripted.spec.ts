import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { scripted } from '../../../lib/integrations/testing/index.ts'
import { createArray, left, right, testError, trackResult, useClock } from '../../support/tools.ts'

describe('scripted', () => {
  const clock = useClock()
  /** Makes five calls to a script of four steps. */
  const runScript = async () => {
    const source = scripted([
      { throws: testError },
      { error: 'custom' },
      'hang',
      { value: left(1), afterMs: 5 },
    ])
    const calls = createArray(5, () => trackResult(R.withTimeLimiter(10)(source)()))
    await clock.tick(10)
    return { source, calls }
  }

  it('executes one step per call, in order', async () => {
    const { calls } = await runScript()
    expect(calls.map(({ tag }) => tag)).to.eql(['Failed', undefined, 'TimedOut', 'Right', 'Right'])
  })

  it('repeats the last step', async () => {
    const { calls } = await runScript()
    expect([calls[4].result, calls[4].at]).to.eql([right(left(1)), 5])
  })

  it('records the context of each call', async () => {
    const { source } = await runScript()
    expect(source.calls[2].signal.aborted).to.equal(true)
  })

  it('throws if steps is empty or has an invalid step', () => {
    for (const steps of [[], ['ok'], [{ afterMs: 1 }]])
      expect(() => scripted(steps)).to.throw('scripted: steps must be')
  })

  it('throws if afterMs is negative', () => {
    expect(() => scripted([{ value: 1, afterMs: -1 }])).to.throw('afterMs')
  })
})
