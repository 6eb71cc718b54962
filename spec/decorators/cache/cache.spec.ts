import { Readable } from 'node:stream'
import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  recordEvents,
  rejectWithError,
  createLeftSource,
  neverSettle,
  left,
  createDeferredSource,
  resolveOk,
  right,
  getTag,
  getTags,
  throwError,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('cache', () => {
  const clock = useClock()
  const createValueSource = (content) => async () => content

  const setUp = (options) => {
    const cache = R.makeCache({ ttlMs: 100, ...options })
    const createTask = (source, key = 'key') => R.withCache(cache, key)(source)
    return { cache, createTask, getOrLoad: (source, key) => createTask(source, key)() }
  }

  it('rejects and closes a single-consumer stream', async () => {
    const cancel = sinon.spy()
    const [node, generator] = [
      Readable.from(['a']),
      (async function* () {
        yield 'a'
      })(),
    ]
    for (const stream of [node, generator, new ReadableStream({ cancel })])
      expect((await setUp().getOrLoad(createValueSource(stream))).left.message).to.include(
        'the value is a stream',
      )
    expect([node.destroyed, (await generator.next()).done, cancel.called]).to.eql([true, true, true])
  })

  it('returns a reusable async iterable', async () => {
    const generator = (async function* () {
      yield 'a'
    })()
    const page = { [Symbol.asyncIterator]: () => generator }
    expect((await setUp().getOrLoad(createValueSource(page))).right).to.equal(page)
  })

  it('caches no 4xx Response except 404 and 410', async () => {
    const cachedStatuses = []
    for (const status of [200, 399, 400, 401, 403, 404, 410]) {
      const { cache, getOrLoad } = setUp()
      expect((await getOrLoad(createValueSource(new Response('', { status })))).right.status).to.equal(status)
      if (cache.metrics().size > 0) cachedStatuses.push(status)
    }
    expect(cachedStatuses).to.eql([200, 399, 404, 410])
  })

  it('serves any value, including a falsy one, until ttlMs expires', async () => {
    const { getOrLoad, createTask } = setUp()
    for (const content of [undefined, null, 0, false]) {
      await getOrLoad(createValueSource(content))
      await clock.tick(99)
      expect(await getOrLoad(resolveOk)).to.eql(right(content))
      expect(await createTask(resolveOk)({})).to.eql(right(content))
      await clock.tick(1)
    }
    expect(await getOrLoad(resolveOk)).to.eql(right('ok'))
  })

  it('does not cache an error', async () => {
    const { getOrLoad } = setUp()
    expect([await getOrLoad(createLeftSource('no')), await getOrLoad(resolveOk)]).to.eql([
      left('no'),
      right('ok'),
    ])
  })

  it('returns Cancelled for a cached key if the signal is already aborted', async () => {
    const { getOrLoad, createTask } = setUp()
    await getOrLoad(resolveOk)
    expect(getTag(await createTask(resolveOk)({ signal: AbortSignal.abort() }))).to.equal('Cancelled')
  })

  it('distinguishes the keys 1 and "1"', async () => {
    const { getOrLoad } = setUp()
    expect([
      await getOrLoad(createValueSource('number'), 1),
      await getOrLoad(createValueSource('text'), '1'),
    ]).to.eql([right('number'), right('text')])
  })

  it('throws for a key that is not a string or a number', () => {
    const { cache } = setUp()
    for (const key of [undefined, null, {}, NaN]) {
      expect(() => R.withCache(cache, key)).to.throw('Cache: key must be a string or a number')
      expect(() => cache.invalidate(key)).to.throw('Cache: key must be')
    }
  })

  it('continues a shared load after its first caller times out', async () => {
    const { createTask, getOrLoad } = setUp()
    const source = createDeferredSource()
    const calls = [
      trackResult(R.withTimeLimiter(10)(createTask(source))()),
      trackResult(getOrLoad(source)),
      startCancellable(createTask(source)),
    ]
    calls[2].abort()
    await clock.tick(20)
    const [{ context, resolve }] = source.calls
    expect([source.calls.length, context.signal.aborted, context.remainingMs()]).to.eql([1, false, Infinity])
    resolve('loaded')
    await clock.tick()
    expect(getTags(calls)).to.eql(['TimedOut', 'Right', 'Cancelled'])
    expect(await getOrLoad(resolveOk)).to.eql(right('loaded'))
  })

  it('cancels and discards a load when its last caller cancels', async () => {
    const { cache, createTask, getOrLoad } = setUp()
    const source = createDeferredSource()
    const recovered = R.recover('Cancelled', () => 'fallback')(R.fromPromise(source))
    for (const call of createArray(2, () => startCancellable(createTask(recovered)))) call.abort('gone')
    expect(source.calls[0].context.signal.reason).to.equal('gone')
    expect(cache.metrics()).to.include({ loading: 0, size: 0, loadFailures: 0 })
    expect(await getOrLoad(resolveOk)).to.eql(right('ok'))
  })

  it('completes a call once if it is cancelled as the load ends', async () => {
    const { cache, createTask } = setUp({ maxEntries: 1 })
    await createTask(resolveOk, 'old')()
    const bulkhead = R.makeBulkhead()
    const call = startCancellable(R.withBulkhead(bulkhead)(createTask(rejectWithError)))
    cache.subscribe(() => call.abort())
    await clock.tick()
    expect([call.tag, bulkhead.metrics().running]).to.eql(['Cancelled', 0])
  })

  it('prefers the value of a load that started after an earlier one exceeded maxLoadAgeMs', async () => {
    const { getOrLoad } = setUp({ maxLoadAgeMs: 50 })
    const source = createDeferredSource()
    const calls = []
    for (const waitMs of [50, 1, 0]) {
      calls.push(getOrLoad(source))
      await clock.tick(waitMs)
    }
    source.calls[1].resolve('new')
    source.calls[0].resolve('old')
    expect(await Promise.all(calls)).to.eql([right('old'), right('old'), right('new')])
    expect(await getOrLoad(resolveOk)).to.eql(right('new'))
  })

  it('serves the value of an older load until the newer load completes', async () => {
    const { getOrLoad } = setUp({ maxLoadAgeMs: 50 })
    void getOrLoad(createDelayedSource(80, createValueSource('old')))
    await clock.tick(60)
    void getOrLoad(createDelayedSource(80, createValueSource('new')))
    await clock.tick(20)
    expect(await getOrLoad(resolveOk)).to.eql(right('old'))
    await clock.tick(60)
    expect(await getOrLoad(resolveOk)).to.eql(right('new'))
  })

  it('caches the value of an older load if a newer load fails', async () => {
    const { getOrLoad } = setUp({ maxLoadAgeMs: 50 })
    void getOrLoad(createDelayedSource(80, createValueSource('old')))
    await clock.tick(60)
    await getOrLoad(rejectWithError)
    await clock.tick(20)
    expect(await getOrLoad(resolveOk)).to.eql(right('old'))
  })

  for (const [name, removeEntry] of [
    ['invalidate', (cache) => cache.invalidate('key')],
    ['clear', (cache) => cache.clear()],
  ]) {
    it(`${name} discards both the cached value and the value of a pending load`, async () => {
      const { cache, getOrLoad } = setUp()
      await getOrLoad(createValueSource('first'))
      removeEntry(cache)
      const early = getOrLoad(createDelayedSource(20, createValueSource('early')))
      removeEntry(cache)
      const late = getOrLoad(createDelayedSource(10, createValueSource('late')))
      expect(await clock.runAllTimers(Promise.all([early, late]))).to.eql([right('early'), right('late')])
      expect(await getOrLoad(resolveOk)).to.eql(right('late'))
    })
  }

  it('evicts values in LRU order without affecting pending loads', async () => {
    const { cache, getOrLoad } = setUp({ maxEntries: 2 })
    const events = recordEvents(cache)
    const slow = sinon.spy(createDelayedSource(10))
    void getOrLoad(slow, 'slow')
    for (const key of ['a', 'b', 'a', 'c']) await getOrLoad(resolveOk, key)
    await clock.runAllTimers(getOrLoad(slow, 'slow'))
    cache.update({ maxEntries: 1 })
    expect(events.filter((event) => event._tag === 'Evicted').map((event) => event.key)).to.eql([
      'b',
      'a',
      'c',
    ])
    expect(slow.callCount).to.equal(1)
    expect(cache.metrics()).to.eql({
      size: 1,
      loading: 0,
      hits: 1,
      staleHits: 0,
      misses: 5,
      loads: 4,
      loadFailures: 0,
      evictions: 3,
    })
  })

  it('reduces the TTL by ttlJitter', async () => {
    sinon.stub(Math, 'random').returns(0.5)
    const { getOrLoad } = setUp({ ttlJitter: 0.2 })
    await getOrLoad(createValueSource(1))
    await clock.tick(89)
    expect(await getOrLoad(createValueSource(2))).to.eql(right(1))
    await clock.tick(1)
    expect(await getOrLoad(createValueSource(2))).to.eql(right(2))
  })

  it('applies an updated ttlMs to cached values', async () => {
    const { cache, getOrLoad } = setUp({ ttlJitter: 0.2 })
    await getOrLoad(createValueSource(2))
    cache.update({ ttlMs: 0 })
    expect(await getOrLoad(createValueSource(3))).to.eql(right(3))
  })

  it('serves a stale value while one load refreshes it', async () => {
    const { cache, getOrLoad } = setUp({ staleWhileRevalidateMs: 50 })
    await getOrLoad(createValueSource('old'))
    await clock.tick(100)
    const refresh = sinon.spy(createDelayedSource(10, createValueSource('new')))
    expect([await getOrLoad(refresh), await getOrLoad(refresh)]).to.eql([right('old'), right('old')])
    await clock.tick(10)
    expect([await getOrLoad(resolveOk), refresh.callCount, clock.countTimers()]).to.eql([right('new'), 1, 0])
    await clock.tick(150)
    expect(await getOrLoad(resolveOk)).to.eql(right('ok'))
    expect(cache.metrics().staleHits).to.equal(2)
  })

  it('keeps a stale value when a refresh fails or exceeds maxLoadAgeMs', async () => {
    const { cache, getOrLoad } = setUp({ staleWhileRevalidateMs: 1000, maxLoadAgeMs: 50 })
    await getOrLoad(createValueSource('old'))
    await clock.tick(100)
    await getOrLoad(rejectWithError)
    await clock.tick(100)
    const source = createDeferredSource()
    expect(await getOrLoad(source)).to.eql(right('old'))
    await clock.tick(50)
    expect(source.calls[0].context.signal.reason).to.equal('maxLoadAgeMs')
    expect(cache.metrics()).to.include({ loading: 0, loadFailures: 1 })
  })

  it('serves a stale value for a dependency failure within staleIfErrorMs', async () => {
    const { getOrLoad, createTask } = setUp({ staleIfErrorMs: 50 })
    await getOrLoad(createValueSource('old'))
    await clock.tick(149)
    expect(await getOrLoad(rejectWithError)).to.eql(right('old'))
    expect(await getOrLoad(createLeftSource({ transient: false }))).to.eql(left({ transient: false }))
    const call = startCancellable(createTask(neverSettle))
    call.abort()
    await clock.tick(1)
    expect([call.tag, getTag(await getOrLoad(rejectWithError))]).to.eql(['Cancelled', 'Failed'])
  })

  it('preloads with limited concurrency, continuing after a failure', async () => {
    const { cache, getOrLoad } = setUp()
    await getOrLoad(createValueSource('cached'), 0)
    const startedAt = []
    const load = (key) => {
      startedAt.push(performance.now())
      return key === 2 ? throwError() : createDelayedSource(10, createValueSource(key))
    }
    const errors = await clock.runAllTimers(cache.preload([0, 1, 2, 3, 4], load, { concurrency: 2 }))
    expect(errors).to.eql(new Map([[2, { _tag: 'Failed', message: 'boom', cause: testError }]]))
    expect(startedAt).to.eql([0, 0, 0, 10])
    expect(await getOrLoad(resolveOk, 4)).to.eql(right(4))
  })

  it('rejects a preload with an invalid key', async () => {
    const { cache } = setUp()
    expect(await cache.preload([null], () => resolveOk).catch((error) => error.message)).to.include(
      'key must be',
    )
  })

  it('emits an event for each miss, hit, failed load and stale hit', async () => {
    const { cache, getOrLoad } = setUp({ staleIfErrorMs: 50 })
    const events = recordEvents(cache)
    await getOrLoad(resolveOk)
    await getOrLoad(resolveOk)
    await clock.tick(100)
    await getOrLoad(createLeftSource('no'))
    expect(events).to.eql([
      { _tag: 'Miss', key: 'key' },
      { _tag: 'Hit', key: 'key' },
      { _tag: 'Miss', key: 'key' },
      { _tag: 'LoadFailed', key: 'key', error: 'no' },
      { _tag: 'StaleHit', key: 'key' },
    ])
  })
})

describe('a cache with a faulty loader', () => {
  const clock = useClock()

  it('backs off exponentially from failed refreshes until one succeeds', async () => {
    const cached = R.withCache(R.makeCache({ ttlMs: 10, staleWhileRevalidateMs: 1e6 }), 1)
    const loadedAt = []
    const source = () => ([1, 9].includes(loadedAt.push(performance.now())) ? resolveOk() : rejectWithError())
    for (let ms = 0; ms < 11_500; ms += 10) {
      await cached(source)()
      await clock.tick(10)
    }
    expect(loadedAt).to.eql([0, 10, 110, 310, 710, 1510, 3110, 6310, 11_310, 11_320, 11_420])
  })

  it('fails a load that requests its own key, directly or through another load', async () => {
    const cache = R.makeCache({ name: 'stock', ttlMs: 10 })
    const sameKeyTask = R.withCache(cache, 1)(resolveOk)
    const loads = [
      () => sameKeyTask(),
      (context) => resolveOk().then(() => sameKeyTask(context)),
      R.withCache(cache, 2)(R.flatMap(() => sameKeyTask)(resolveOk)),
    ]
    for (const load of loads) {
      const { left: error } = await R.withCache(cache, 1)(load)()
      expect(error.message).to.include('Cache "stock": a load waits for its own key')
      expect(cache.metrics().loading).to.equal(0)
    }
  })
})
