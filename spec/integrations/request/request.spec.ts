import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  invalidateRequestCache,
  makeRequestCollapser,
  requestLog,
  runInRequest,
  withRequestCache,
  withRequestLog,
} from '../../../lib/integrations/request/index.ts'
import {
  createDelayedSource,
  rejectWithError,
  createLeftSource,
  neverSettle,
  runSequentially,
  resolveOk,
  right,
  createArray,
  useClock,
} from '../../support/tools.ts'

describe('request scope', () => {
  const clock = useClock()
  const createCounter = () => {
    let count = 0
    return async () => ++count
  }

  it('runs a call once for each key and request, even through a shared queue', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 1, maxQueueSize: 9 })
    const task = pipe(createCounter(), withRequestCache('key'), R.withBulkhead(bulkhead))
    const handleRequest = async () =>
      [...(await Promise.all([task(), task()])), await task()].map((result) => result.right)
    expect(await Promise.all(createArray(2, () => runInRequest(handleRequest)))).to.eql([
      [1, 1, 1],
      [2, 2, 2],
    ])
  })

  it('does not cache an error', () =>
    runInRequest(async () => {
      await withRequestCache(1)(rejectWithError)()
      const task = withRequestCache(1)(createCounter())
      expect(await task()).to.eql(right(1))
    }))

  it('reloads a key after invalidateRequestCache', () =>
    runInRequest(async () => {
      const task = withRequestCache(1)(createCounter())
      await task()
      invalidateRequestCache(1)
      expect(await task()).to.eql(right(2))
    }))

  it('creates a separate cache for a nested request', () =>
    runInRequest(async () => {
      const task = withRequestCache(1)(createCounter())
      await task()
      expect(await runInRequest(task)).to.eql(right(2))
      expect(await task()).to.eql(right(1))
    }))

  it('neither caches nor logs outside a request', async () => {
    invalidateRequestCache(1)
    expect(
      await runSequentially(2, pipe(createCounter(), withRequestCache(1), withRequestLog('count'))),
    ).to.eql([right(1), right(2)])
    expect(requestLog()).to.eql([])
  })

  it('logs the name, outcome and duration of each call of the current request', async () => {
    const handleRequest = async (name) => {
      for (const source of [
        createDelayedSource(10),
        createLeftSource({ _tag: 'Gone' }),
        createLeftSource('text'),
        neverSettle,
      ])
        void withRequestLog(name)(source)()
      await pipe(neverSettle, withRequestLog('late'), R.withTimeLimiter(30))()
      return requestLog()
    }
    const [log] = await clock.runAllTimers(
      Promise.all(['a', 'b'].map((name) => runInRequest(() => handleRequest(name)))),
    )
    expect(log).to.eql([
      { name: 'a', outcome: 'Succeeded', durationMs: 10 },
      { name: 'a', outcome: 'Gone', durationMs: 0 },
      { name: 'a', outcome: 'Failed', durationMs: 0 },
      { name: 'a', outcome: 'Running', durationMs: 30 },
      { name: 'late', outcome: 'TimedOut', durationMs: 30 },
    ])
  })

  it('logs at most 1000 calls', () =>
    runInRequest(async () => {
      expect((await runSequentially(1001, withRequestLog('call')(resolveOk))).at(-1)).to.eql(right('ok'))
      expect(requestLog()).to.have.length(1000)
    }))

  it('batches within a request only', async () => {
    const source = sinon.spy((keys) => async () => new Map(keys.map((key) => [key, key])))
    const collapser = makeRequestCollapser(source)
    const [first, second] = [collapser.get(1), collapser.get(2)]
    const handleRequest = () => Promise.all([first(), second()])
    await Promise.all([runInRequest(handleRequest), runInRequest(handleRequest), handleRequest()])
    expect(source.args.map(([keys]) => keys)).to.eql([[1, 2], [1, 2], [1], [2]])
  })

  it('validates the options of a request collapser when it is created', () => {
    expect(() => makeRequestCollapser(() => resolveOk, { windowMs: -1 })).to.throw('windowMs')
  })
})
