import { once } from 'node:events'
import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  recordEvents,
  rejectWithError,
  neverSettle,
  left,
  createDeferredSource,
  right,
  getTag,
  useClock,
  useServers,
  trackResult,
} from '../../support/tools.ts'

describe('time limiter', () => {
  const clock = useClock()

  it('ends a call at timeoutMs with TimedOut as both its error and its abort reason', async () => {
    const source = createDeferredSource()
    const call = trackResult(
      R.withTimeLimiter(R.makeTimeLimiter({ name: 'stock', timeoutMs: 100 }))(source)(),
    )
    await clock.tick(99)
    expect(call.tag).to.equal('pending')
    await clock.tick(1)
    const message = 'Time limiter "stock" expired after 100 ms'
    expect(call.result).to.eql(left({ _tag: 'TimedOut', message, name: 'stock', timeoutMs: 100 }))
    expect(source.calls[0].context.signal.reason).to.equal(call.result.left)
  })

  it('sets no timer for a timeoutMs of Infinity', () => {
    const source = createDeferredSource()
    void R.withTimeLimiter(Infinity)(source)()
    expect(clock.countTimers()).to.equal(0)
    expect(source.calls[0].context.remainingMs()).to.equal(Infinity)
  })

  it('throws for a timeoutMs of 0', () => {
    expect(() => R.withTimeLimiter(0)).to.throw('timeoutMs must be a number above 0')
  })

  for (const [inner, outer] of [
    [50, 100],
    [100, 50],
  ]) {
    it(`applies the earlier deadline of ${inner} ms inside ${outer} ms`, async () => {
      const source = createDeferredSource()
      const call = trackResult(pipe(source, R.withTimeLimiter(inner), R.withTimeLimiter(outer))())
      await clock.tick(10)
      expect(source.calls[0].context.remainingMs()).to.equal(40)
      await clock.tick(40)
      expect(call.result.left.timeoutMs).to.equal(50)
      expect(clock.countTimers()).to.equal(0)
    })
  }

  it('returns TimedOut even if an inner layer recovers from the cancellation', async () => {
    const task = pipe(
      R.fromPromise(neverSettle),
      R.recover('Cancelled', () => 'hidden'),
      R.withTimeLimiter(10),
    )
    expect(getTag(await clock.runAllTimers(task()))).to.equal('TimedOut')
  })

  it('applies an update to later calls only', async () => {
    const limiter = R.makeTimeLimiter({ timeoutMs: 100 })
    const task = R.withTimeLimiter(limiter)(createDelayedSource(50))
    const first = task()
    limiter.update({ timeoutMs: 10 })
    expect((await clock.runAllTimers(Promise.all([first, task()]))).map(getTag)).to.eql(['Right', 'TimedOut'])
  })

  it('reports every outcome except a cancellation in its events and metrics', async () => {
    const limiter = R.makeTimeLimiter({ timeoutMs: 100 })
    const events = recordEvents(limiter)
    for (const source of [createDelayedSource(10), createDelayedSource(20, rejectWithError), neverSettle])
      void R.withTimeLimiter(limiter)(source)()
    startCancellable(R.withTimeLimiter(limiter)(neverSettle)).abort()
    await clock.tick(100)
    expect(events).to.eql([
      { _tag: 'Succeeded', durationMs: 10 },
      { _tag: 'Failed', durationMs: 20, error: { _tag: 'Failed', message: 'boom', cause: testError } },
      { _tag: 'TimedOut', timeoutMs: 100 },
    ])
    expect(limiter.metrics()).to.eql({ succeeded: 1, failed: 1, timedOut: 1 })
  })
})

describe('time limiter on a real socket', () => {
  const serve = useServers()

  it('closes the socket of a fetch that times out', async () => {
    let closed
    const url = await serve((request, response) => {
      if (request.url === '/warm') response.end()
      else closed = once(request.socket, 'close')
    })
    await fetch(`${url}/warm`)
    expect(getTag(await R.withTimeLimiter(200)(({ signal }) => fetch(url, { signal }))())).to.equal(
      'TimedOut',
    )
    expect(await closed).to.eql([false])
  })

  it('leaves a body readable after success', async () => {
    let endResponse
    const url = await serve((_request, response) => {
      response.write('a')
      endResponse = () => response.end('b')
    })
    const { right: response } = await R.withTimeLimiter(5000)(({ signal }) => fetch(url, { signal }))()
    endResponse()
    expect(right(await response.text())).to.eql(right('ab'))
  })
})
