import { AsyncLocalStorage } from 'node:async_hooks'
import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { runCommand } from '../../support/consumer.ts'
import { resolveOk } from '../../support/tools.ts'

describe('the async context', () => {
  const countEntries = async (task) => {
    const run = sinon.spy(AsyncLocalStorage.prototype, 'run')
    await task()
    return run.callCount
  }

  it('is not entered by a call that does not change the record', async () =>
    expect(await countEntries(R.withPolicy(R.makePolicy())(resolveOk))).to.equal(0))

  it('is entered once for an attempt under any number of retries', async () =>
    expect(await countEntries(pipe(resolveOk, R.withRetry(), R.withRetry()))).to.equal(1))

  const rounds = {
    'a policy that passes its signal on': `R.withPolicy(policy)(async (context) => void setImmediate(next, context.signal))({ signal })`,
    'a bracket': `R.bracket(async () => {}, () => async () => void setImmediate(next), () => async () => {})()`,
    "a bracket's acquire": `R.bracket(async () => void setImmediate(next), () => async () => {}, () => async () => {})()`,
    'a failing cache load under a retry': `R.withRetry({ maxAttempts: 1 })(R.withCache(cache, 1)(() => Promise.reject(setImmediate(next))))()`,
    'a hedge': `R.withHedge(hedge)(async () => void setImmediate(next))()`,
  }
  for (const [name, round] of Object.entries(rounds))
    it(`retains no round of a polling loop in ${name}`, () => {
      const code = `
        import * as R from './dist/esm/index.js'
        const [policy, cache, hedge] = [R.makePolicy({ retry: {} }), R.makeCache({ ttlMs: 0 }), R.makeHedge()]
        const heapSizes = []
        let roundCount = 0
        const next = (signal) => {
          if (++roundCount % 10_000 === 0) gc(), heapSizes.push(process.memoryUsage().heapUsed)
          if (heapSizes.length < 2) ${round}
          else console.log((heapSizes[1] - heapSizes[0]) / 10_000)
        }
        next()`
      expect(
        Number(runCommand(process.execPath, ['--expose-gc', '--input-type=module', '-e', code])),
      ).to.be.below(30)
    })
})
