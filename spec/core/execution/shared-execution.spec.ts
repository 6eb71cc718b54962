import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { createArray, delay, getTag, right, trackResult, useClock } from '../../support/tools.ts'

describe('cache loads that request each other', () => {
  const clock = useClock()
  let cache
  beforeEach(() => (cache = R.makeCache({ name: 'tree', ttlMs: 1000 })))
  const getNode = (parents, key) =>
    R.withCache(
      cache,
      key,
    )(() => delay(1).then(() => (parents[key] ? getNode(parents, parents[key]) : key)))()

  const cycles = {
    'one key': [{ a: 'a' }, ['a']],
    'three keys': [{ a: 'b', b: 'c', c: 'a' }, ['a']],
    'two keys that are requested concurrently': [{ a: 'b', b: 'a' }, ['a', 'b']],
  }
  for (const [name, [parents, keys]] of Object.entries(cycles))
    it(`fail in a cycle of ${name}`, async () => {
      const results = await clock.runAllTimers(Promise.all(keys.map((key) => getNode(parents, key))))
      for (const { left } of results)
        expect(left).to.include({
          transient: false,
          message: 'Cache "tree": a load waits for its own key, directly or through other loads',
        })
      expect(cache.metrics().loading).to.equal(0)
    })

  it('succeed if two share an ancestor', async () => {
    const results = Promise.all(['a', 'b'].map((key) => getNode({ a: 'root', b: 'root' }, key)))
    expect(await clock.runAllTimers(results)).to.eql([right('root'), right('root')])
  })

  it('succeed if the load does not await the call for its own key', async () => {
    let backgroundCall
    const load = R.withCache(
      cache,
      'a',
    )(async () => {
      await delay(1)
      backgroundCall = trackResult(load())
      return delay(100).then(() => 'value')
    })
    await clock.runAllTimers(load())
    expect(backgroundCall.result).to.eql(right('value'))
  })
})

describe('a batch that requests a key from its own collapser', () => {
  const clock = useClock()
  const routes = {
    directly: (task) => task,
    'through a cache load': (task) => R.withCache(R.makeCache({ ttlMs: 0 }), 1)(task),
  }
  for (const [name, route] of Object.entries(routes))
    it(`completes when such batches hold every permit, ${name}`, async () => {
      const loadBatch = (keys) => async () => {
        await delay(5)
        if (keys[0] !== 'root') await R.toPromise(route(collapser.get('root')))
        return new Map([[keys[0], 'value']])
      }
      const collapser = R.makeCollapser(loadBatch, { maxBatchSize: 1, maxConcurrentBatches: 2 })
      const results = await clock.runAllTimers(Promise.all(createArray(5, (key) => collapser.get(key)())))
      expect([results.map(getTag), collapser.metrics().running]).to.eql([createArray(5, () => 'Right'), 0])
    })
})
