import { expect } from 'chai'
import { LatencyTrendDetector } from '../../../lib/decorators/adaptive-limiter/latency-trend-detector.ts'
import { SampleWindow } from '../../../lib/decorators/adaptive-limiter/sample-window.ts'
import { BaselineEstimator } from '../../../lib/decorators/adaptive-limiter/baseline-estimator.ts'
import { expectCloseTo, createArray } from '../../support/tools.ts'

const DEADLINE_MS = 1000

describe('BaselineEstimator', () => {
  const createEstimator = (latencies) => {
    const baseline = new BaselineEstimator()
    for (const latencyMs of latencies) baseline.recordResponse(latencyMs, 0, DEADLINE_MS)
    return baseline
  }

  it('starts from the geometric mean of the first responses', () => {
    expect(createEstimator([]).latencyMs).to.be.NaN
    expectCloseTo(createEstimator([10]).latencyMs, 10)
    expectCloseTo(createEstimator([10, 20]).latencyMs, Math.sqrt(200))
  })

  it('clamps a sample to a factor of e from the estimate', () => {
    expectCloseTo(createEstimator([10, 1e4]).latencyMs, 10 * Math.exp(0.5))
    expectCloseTo(createEstimator([10, 0.01]).latencyMs, 10 * Math.exp(-0.5))
  })

  it('weights a response by the time since the previous one, up to 0.2', () => {
    for (const [intervalMs, weight] of [
      [300, 0.1],
      [30_000, 0.2],
    ]) {
      const baseline = createEstimator(createArray(100, () => 10))
      baseline.recordResponse(10, 5000, DEADLINE_MS)
      baseline.recordResponse(20, 5000 + intervalMs, DEADLINE_MS)
      expectCloseTo(baseline.latencyMs, 10 * 2 ** weight)
    }
  })

  it('lets noLoadLatencyMs increase only during the first 30 responses', () => {
    const [early, late] = [29, 30].map((count) => createEstimator([...createArray(count, () => 10), 20]))
    expectCloseTo(early.noLoadLatencyMs, early.latencyMs)
    expectCloseTo(late.noLoadLatencyMs, 10)
    for (const latencyMs of [1, 1]) late.recordResponse(latencyMs, 0, DEADLINE_MS)
    expect(late.noLoadLatencyMs).to.equal(late.latencyMs).and.be.below(10)
  })

  it('tracks the timeout ratio with a fast and a slow average', () => {
    const baseline = createEstimator(createArray(100, () => 10))
    createArray(2, () => baseline.recordTimeout())
    expectCloseTo(baseline.recentTimeoutRatio, 0.19)
    createArray(2, () => baseline.recordResponse(10, 0, DEADLINE_MS))
    expectCloseTo(baseline.recentTimeoutRatio, 0.1539)
    expectCloseTo(baseline.timeoutRatio, 0.171 / 30 + (0.1539 - 0.171 / 30) / 30)
  })

  const createSteadyEstimator = () => {
    const baseline = new BaselineEstimator()
    createArray(1000, (index) => baseline.recordResponse(10, 10 * index, DEADLINE_MS))
    return baseline
  }

  it('estimates the responses per deadline', () =>
    expect(createSteadyEstimator().responsesPerDeadline).to.be.closeTo(100, 2))

  it('decays the throughput estimate while there is no response', () => {
    const baseline = createSteadyEstimator()
    expectCloseTo(
      baseline.getResponsesPerDeadline(9990 + DEADLINE_MS, DEADLINE_MS),
      baseline.responsesPerDeadline * Math.exp(-2),
    )
  })

  it('resets its estimates without lowering timeoutRatio', () => {
    const baseline = createEstimator([10])
    baseline.recordTimeout()
    baseline.resetEstimates(40, 0.3, 0)
    baseline.resetEstimates(50, 0.1, 0)
    expect(baseline).to.include({ latencyMs: 50, recentTimeoutRatio: 0, timeoutRatio: 0.3 })
  })
})

describe('SampleWindow', () => {
  it('computes the mean and the dispersion of its latencies', () => {
    const window = new SampleWindow(0)
    window.addSample(10, false)
    expect([window.standardError, window.timeoutCount]).to.eql([0, 0])
    window.addSample(20, false)
    window.addSample(40, true)
    expect([window.sampleCount, window.timeoutCount]).to.eql([3, 1])
    expectCloseTo(window.logLatency, Math.log(20))
    expectCloseTo(window.standardError, Math.LN2 / Math.sqrt(3))
    expectCloseTo(window.meanLatencyMs, 70 / 3)
    expectCloseTo(window.upperLatencyMs, (1.1 * 70) / 3 + 2 * Math.sqrt(700 - (70 / 3) ** 2))
  })
})

describe('LatencyTrendDetector', () => {
  /** Returns the latency at which a trend is detected. Each latency is one window. By default concurrency grows in each. */
  const findTrend = (latencies, getRunningCount = (index) => index + 1) => {
    const detector = new LatencyTrendDetector()
    return latencies.find((latencyMs, index) =>
      detector.addSample(latencyMs, true, getRunningCount(index), 10 * index, 10),
    )
  }

  const CASES = {
    'needs four increases': [[10, 30, 31, 32, 33, 34], 33],
    'needs latency to more than double': [[10, 12, 14, 16, 20, 21], 21],
    'subtracts 1.5 steps for a decrease': [[10, 14, 18, 22, 21, 25, 26, 27], 27],
    'counts constant latency as a decrease': [[10, 14, 18, 22, 22, 25, 26, 27], 27],
    'caps the score at one decrease above the threshold': [
      [100, 101, 102, 103, 104, 105, 106, 107, 106, 105, 210, 211],
      211,
    ],
    'resets the trend when the score reaches 0': [[10, 20, 30, 40, 39, 38, 39, 40, 41, 42, 77], 77],
    'accepts a fivefold increase in one window': [[10, 50, 51, 52, 53], 53],
    'resets the trend after more than a fivefold increase': [[10, 51, 52, 53, 54, 55], undefined],
  }
  for (const [name, [latencies, expected]] of Object.entries(CASES))
    it(name, () => expect(findTrend(latencies)).to.equal(expected))

  it('detects no trend at constant concurrency', () =>
    expect(findTrend([10, 20, 30, 40, 50, 60], () => 5)).to.equal(undefined))

  it('uses the minimum latency of the in-order responses of a window', () => {
    const detector = new LatencyTrendDetector()
    const results = [
      [50, true, 100],
      [30, true, 102],
      [5, false, 104],
      [40, true, 109],
      [45, true, 110],
    ].map(([latencyMs, isInOrder, time]) => [
      detector.addSample(latencyMs, isInOrder, 1, time, 10),
      detector.minLatencyMs,
    ])
    expect(results).to.eql([50, 50, 50, 50, 30].map((minLatencyMs) => [false, minLatencyMs]))
  })

  it('measures the throughput of all responses since the trend started', () => {
    const detector = new LatencyTrendDetector()
    detector.resetTrend(10, 100)
    createArray(5, () => detector.addSample(10, false, 1, 110, 10))
    expectCloseTo(detector.getThroughput(120), 0.25)
  })
})
