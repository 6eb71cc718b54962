import { expect } from 'chai'
import { GradientLimit } from '../../../lib/decorators/adaptive-limiter/gradient-limit.ts'
import { createArray, expectCloseTo } from '../../support/tools.ts'

const DEADLINE_MS = 1000
/** The latency at which the limit is stable, for the default baseline of 10 ms. */
const TARGET_MS = 14
const SPARSE = { isSparse: true }

describe('GradientLimit', () => {
  const setUp = (baselineMs = 10, concurrencyAtOverload = 0) => {
    const algorithm = new GradientLimit(baselineMs, concurrencyAtOverload, DEADLINE_MS)
    /** Returns the limit that follows a window of 20 samples with the geometric mean `latencyMs`. */
    const updateLimit = (limit, latencyMs, { isSparse = false, ...fields } = {}) => {
      const window = {
        logLatency: Math.log(latencyMs),
        meanLatencyMs: latencyMs,
        standardError: 0,
        sampleCount: 20,
        timeoutCount: 0,
        ...fields,
      }
      return algorithm.computeNextLimit(limit, window, isSparse, DEADLINE_MS)
    }
    const repeatWindow = (count, ...window) => createArray(count, () => updateLimit(...window))
    /** Feeds each limit back through `getLatencyMs`, and returns the sequence of limits. */
    const runClosedLoop = (limit, count, getLatencyMs, fields) =>
      createArray(count, () => (limit = updateLimit(limit, getLatencyMs(limit), fields)))
    const getBaselineMs = () => Math.exp(algorithm.logBaselineLatency)
    return { algorithm, updateLimit, repeatWindow, runClosedLoop, getBaselineMs }
  }

  describe('in a closed loop with a worker pool', () => {
    const createPoolModel =
      (workers, serviceMs = 10) =>
      (limit) =>
        serviceMs * Math.max(1, limit / workers)
    const expectNearCapacity = (limits, workers) => {
      for (const limit of limits) expect(limit / workers).to.be.within(0.9, 2.2)
      expect(limits.toSorted((a, b) => a - b)[limits.length / 2] / workers).to.be.within(1.2, 1.6)
    }

    for (const initialLimit of [1, 1000])
      it(`converges from a limit of ${initialLimit} to a short queue within 15 windows`, () =>
        expectNearCapacity(setUp().runClosedLoop(initialLimit, 115, createPoolModel(20)).slice(15), 20))

    for (const workers of [5, 200])
      it(`follows a change from 20 to ${workers} workers within 15 windows`, () => {
        const { runClosedLoop } = setUp()
        const limit = runClosedLoop(20, 30, createPoolModel(20)).at(-1)
        expectNearCapacity(runClosedLoop(limit, 115, createPoolModel(workers)).slice(15), workers)
      })

    it('keeps the workers busy after the service time increases tenfold', () =>
      expectNearCapacity(setUp().runClosedLoop(28, 115, createPoolModel(20, 100)).slice(15), 20))

    it('reduces an excess of concurrency without undershooting the target', () => {
      const limits = setUp().runClosedLoop(56, 6, createPoolModel(20))
      expect(limits).to.eql(limits.toSorted((a, b) => b - a))
      expect(limits.at(-1)).to.be.within(28, 28.3)
    })
  })

  it('holds the limit at 40% above the baseline latency', () =>
    expectCloseTo(setUp().updateLimit(10, TARGET_MS), 10))

  it('at most halves the limit in one window', () => expectCloseTo(setUp().updateLimit(10, 1000), 5))

  it('accelerates growth with each uncongested window', () => {
    const [first, second, third] = setUp().repeatWindow(3, 10, 10)
    expect(first).to.be.within(10.1, TARGET_MS)
    expect(second).to.be.above(TARGET_MS)
    expect(third).to.be.above(second)
  })

  it('at most doubles the limit in one window', () =>
    expectCloseTo(setUp().repeatWindow(5, 10, 10).at(-1), 20))

  it('resets the acceleration after a window near the target latency', () => {
    const { updateLimit, repeatWindow } = setUp()
    const [unaccelerated] = repeatWindow(5, 10, 10)
    expect(updateLimit(10, 0.9 * TARGET_MS)).to.be.within(10.1, unaccelerated)
    expectCloseTo(updateLimit(10, 10), unaccelerated)
  })

  it('tolerates more latency if the distribution is skewed', () =>
    expectCloseTo(setUp().updateLimit(10, 15.2, { meanLatencyMs: 30.4 }), 10))

  it('lowers the baseline towards a lower latency only as far as the standard error supports', () => {
    for (const [standardError, expectedMs] of [
      [0, 5],
      [Math.LN2, Math.sqrt(50)],
      [2, 10],
    ]) {
      const { updateLimit, getBaselineMs } = setUp()
      updateLimit(10, 2.5, { standardError })
      expectCloseTo(getBaselineMs(), expectedMs)
    }
  })

  describe('near the deadline', () => {
    it('holds the limit halfway between the baseline and the deadline', () =>
      expectCloseTo(setUp(600).updateLimit(10, 800), 10))

    it('keeps a margin of at least 2%', () => expectCloseTo(setUp(980).updateLimit(10, 980), 10))

    it('accelerates only while over half of the headroom is unused', () => {
      const [first, second] = setUp(800).repeatWindow(2, 10, 820)
      expect(second).to.be.above(first)
      const limits = setUp(800).repeatWindow(2, 10, 880)
      expect(limits[0]).to.be.above(10)
      expectCloseTo(limits[1], limits[0])
    })

    /** Returns the latency at which a sparse client's limit is stable after `outcomes`, in which `true` is a timeout. */
    const findStableLatencyMs = (outcomes) =>
      createArray(DEADLINE_MS, (index) => index + 1).find((latencyMs) => {
        const { algorithm, updateLimit } = setUp()
        for (const isTimeout of outcomes) algorithm.updateDeadlineMargin(isTimeout)
        return updateLimit(1, latencyMs, SPARSE) < 1 + 1e-9
      })
    const RESPONSES = createArray(100, () => false)

    it('never widens the margin beyond 45%', () => expect(findStableLatencyMs([true])).to.equal(550))

    it('narrows the margin while no call times out', () =>
      expect(findStableLatencyMs(RESPONSES)).to.be.within(650, 680))

    it('reverts the effect of 20 responses on the margin with one timeout', () =>
      expect(findStableLatencyMs([...RESPONSES, true])).to.be.closeTo(
        findStableLatencyMs(RESPONSES.slice(20)),
        1,
      ))
  })

  describe('for a sparse client', () => {
    it('grows at any latency well within the deadline, as at the baseline', () =>
      expectCloseTo(setUp().updateLimit(1, 220, SPARSE), setUp().updateLimit(1, 10)))

    it('accelerates only far from the deadline', () => {
      const [far, near] = [180, 220].map((latencyMs) => setUp().repeatWindow(2, 1, latencyMs, SPARSE))
      expect(far[1]).to.be.above(far[0])
      expectCloseTo(near[1], near[0])
    })
  })

  describe('after eight windows without a measurable change', () => {
    it('alternately probes a higher and a lower limit', () => {
      const limits = setUp()
        .repeatWindow(18, 12, TARGET_MS)
        .map((limit) => limit.toFixed(3))
      const stableLimits = createArray(8, () => '12.000')
      expect(limits).to.eql([...stableLimits, '18.000', ...stableLimits, '8.000'])
    })

    it('probes no higher than keeps the queue within the deadline margin', () => {
      const limits = setUp(400).runClosedLoop(10, 9, (limit) => 56 * limit)
      expectCloseTo(56 * limits.at(-1), 700)
    })

    for (const [condition, baselineMs, ...window] of [
      ['for a sparse client', 10, 1, 300, SPARSE],
      ['far beyond the deadline margin', 600, 10, 880],
      ['just beyond the deadline margin', 600, 10, 801],
    ])
      it(`does not probe ${condition}`, () => {
        const limits = setUp(baselineMs).repeatWindow(18, ...window)
        for (const limit of limits) expectCloseTo(limit, limits[0])
      })

    it('compares a probe with the window immediately before it', () => {
      const { algorithm, updateLimit, repeatWindow } = setUp()
      repeatWindow(17, 12, 100)
      updateLimit(12, 50)
      expectCloseTo(updateLimit(8, 50), 12)
      expectCloseTo(algorithm.revisedBaselineMs, 50)
    })
  })

  describe('if latency does not respond to a decrease of the limit', () => {
    const setUpDecrease = (latencyBeforeMs, latencyAfterMs, fields) => {
      const context = setUp()
      context.updateLimit(20, latencyBeforeMs, fields)
      return { ...context, nextLimit: context.updateLimit(10, latencyAfterMs, fields) }
    }

    it('restores the previous limit', () => expectCloseTo(setUpDecrease(110, 100).nextLimit, 20))

    it('restores the previous limit despite moderate noise', () =>
      expectCloseTo(setUpDecrease(100, 100, { standardError: 0.25 }).nextLimit, 20))

    it('adopts the lower of the two latencies as the baseline', () =>
      expectCloseTo(setUpDecrease(110, 100).algorithm.revisedBaselineMs, 100))

    it('holds the limit at 40% above the new baseline', () =>
      expectCloseTo(setUpDecrease(110, 100).updateLimit(20, 140), 20))

    it('reduces the deadline margin to fit the new baseline', () =>
      expectCloseTo(setUpDecrease(700, 700).updateLimit(20, 850), 20))

    it('restores the concurrency at the overload signal only the first time', () => {
      const { updateLimit } = setUp(10, 50)
      updateLimit(20, 100)
      expectCloseTo(updateLimit(10, 100), 50)
      updateLimit(20, 200)
      expectCloseTo(updateLimit(10, 200), 20)
    })

    it('accelerates immediately', () => expectCloseTo(setUpDecrease(100, 100).updateLimit(20, 100), 40))

    it('accumulates small decreases until they are measurable', () => {
      const { algorithm, updateLimit } = setUp()
      const isRevised = [20, 15, 13].map(
        (limit) => (updateLimit(limit, 100), algorithm.revisedBaselineMs !== undefined),
      )
      expect(isRevised).to.eql([false, false, true])
    })

    it('keeps the baseline if over 15% of the samples are timeouts', () => {
      expectCloseTo(setUpDecrease(100, 100, { timeoutCount: 3 }).getBaselineMs(), 100)
      expectCloseTo(setUpDecrease(100, 100, { timeoutCount: 4 }).getBaselineMs(), 10)
    })
  })

  it('continues to grow from a new baseline if latency does not respond to an increase of the limit', () => {
    const { algorithm, updateLimit, getBaselineMs } = setUp()
    updateLimit(10, 100)
    expectCloseTo(updateLimit(20, 100), setUp(100).updateLimit(20, 100))
    expectCloseTo(getBaselineMs(), 100)
    expect(algorithm.revisedBaselineMs).to.equal(undefined)
  })

  for (const [condition, limit, latencyMs, standardError] of [
    ['falls in proportion to the limit', 10, 50, 0],
    ['falls less than the limit', 10, 70, 0],
    ['rises with the limit', 40, 200, 0],
    ['moves against the limit', 10, 200, 0],
    ['is unchanged but noisy', 10, 100, 0.3],
    ['changes by an amount within the noise of the threshold', 10, 80, 0.1],
  ])
    it(`keeps the baseline if latency ${condition}`, () => {
      const { updateLimit, getBaselineMs } = setUp()
      updateLimit(20, 100, { standardError })
      updateLimit(limit, latencyMs, { standardError })
      expectCloseTo(getBaselineMs(), 10)
    })
})
