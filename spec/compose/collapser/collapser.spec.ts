import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  recordEvents,
  rejectWithError,
  left,
  createDeferredSource,
  right,
  getTag,
  getTags,
  throwError,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('collapser', () => {
  const clock = useClock()
  const loadDoubles = (keys) => async () => new Map(keys.map((key) => [key, key * 2]))

  const setUp = (options, source = loadDoubles) => {
    const batches = []
    const collapser = R.makeCollapser((keys) => (batches.push(keys), source(keys)), options)
    return { batches, collapser, getAll: (...keys) => Promise.all(keys.map((key) => collapser.get(key)())) }
  }

  it('batches the distinct keys of one event-loop iteration, across microtasks', async () => {
    const { batches, collapser, getAll } = setUp()
    const laterCall = R.traverse([3, 1], (key) => collapser.get(key))()
    expect(await getAll(1, 2, 1)).to.eql([right(2), right(4), right(2)])
    expect(await laterCall).to.eql(right([6, 2]))
    await getAll(1)
    expect(batches).to.eql([[1, 2, 3], [1]])
    expect(collapser.metrics()).to.eql({ running: 0, calls: 6, batches: 2, failedBatches: 0 })
  })

  it('adds no key until its task runs', async () => {
    const { batches, collapser } = setUp()
    collapser.get(1)
    expect(getTag(await collapser.get(1)({ signal: AbortSignal.abort() }))).to.equal('Cancelled')
    await clock.tick(10)
    expect(batches).to.eql([])
  })

  it('starts a batch after windowMs, or immediately at maxBatchSize', async () => {
    const { batches, getAll } = setUp({ windowMs: 10, maxBatchSize: 3 })
    void getAll(1, 2, 3, 3)
    await clock.tick()
    void getAll(4, 5, 6, 7)
    await clock.tick(9)
    void getAll(8)
    expect(batches).to.eql([
      [1, 2, 3],
      [4, 5, 6],
    ])
    await clock.tick(1)
    expect([batches[2], clock.countTimers()]).to.eql([[7, 8], 0])
  })

  it('applies maxConcurrentBatches and maxQueueSize', async () => {
    const source = createDeferredSource()
    const { collapser } = setUp({ maxBatchSize: 1, maxConcurrentBatches: 2, maxQueueSize: 2 }, () => source)
    const calls = createArray(5, (key) => trackResult(collapser.get(key)()))
    await clock.tick()
    expect([source.calls.length, calls[4].tag]).to.eql([2, 'BulkheadFull'])
    source.calls[0].reject(testError)
    await clock.tick()
    expect(source.calls).to.have.length(3)
    collapser.update({ maxConcurrentBatches: 3 })
    await clock.tick()
    expect(source.calls).to.have.length(4)
  })

  it('returns Missing only for a key that is absent from the Map', async () => {
    const { getAll } = setUp({ name: 'users' }, () => async () => new Map([[1, undefined]]))
    const message = 'Collapser "users": the batch returned no value for the requested key'
    expect(await getAll(1, 2)).to.eql([
      right(undefined),
      left({ _tag: 'Missing', message, name: 'users', key: 2, transient: false }),
    ])
  })

  it('fails only the callers of a batch that fails', async () => {
    const sources = {
      1: () => rejectWithError,
      2: throwError,
      3: () => async () => [1],
      4: () => Promise.resolve(),
      5: loadDoubles,
    }
    const { collapser, getAll } = setUp({ maxBatchSize: 1 }, (keys) => sources[keys[0]](keys))
    const events = recordEvents(collapser)
    const results = await getAll(1, 2, 3, 4, 5)
    expect(results.map(getTag)).to.eql(['Failed', 'Failed', 'Failed', 'Failed', 'Right'])
    expect(results[2].left.message).to.equal(
      'Collapser: the value of a batch must be a Map, but got [object Array]',
    )
    expect(getTags(events)).to.include.members(['BatchStarted', 'BatchFailed'])
  })

  it('omits a key whose callers have all cancelled', async () => {
    const { batches, collapser } = setUp()
    const calls = [1, 2, 2, 3].map((key) => startCancellable(collapser.get(key)))
    const uncancellableCall = trackResult(collapser.get(3)())
    for (const index of [0, 1, 3]) calls[index].abort()
    await clock.tick()
    expect([batches, getTags([...calls, uncancellableCall])]).to.eql([
      [[2, 3]],
      ['Cancelled', 'Cancelled', 'Right', 'Cancelled', 'Right'],
    ])
  })

  it('cancels a collecting, queued or running batch when its last caller cancels', async () => {
    const source = createDeferredSource()
    const { batches, collapser } = setUp({ windowMs: 10, maxConcurrentBatches: 1 }, () => source)
    startCancellable(collapser.get(0)).abort()
    expect(clock.countTimers()).to.equal(0)
    const running = [1, 2].map((key) => startCancellable(collapser.get(key)))
    await clock.tick(10)
    const queued = startCancellable(collapser.get(3))
    await clock.tick(10)
    queued.abort()
    running[0].abort()
    expect(source.calls[0].context.signal.aborted).to.equal(false)
    running[1].abort()
    await clock.tick()
    expect([source.calls[0].context.signal.aborted, batches, collapser.metrics().running]).to.eql([
      true,
      [[1, 2]],
      0,
    ])
  })

  it('frees the queue capacity of cancelled batches', async () => {
    const source = createDeferredSource()
    const { collapser, batches } = setUp(
      { maxBatchSize: 1, maxConcurrentBatches: 1, maxQueueSize: 1 },
      () => source,
    )
    void collapser.get(0)()
    for (let key = 1; key < 100; key++) {
      const call = startCancellable(collapser.get(key))
      await clock.tick()
      call.abort()
    }
    void collapser.get(100)()
    source.calls[0].reject(testError)
    await clock.tick()
    expect(batches).to.eql([[0], [100]])
  })

  describe('with a running batch that waits for a collecting batch', () => {
    /** The batch of 'parent' runs `getChild` after 5 ms, and holds the only permit until then. */
    const setUpNested = (getChild) =>
      setUp({ windowMs: 10, maxConcurrentBatches: 1 }, (keys) => async () => {
        if (keys.includes('parent')) await createDelayedSource(5)().then(() => getChild())
        return new Map(keys.map((key) => [key, key]))
      })

    it('releases its permit if another call opened the collecting batch', async () => {
      const { batches, collapser, getAll } = setUpNested(() => collapser.get('child')())
      const parent = getAll('parent')
      await clock.tick(12)
      const results = await clock.runAllTimers(Promise.all([parent, getAll('other')]))
      expect(results).to.eql([[right('parent')], [right('other')]])
      expect(batches).to.eql([['parent'], ['other', 'child']])
    })

    it('releases its permit if it joined a cache load that had already requested the key', async () => {
      const cache = R.makeCache({ ttlMs: 0 })
      const getCachedChild = () => R.withCache(cache, 'child')(collapser.get('child'))()
      const { collapser, getAll } = setUpNested(getCachedChild)
      const parent = trackResult(collapser.get('parent')())
      await clock.tick(12)
      const child = trackResult(getCachedChild())
      await clock.tick(10)
      expect([parent.result, child.result]).to.eql([right('parent'), right('child')])
      expect(await clock.runAllTimers(getAll('next'))).to.eql([right('next')])
    })
  })

  it('accepts a decorated source', async () => {
    const createSlowFirstAttempt = (keys) => (context) =>
      context.attempt === 1 ? createDelayedSource(5000)() : loadDoubles(keys)()
    const { batches, getAll } = setUp({}, (keys) =>
      pipe(createSlowFirstAttempt(keys), R.withTimeLimiter(10), R.withRetry()),
    )
    const results = getAll(1, 2)
    await clock.tick(1000)
    expect([await results, batches]).to.eql([[right(2), right(4)], [[1, 2]]])
  })
})
