import { expect } from 'chai'
import sinon from 'sinon'
import { Scope } from '../../../lib/core/execution/scope.ts'
import { beginQueueWait, detachScope, getExecutionTime } from '../../../lib/core/execution/scope-timing.ts'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  startCancellable,
  neverSettle,
  left,
  createDeferredSource,
  resolveOk,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('a waiting call', () => {
  const clock = useClock()

  it('is dequeued by priority, with an unknown priority treated as normal', async () => {
    const limiter = R.makeAdaptiveLimiter({ maxLimit: 1 })
    const order = []
    const calls = ['normal', 'low', 'urgent', 'high'].map((priority) =>
      R.withAdaptiveLimiter(limiter)(createDelayedSource(1, () => order.push(priority)))({ priority }),
    )
    await clock.runAllTimers(Promise.all(calls))
    expect(order).to.eql(['normal', 'high', 'urgent', 'low'])
  })

  it('adds no execution time to the enclosing scope until its own scope is detached', () => {
    const outer = new Scope()
    const inner = new Scope(outer)
    const measureExecutionMs = (ms) => {
      const before = getExecutionTime(outer)
      clock.tickSync(ms)
      outer.resume()
      return getExecutionTime(outer) - before
    }
    beginQueueWait(inner)
    expect(measureExecutionMs(10)).to.equal(0)
    detachScope(detachScope(inner))
    expect(measureExecutionMs(10)).to.equal(10)
  })

  it('excludes the queue time of a shared load from timeout attribution', async () => {
    const countFailures = async (queuedMs) => {
      const [breaker, bulkhead] = [
        R.makeCircuitBreaker(),
        R.makeBulkhead({ maxConcurrentCalls: 1, maxQueueSize: 1 }),
      ]
      const load = R.withCache(R.makeCache({ ttlMs: 0 }), 1)(R.withBulkhead(bulkhead)(neverSettle))
      void R.withBulkhead(bulkhead)(createDelayedSource(queuedMs))()
      await clock.runAllTimers(R.withCircuitBreaker(breaker)(R.withTimeLimiter(150)(load))())
      return breaker.metrics().failed
    }
    expect([await countFailures(100), await countFailures(50)]).to.eql([0, 1])
  })

  it('closes the Response of a shared failure only if no other caller received it', async () => {
    const isResponseClosed = async (callerCount) => {
      const [cache, response] = [R.makeCache({ ttlMs: 0 }), new Response('no', { status: 500 })]
      const task = R.withCache(cache, 1)(async () => left({ cause: { response } }))
      const retried = startCancellable(R.withRetry({ backoff: 10 })(task))
      createArray(callerCount - 1, task)
      await clock.tick()
      retried.abort()
      return response.bodyUsed
    }
    expect([await isResponseClosed(1), await isResponseClosed(2)]).to.eql([true, false])
  })

  it('fails if it waits for its own load through nested tasks', async () => {
    const cache = R.makeCache({ ttlMs: 0 })
    const inner = R.withTimeLimiter(Infinity)(R.withCache(cache, 1)(resolveOk))
    const call = trackResult(R.withCache(cache, 1)((context) => resolveOk().then(() => inner(context)))())
    await clock.tick()
    expect(call.result.left).to.include({ _tag: 'Failed', transient: false })
  })

  it('prevents the eviction of its keyed bulkhead for a new key', async () => {
    const bulkheads = R.keyed((name) => R.makeBulkhead({ name, maxConcurrentCalls: 1, maxQueueSize: 1 }), {
      maxKeys: 1,
    })
    createArray(2, R.withBulkhead(bulkheads.get('a'))(neverSettle))
    expect((await R.withBulkhead(bulkheads.get('b'))(resolveOk)()).left).to.include({
      _tag: 'BulkheadFull',
      name: 'b',
    })
  })

  it('gets a grace period equal to the delay of a late timer, up to 250 ms', async () => {
    for (const [lateMs, graceMs] of [
      [2, 0],
      [3, 3],
      [1000, 250],
    ]) {
      const call = trackResult(R.withTimeLimiter(10)(createDeferredSource())())
      clock.advanceWithoutTimers(10 + lateMs)
      const unblockedAt = performance.now()
      await clock.tick(1000)
      expect(call.at - unblockedAt, `${lateMs}`).to.equal(graceMs)
    }
  })

  it('clears timers whose handles are numbers, as in browsers', async () => {
    const [originalSetTimeout, timers] = [setTimeout, []]
    sinon.stub(globalThis, 'setTimeout').callsFake((...args) => timers.push(originalSetTimeout(...args)))
    sinon.stub(globalThis, 'clearTimeout')
    const results = [await R.withTimeLimiter(10)(resolveOk)(), await R.withTimeLimiter(10)(resolveOk)()]
    expect([results.map(({ right }) => right), clearTimeout.args]).to.eql([
      ['ok', 'ok'],
      [[1], [2]],
    ])
  })
})
