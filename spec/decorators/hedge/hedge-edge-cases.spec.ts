import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { scripted } from '../../../lib/integrations/testing/index.ts'
import {
  createArray,
  createDeferredSource,
  createDelayedSource,
  delay,
  getTags,
  neverSettle,
  recordEvents,
  resolveOk,
  right,
  startCancellable,
  trackResult,
  useClock,
} from '../../support/tools.ts'

describe('hedge edge cases', () => {
  const clock = useClock()
  const startCall = (hedge, source) => trackResult(R.withHedge(hedge)(source)())
  /** Runs the source at the index of the attempt. */
  const runByAttempt =
    (...sources) =>
    (context) =>
      sources[context.attempt - 1](context)

  it('names its kind and the expected budget in a validation error', () => {
    expect(() => R.makeHedge({ budget: {} })).to.throw(
      'Hedge: budget must be the result of makeRetryBudget()',
    )
  })

  it('reports an attempt that the budget refuses', async () => {
    const hedge = R.makeHedge({ delayMs: 10, budget: R.makeRetryBudget({ burst: 1 }) })
    const events = recordEvents(hedge)
    startCall(hedge, neverSettle)
    await clock.tick(20)
    expect(events).to.eql([
      { _tag: 'Hedged', attempt: 2 },
      { _tag: 'Refused', attempt: 3 },
    ])
    expect(hedge.metrics()).to.include({ hedged: 1, refused: 1 })
  })

  it('counts no win if the first attempt succeeds', async () => {
    const hedge = R.makeHedge({ delayMs: 10 })
    await clock.runAllTimers(R.withHedge(hedge)(createDelayedSource(15))())
    expect(hedge.metrics()).to.include({ hedged: 1, won: 0 })
  })

  it('takes no latency sample from a failed call', async () => {
    const hedge = R.makeHedge({ warmUpCalls: 1 })
    await clock.runAllTimers(R.withHedge(hedge)(scripted([{ error: 'down', afterMs: 5 }]))())
    expect(hedge.metrics().delayMs).to.equal(Infinity)
  })

  it('tells a cancelled attempt that another attempt won', async () => {
    const source = scripted(['hang', { value: 1 }])
    startCall(R.makeHedge({ delayMs: 10 }), source)
    await clock.tick(10)
    expect(source.calls[0].signal.reason).to.equal('Another attempt won')
  })

  it('starts no attempt if a listener of Hedged cancels the call', async () => {
    const [hedge, bulkhead] = [R.makeHedge({ delayMs: 10 }), R.makeBulkhead()]
    const source = scripted(['hang'])
    const call = startCancellable(R.withHedge(hedge)(R.withBulkhead(bulkhead)(source)))
    hedge.subscribe(() => call.abort())
    await clock.tick(50)
    expect([call.tag, source.calls.length, bulkhead.metrics().running]).to.eql(['Cancelled', 1, 0])
  })

  describe('with responses', () => {
    /** Returns the status of the result, and whether each response has been closed. */
    const runResponses = async (...statuses) => {
      const responses = statuses.map((status) => new Response('body', { status }))
      const source = scripted(responses.map((value) => ({ value, afterMs: 15 })))
      const result = await clock.runAllTimers(
        R.withHedge(R.makeHedge({ delayMs: 10, maxAttempts: 2 }))(source)(),
      )
      return [result.right.status, responses.map(({ bodyUsed }) => bodyUsed)]
    }

    it('closes a failed response when a later attempt succeeds', async () =>
      expect(await runResponses(429, 200)).to.eql([200, [true, false]]))

    it('closes every failed response except the one that it returns', async () =>
      expect(await runResponses(429, 429)).to.eql([429, [false, true]]))
  })

  describe('with a non-idempotent operation', () => {
    it('cancels the other attempts when one starts the operation', async () => {
      const [first, operation] = [createDeferredSource(), createDeferredSource()]
      const call = startCall(R.makeHedge({ delayMs: 10 }), runByAttempt(first, R.unrepeatable(operation)))
      await clock.tick(10)
      expect([first, operation].map(({ calls }) => calls[0].context.signal.aborted)).to.eql([true, false])
      operation.calls[0].resolve('written')
      await clock.tick()
      expect(call.result).to.eql(right('written'))
    })

    it('withdraws no token for an attempt that it may not start', async () => {
      const hedge = R.makeHedge({ delayMs: 10 })
      const events = recordEvents(hedge)
      startCall(hedge, R.unrepeatable(neverSettle))
      await clock.tick(50)
      expect(events).to.eql([])
    })

    it('denies the operation to the remaining work of a failed attempt', async () => {
      const operation = sinon.spy(resolveOk)
      const lateCalls = []
      const failBeforeOperation = async () => {
        void delay(20).then(() => lateCalls.push(trackResult(R.unrepeatable(operation)())))
        await delay(15)
        throw new Error('down')
      }
      startCall(R.makeHedge({ delayMs: 10, maxAttempts: 2 }), runByAttempt(failBeforeOperation, neverSettle))
      await clock.tick(20)
      expect([getTags(lateCalls), operation.callCount]).to.eql([['Cancelled'], 0])
    })

    it('leaves the operation to the last of three attempts when the call is cancelled', async () => {
      const startedBy = []
      const source = async ({ attempt }) => {
        await delay(50)
        return R.unrepeatable(async () => startedBy.push(attempt))()
      }
      const call = startCancellable(R.withHedge(R.makeHedge({ delayMs: 10 }))(source))
      await clock.tick(25)
      call.abort()
      await clock.tick(100)
      expect(startedBy).to.eql([3])
    })

    it('keeps its running attempt when a cache load of a failed attempt starts the operation', async () => {
      const cache = R.makeCache({ ttlMs: 1000 })
      const operation = sinon.spy(resolveOk)
      const load = R.withCache(cache, 'key')(() => delay(20).then(() => R.unrepeatable(operation)()))
      // Another caller keeps the load alive after the first attempt has timed out.
      const call = startCall(
        R.makeHedge({ delayMs: 10, maxAttempts: 2 }),
        runByAttempt(R.withTimeLimiter(15)(load), createDelayedSource(20)),
      )
      void load()
      await clock.tick(30)
      expect([operation.callCount, call.result]).to.eql([1, right('ok')])
    })
  })

  describe('with a learned delay', () => {
    const recordLatencies = async (hedge, count, latencyMs) => {
      createArray(count, () => startCall(hedge, createDelayedSource(latencyMs)))
      await clock.tick(latencyMs)
      return hedge.metrics().delayMs
    }

    it('recomputes the quantile once a tenth of its samples are new', async () => {
      const hedge = R.makeHedge({ warmUpCalls: 20, quantile: 0.99, maxAttempts: 1 })
      const delays = [
        await recordLatencies(hedge, 20, 10),
        await recordLatencies(hedge, 1, 50),
        await recordLatencies(hedge, 1, 50),
      ]
      expect(delays).to.eql([11, 11, 51])
    })

    it('applies an updated quantile immediately', async () => {
      const hedge = R.makeHedge({ warmUpCalls: 20, maxAttempts: 1 })
      await recordLatencies(hedge, 15, 10)
      const before = await recordLatencies(hedge, 5, 50)
      hedge.update({ quantile: 0.5 })
      expect([before, hedge.metrics().delayMs]).to.eql([51, 11])
    })
  })
})
