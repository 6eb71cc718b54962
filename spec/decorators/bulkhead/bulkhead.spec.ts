import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  startCancellable,
  recordEvents,
  rejectWithError,
  neverSettle,
  left,
  createDeferredSource,
  resolveOk,
  getTag,
  getTags,
  throwError,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

const setUp = (options) => {
  const bulkhead = R.makeBulkhead({ name: 'stock', maxConcurrentCalls: 1, ...options })
  const decorate = R.withBulkhead(bulkhead)
  return { bulkhead, decorate, startCall: (source) => trackResult(decorate(source)()) }
}

describe('bulkhead', () => {
  const clock = useClock()

  it('rejects a call immediately when no permit is available', async () => {
    const { bulkhead, startCall } = setUp({ maxConcurrentCalls: 3 })
    const calls = [resolveOk, rejectWithError, throwError, resolveOk].map(startCall)
    expect(bulkhead.metrics()).to.eql({
      limit: 3,
      running: 3,
      orphaned: 0,
      available: 0,
      queued: 0,
      admitted: 3,
      refused: 1,
    })
    await clock.tick()
    expect(calls[3].result).to.eql(
      left({ _tag: 'BulkheadFull', message: 'Bulkhead "stock" is full', name: 'stock' }),
    )
  })

  it('releases the permit when a call resolves, rejects or throws', async () => {
    const { bulkhead, startCall } = setUp({ maxConcurrentCalls: 3 })
    for (const source of [resolveOk, rejectWithError, throwError, resolveOk]) startCall(source)
    await clock.tick()
    expect(bulkhead.metrics()).to.include({ running: 0, available: 3 })
  })

  it('admits up to maxQueueSize queued calls in FIFO order', async () => {
    const { bulkhead, startCall } = setUp({ maxQueueSize: 2 })
    const calls = createArray(4, () => startCall(createDelayedSource(10)))
    expect(bulkhead.metrics().queued).to.equal(2)
    await clock.tick(10)
    calls.push(startCall(createDelayedSource(10)))
    await clock.tick(100)
    expect(calls.map(({ tag, at }) => `${tag} ${at}`)).to.eql([
      'Right 10',
      'Right 20',
      'Right 30',
      'BulkheadFull 0',
      'Right 40',
    ])
  })

  it('defaults maxQueueSize to 1000 if maxWaitMs is set', () => {
    const { bulkhead } = setUp({ maxWaitMs: 15 })
    expect(bulkhead.options.maxQueueSize).to.equal(1000)
  })

  it('rejects a queued call after maxWaitMs', async () => {
    const { startCall } = setUp({ maxWaitMs: 15 })
    const calls = createArray(3, () => startCall(createDelayedSource(10)))
    await clock.tick(20)
    expect(calls.map(({ tag, at }) => `${tag} ${at}`)).to.eql(['Right 10', 'Right 20', 'BulkheadFull 15'])
    expect(clock.countTimers()).to.equal(0)
  })

  it('does not queue with a maxWaitMs of 0', () => {
    const { bulkhead, startCall } = setUp({ maxWaitMs: 0 })
    createArray(2, () => startCall(neverSettle))
    expect(bulkhead.metrics()).to.include({ queued: 0, refused: 1 })
  })

  it('removes a cancelled call from any position in the queue', async () => {
    const { bulkhead, decorate } = setUp({ maxWaitMs: 1000 })
    const started = []
    const calls = createArray(6, (id) => startCancellable(decorate(async () => started.push(id))))
    for (const id of [3, 1, 5]) calls[id].abort()
    expect(bulkhead.metrics()).to.include({ queued: 2, refused: 0 })
    await clock.tick()
    expect(started).to.eql([0, 2, 4])
    expect(getTags(calls)).to.eql(['Right', 'Cancelled', 'Right', 'Cancelled', 'Right', 'Cancelled'])
    expect(clock.countTimers()).to.equal(0)
  })

  it('reassigns a permit whose call is cancelled just after the grant', async () => {
    const { bulkhead, decorate, startCall } = setUp({ maxConcurrentCalls: 0, maxQueueSize: 2 })
    const source = sinon.spy(resolveOk)
    const calls = [startCancellable(decorate(source)), startCall(resolveOk)]
    bulkhead.update({ maxConcurrentCalls: 1 })
    calls[0].abort()
    await clock.tick()
    expect([...getTags(calls), source.called]).to.eql(['Cancelled', 'Right', false])
    expect(bulkhead.metrics()).to.include({ running: 0, admitted: 1 })
  })

  it('holds the permit of cancelled work until it settles', async () => {
    const { bulkhead, decorate, startCall } = setUp({ maxQueueSize: 1 })
    const first = startCancellable(decorate(createDelayedSource(50, rejectWithError)))
    const second = startCall(resolveOk)
    first.abort()
    await clock.tick(49)
    expect(getTags([first, second])).to.eql(['Cancelled', 'pending'])
    expect(bulkhead.metrics()).to.include({ running: 1, orphaned: 1 })
    await clock.tick(1)
    expect(second.tag).to.equal('Right')
    expect(clock.countTimers()).to.equal(0)
  })

  it('reclaims the permit of an orphan once, after orphanTimeoutMs', async () => {
    const { bulkhead, decorate, startCall } = setUp({ maxQueueSize: 1, orphanTimeoutMs: 100 })
    const source = createDeferredSource()
    void pipe(source, decorate, R.withTimeLimiter(10))()
    startCall(source)
    await clock.tick(109)
    expect(source.calls).to.have.length(1)
    await clock.tick(1)
    expect(source.calls).to.have.length(2)
    source.calls[0].resolve()
    await clock.tick()
    expect(bulkhead.metrics()).to.include({ running: 1, orphaned: 0 })
  })

  it('reclaims the permit of an orphan without a timer if the queue is empty', async () => {
    const { bulkhead, decorate, startCall } = setUp({ orphanTimeoutMs: 100 })
    startCancellable(decorate(neverSettle)).abort()
    expect(clock.countTimers()).to.equal(0)
    await clock.tick(100)
    startCancellable(decorate(neverSettle)).abort()
    expect(bulkhead.metrics().admitted).to.equal(2)
    await clock.tick(100)
    expect(bulkhead.metrics().running).to.equal(0)
    expect(startCall(resolveOk).tag).to.equal('pending')
  })

  it('keeps queued and running calls when its limits are updated', async () => {
    const { bulkhead, startCall } = setUp({ maxQueueSize: 9 })
    const calls = createArray(5, () => startCall(createDelayedSource(10)))
    bulkhead.update({ maxConcurrentCalls: 3 })
    bulkhead.update({ maxConcurrentCalls: 1, maxQueueSize: 0 })
    expect(bulkhead.metrics()).to.include({ running: 3, available: 0, queued: 2 })
    await clock.tick(100)
    expect(calls.map((call) => call.at)).to.eql([10, 10, 10, 20, 30])
  })

  it('emits an event for each admission, enqueue, rejection and completion', async () => {
    const { bulkhead, startCall } = setUp({ maxQueueSize: 1 })
    const events = recordEvents(bulkhead)
    createArray(3, () => startCall(resolveOk))
    await clock.tick()
    expect(getTags(events)).to.eql(['Admitted', 'Queued', 'Refused', 'Finished', 'Admitted', 'Finished'])
  })

  it('drains a long queue of synchronous rejections without a stack overflow', async () => {
    const { decorate } = setUp({ maxQueueSize: 30_000 })
    const breaker = R.makeCircuitBreaker()
    breaker.transitionTo('forced-open')
    void decorate(resolveOk)()
    const results = await Promise.all(
      createArray(30_000, () => pipe(resolveOk, R.withCircuitBreaker(breaker), decorate)()),
    )
    expect(new Set(results.map(getTag))).to.eql(new Set(['CircuitOpen']))
  })
})
