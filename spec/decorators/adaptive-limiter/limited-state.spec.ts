import { expect } from 'chai'
import sinon from 'sinon'
import { LimitedState } from '../../../lib/decorators/adaptive-limiter/limited-state.ts'
import { createArray } from '../../support/tools.ts'
import { createLoadStatistics, createSample } from './samples.ts'

describe('LimitedState', () => {
  const setUp = (limit) => {
    const algorithm = {
      initialBaselineMs: 10,
      updateDeadlineMargin: sinon.spy(),
      computeNextLimit: sinon.stub().returnsArg(0),
    }
    const state = new LimitedState(createLoadStatistics({ startedCount: 100 }), algorithm, limit)
    const completeCall = (outcome, time, latencyMs, concurrency, index = 101) =>
      state.recordSample(createSample(outcome, index, time, latencyMs, concurrency))
    /** Returns the number of responses that complete a window. `getResponse` returns `[time, latencyMs]`. */
    const measureWindowSize = (getResponse) => {
      for (let index = 0; index < 50; index++) {
        completeCall('response', ...getResponse(index))
        if (algorithm.computeNextLimit.called) return index + 1
      }
    }
    return { algorithm, state, completeCall, measureWindowSize }
  }

  describe('permits', () => {
    it('grants the integer part of the limit immediately', () =>
      expect([1, 2].map((count) => setUp(2).state.getNextAvailableTime(count))).to.eql([0, Infinity]))

    it('uses the fractional part of the limit as the duty cycle of one more permit', () => {
      const { state } = setUp(2.25)
      state.resumeFromProbe(createSample('response', 1, 0, 100))
      let time = 300
      const grantTimes = createArray(3, () => {
        time = Math.max(time, state.getNextAvailableTime(2))
        state.recordAcquire(3, time)
        return time
      })
      expect(grantTimes).to.eql([300, 700, 1100])
      expect([1, 3].map((count) => state.getNextAvailableTime(count))).to.eql([0, Infinity])
    })

    it('assumes a latency of half the deadline before the first window', () => {
      const { state } = setUp(0.25)
      state.recordAcquire(1, 100)
      expect(state.getNextAvailableTime(0)).to.equal(2100)
    })

    it('does not delay the fractional permit when a whole permit is acquired', () => {
      const { state } = setUp(2.25)
      state.recordAcquire(2, 50)
      expect(state.getNextAvailableTime(2)).to.be.at.most(50)
    })

    it('makes the fractional permit available immediately after a failure', () => {
      const { state, completeCall } = setUp(2.25)
      state.recordAcquire(3, 100)
      expect(completeCall('other', 110, 10)).to.equal(false)
      expect(state.getNextAvailableTime(2)).to.be.at.most(110)
    })

    it('counts a successful probe towards the duty cycle', () => {
      const { state } = setUp(0.5)
      state.resumeFromProbe(createSample('response', 1, 1000, 40))
      expect(state.getNextAvailableTime(0)).to.equal(1040)
    })

    it('never has a limit below 0.05', () => expect(setUp(0).state.limit).to.equal(0.05))
  })

  describe('maximum wait', () => {
    const createResumedState = () => {
      const { state } = setUp(0.5)
      state.resumeFromProbe(createSample('response', 1, 1000, 40))
      return state
    }

    it('is a few latencies if the deadline is far', () =>
      expect(createResumedState().getMaxWaitMs(1000)).to.be.within(5 * 40, 5.5 * 40))

    it('is half of the time that the call does not need if the deadline is near', () =>
      expect(createResumedState().getMaxWaitMs(200)).to.equal(80))

    const getMaxWaitAfterWindow = (latencies, remainingMs) => {
      const { state, completeCall } = setUp(20)
      latencies.forEach((latencyMs, index) => completeCall('response', 1001 * index, latencyMs))
      return state.getMaxWaitMs(remainingMs)
    }

    it('grows with the mean latency of the last window if the deadline is far', () =>
      expect(getMaxWaitAfterWindow([300, 300], 20_000)).to.be.above(
        getMaxWaitAfterWindow([100, 100], 20_000),
      ))

    it('shrinks with the variance of the last window if the deadline is near', () =>
      expect(getMaxWaitAfterWindow([100, 500], 1000)).to.be.below(getMaxWaitAfterWindow([300, 300], 1000)))
  })

  describe('sample window', () => {
    for (const [description, limit, getResponse, expectedSize] of [
      ['needs ten samples', 20, (index) => [10 * index, 10], 10],
      ['needs two samples per permit under a low limit', 3, (index) => [100 * index, 10], 6],
      ['needs two samples under a limit of 1', 1, (index) => [100 * index, 10], 2],
      ['needs one sample under a limit below 1', 0.9, () => [0, 10], 1],
      ['lasts at least 5% of the deadline', 20, (index) => [1000 + 2 * index, 10], 26],
      ['lasts at least the mean latency', 20, (index) => [10 * index, 200], 21],
      ['needs more samples if latency is noisy', 20, (index) => [20 * index, index % 2 ? 10 : 30], 22],
      ['ends after one deadline however few its samples', 20, (index) => [500 * index, 10], 4],
    ])
      it(description, () => expect(setUp(limit).measureWindowSize(getResponse)).to.equal(expectedSize))

    it('ignores responses at a concurrency below 70% of the limit', () => {
      const { algorithm, completeCall } = setUp(10)
      createArray(20, (index) => completeCall('response', 100 * index, 10, 6))
      expect(algorithm.computeNextLimit.called).to.equal(false)
      const results = createArray(10, (index) => completeCall('response', 100 * index, 10, 7))
      expect([algorithm.computeNextLimit.callCount, results.some(Boolean)]).to.eql([1, false])
    })

    it('does not start with a call that started under the previous limit', () => {
      const { algorithm, completeCall } = setUp(10)
      createArray(20, (index) => completeCall('response', 100 * index, 10, 10, 100))
      expect(algorithm.computeNextLimit.called).to.equal(false)
    })

    const setUpWindowWithTimeout = () => {
      const context = setUp(20)
      context.algorithm.computeNextLimit.returns(7)
      createArray(3, () => context.completeCall('response', 0, 100))
      expect(context.completeCall('earlyTimeout', 1001, 300, 1)).to.equal(false)
      return context
    }

    it('records a timeout as a latency of deadlineMs', () => {
      const [limit, window, isSparse, deadlineMs] =
        setUpWindowWithTimeout().algorithm.computeNextLimit.args[0]
      expect([limit, window.meanLatencyMs, isSparse, deadlineMs]).to.eql([20, 325, false, 1000])
    })

    it('updates limit and timeoutRatio when it ends', () =>
      expect(setUpWindowWithTimeout().state).to.include({ limit: 7, timeoutRatio: 0.25 }))
  })

  it('updates the deadline margin for every response and timeout, even outside a window', () => {
    const { algorithm, completeCall } = setUp(10)
    completeCall('response', 0, 10, 6)
    completeCall('response', 0, 10, 10, 100)
    completeCall('earlyTimeout', 0, 300)
    expect(algorithm.updateDeadlineMargin.args).to.eql([[false], [false], [true]])
  })

  it('treats a client as sparse only with both a low limit and few samples', () => {
    const isSparse = (limit, intervalMs) => {
      const { algorithm, measureWindowSize } = setUp(limit)
      measureWindowSize((index) => [intervalMs * index, 10])
      return algorithm.computeNextLimit.args[0][2]
    }
    expect([isSparse(2, 100), isSparse(2.5, 100), isSparse(2, 6)]).to.eql([true, false, false])
  })

  describe('with an unresponsive dependency', () => {
    for (const [limit, timeoutCount] of [
      [20, 3],
      [2, 2],
    ])
      it(`reports it after ${timeoutCount} timeouts and no response under a limit of ${limit}`, () => {
        const { completeCall } = setUp(limit)
        expect(createArray(timeoutCount, () => completeCall('timeout', 0, 1000)).indexOf(true)).to.equal(
          timeoutCount - 1,
        )
      })

    it('reports it when over 70% of a window time out', () => {
      const isUnresponsive = (timeoutCount) => {
        const { completeCall } = setUp(20)
        return createArray(10, (index) =>
          completeCall(index < 10 - timeoutCount ? 'response' : 'timeout', index < 9 ? 0 : 1001, 10),
        ).at(-1)
      }
      expect([7, 8].map(isUnresponsive)).to.eql([false, true])
    })

    it('restarts the algorithm at half the limit', () => {
      const { algorithm, state, completeCall } = setUp(20)
      createArray(3, () => completeCall('timeout', 0, 1000))
      expect(state.limit).to.equal(10)
      expect(state.algorithm).to.include({ initialBaselineMs: 10 }).and.not.equal(algorithm)
    })
  })
})
