import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { scripted } from '../../../lib/integrations/testing/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createDelayedSource,
  startCancellable,
  recordEvents,
  neverSettle,
  left,
  createDeferredSource,
  right,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('hedge', () => {
  const clock = useClock()
  const setUp = (options) => {
    const hedge = R.makeHedge(options)
    return { hedge, startCall: (source) => trackResult(R.withHedge(hedge)(source)()) }
  }

  it('starts an attempt after each delayMs until the first success cancels the others', async () => {
    const { hedge, startCall } = setUp({ delayMs: 10 })
    const events = recordEvents(hedge)
    const source = scripted(['hang', { value: 'second', afterMs: 50 }, 'hang'])
    const hedged = startCall(source)
    await clock.tick(60)
    expect([hedged.result, hedged.at, clock.countTimers()]).to.eql([right('second'), 60, 0])
    expect(source.calls.map(({ attempt, signal }) => [attempt, signal.aborted])).to.eql([
      [1, true],
      [2, false],
      [3, true],
    ])
    expect(events).to.eql([
      { _tag: 'Hedged', attempt: 2 },
      { _tag: 'Hedged', attempt: 3 },
      { _tag: 'Won', attempt: 2 },
    ])
    expect(hedge.metrics()).to.eql({ delayMs: 10, calls: 1, hedged: 2, refused: 0, won: 1 })
  })

  const scenarios = {
    'does not hedge a call that succeeds before delayMs': [[{ value: 1, afterMs: 9 }], right(1), 9],
    'does not retry a call that fails before delayMs': [[{ error: 'first', afterMs: 9 }], left('first'), 9],
    'waits for a success after a failure': [
      [
        { error: 'first', afterMs: 15 },
        { value: 2, afterMs: 8 },
      ],
      right(2),
      18,
    ],
    'returns the first failure when all attempts fail': [
      [
        { error: 'first', afterMs: 15 },
        { error: 'second', afterMs: 8 },
      ],
      left('first'),
      18,
    ],
    'prefers a dependency failure to a local rejection': [
      [{ error: 'first', afterMs: 15 }, { error: { _tag: 'BulkheadFull' } }],
      left('first'),
      15,
    ],
    'returns a client error immediately': [
      ['hang', { error: { transient: false } }],
      left({ transient: false }),
      10,
    ],
  }

  for (const [name, [steps, expectedResult, expectedAt]] of Object.entries(scenarios)) {
    it(name, async () => {
      const source = scripted(steps)
      const hedged = setUp({ delayMs: 10, maxAttempts: 2 }).startCall(source)
      await clock.tick(100)
      expect([hedged.result, hedged.at, source.calls.length]).to.eql([
        expectedResult,
        expectedAt,
        steps.length,
      ])
    })
  }

  it('cancels every attempt when the call is cancelled', async () => {
    const source = createDeferredSource()
    const call = startCancellable(R.withHedge(R.makeHedge({ delayMs: 10 }))(source))
    await clock.tick(15)
    call.abort()
    await clock.tick(100)
    expect([call.tag, ...source.calls.map(({ context }) => context.signal.aborted)]).to.eql([
      'Cancelled',
      true,
      true,
    ])
  })

  it('completes once when cancelling an attempt also cancels the call', async () => {
    const [inner, outer] = [R.makeBulkhead(), R.makeCircuitBreaker()]
    const hedged = R.withHedge(R.makeHedge({ delayMs: 10 }))(
      R.withBulkhead(inner)(scripted(['hang', { value: 1 }])),
    )
    const call = startCancellable(R.withCircuitBreaker(outer)(hedged))
    let finishedCount = 0
    inner.subscribe(({ _tag }) => _tag === 'Finished' && ++finishedCount === 2 && call.abort())
    await clock.tick(10)
    expect(outer.metrics().running).to.equal(0)
  })

  it('does not count a cancelled attempt as a failure', async () => {
    const breaker = R.makeCircuitBreaker()
    setUp({ delayMs: 10 }).startCall(R.withCircuitBreaker(breaker)(scripted(['hang', { value: 1 }])))
    await clock.tick(10)
    expect(breaker.metrics()).to.include({ succeeded: 1, failed: 0, ignored: 1 })
  })

  it('derives delayMs from recent latencies only after warmUpCalls successes', async () => {
    const { hedge, startCall } = setUp({ warmUpCalls: 5 })
    const delays = []
    for (const [count, ms] of [
      [4, 20],
      [1, 20],
      [1000, 5],
    ]) {
      createArray(count, () => startCall(createDelayedSource(ms)))
      await clock.tick(ms)
      delays.push(hedge.metrics().delayMs)
    }
    expect([delays, hedge.metrics().hedged]).to.eql([[Infinity, 21, 6], 0])
  })

  it('limits extra attempts to its retry budget during an outage', async () => {
    const { hedge, startCall } = setUp({ delayMs: 10 })
    createArray(500, () => startCall(neverSettle))
    await clock.tick(100)
    expect(hedge.metrics().hedged).to.equal(10)
  })

  it('reduces p99.9 latency 50-fold with at most 6% extra attempts when 2% of calls are slow', async () => {
    const random = createSeededRandom(7)
    const { hedge, startCall } = setUp({})
    const source = () => createDelayedSource(random() < 0.02 ? 500 + 1500 * random() : 8 + 5 * random())()
    const calls = []
    for (let ms = 0; ms < 10_000; ms += 10) {
      calls.push(...createArray(10, () => [ms, startCall(source)]))
      await clock.tick(10)
    }
    await clock.tick(2000)
    const latencies = calls.map(([startedAt, { at }]) => at - startedAt).toSorted((a, b) => a - b)
    // Without a hedge, p99.9 is the 95th percentile of the slow calls: 500 + 0.95 * 1500 = 1925 ms.
    expect(latencies[9989]).to.be.at.most(1925 / 50)
    expect(hedge.metrics().hedged).to.be.at.most(600)
  })
})
