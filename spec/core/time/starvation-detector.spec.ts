import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { createArray } from '../../support/tools.ts'

const items = createArray(1000, Number)

const queueRunners = {
  'a bulkhead': (work) =>
    Promise.all(
      items.map(R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 4, maxQueueSize: 1000 }))(work)),
    ),
  traverse: (work) => R.traverse(items, () => work)(),
  preload: (work) => R.makeCache({ ttlMs: 1 }).preload(items, () => work),
  'a collapser': (work) => {
    const collapser = R.makeCollapser(() => work, { maxBatchSize: 1 })
    return Promise.all(items.map((key) => collapser.get(key)()))
  },
}

describe('a long queue of calls that settle in microtasks, on real time', () => {
  for (const [name, drainQueue] of Object.entries(queueRunners)) {
    it(`yields to timers in ${name}`, async () => {
      let finishedCount = 0
      let finishedWhenTimerRan
      setTimeout(() => (finishedWhenTimerRan = finishedCount), 1)
      await drainQueue(async () => {
        for (const busyUntil = performance.now() + 0.1; performance.now() < busyUntil;);
        finishedCount++
      })
      expect(finishedWhenTimerRan).to.be.below(500)
      expect(finishedCount).to.equal(1000)
    })
  }
})
