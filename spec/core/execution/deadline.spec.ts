import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { cacheDeadline, getDeadline } from '../../../lib/core/execution/scope-timing.ts'
import { Scope } from '../../../lib/core/execution/scope.ts'
import { createDelayedSource, delay, useClock } from '../../support/tools.ts'

const runAsChild = (source) => (context) => R.withRetry()(source)(context)

describe('the deadline of a child call', () => {
  const clock = useClock()

  it('is found without reading the ancestors of the enclosing child call', () => {
    let readCount = 0
    const root = Object.defineProperty(new Scope(), 'timeLimit', {
      get: () => (readCount++, { expiresAt: 100 }),
    })
    let scope = new Scope(root)
    cacheDeadline(scope)
    readCount = 0
    for (let depth = 0; depth < 10; depth++) cacheDeadline((scope = new Scope(scope)))
    expect([getDeadline(scope), readCount]).to.eql([100, 0])
  })

  it('ends when a call between it and the time limiter moves to the background', async () => {
    const remainingTimes = []
    const grandchild = runAsChild(async ({ remainingMs }) => {
      remainingTimes.push(remainingMs())
      await delay(10)
      remainingTimes.push(remainingMs())
    })
    await R.withTimeLimiter(100)(async (context) => void runAsChild(grandchild)(context))()
    await clock.tick(10)
    expect(remainingTimes).to.eql([100, Infinity])
  })

  for (const [start, startMs] of Object.entries({ before: 0, during: 10 }))
    it(`is postponed by the queue time of a sibling, if it starts ${start} the wait`, async () => {
      const protect = R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 1 }))
      void protect(createDelayedSource(35))()
      const child = runAsChild(({ remainingMs }) => delay(50 - startMs).then(remainingMs))
      const task = R.withTimeLimiter(100)((context) => {
        void delay(5).then(() => protect(createDelayedSource(0))(context))
        return delay(startMs).then(() => child(context))
      })
      expect((await clock.runAllTimers(task({ waitForReady: true }))).right).to.equal(80)
    })
})
