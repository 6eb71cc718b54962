import { expect } from 'chai'
import sinon from 'sinon'
import { cancelled, failed } from '../../../lib/core/errors.ts'
import { Scope } from '../../../lib/core/execution/scope.ts'
import { StreamHandle } from '../../../lib/core/lifetime/stream-handle.ts'
import { STREAMED } from '../../../lib/core/result.ts'
import { getCallStart, measureTimeout, timeoutTimings } from '../../../lib/core/classification/call-timing.ts'
import { OutcomeClassifier } from '../../../lib/core/classification/outcome-classifier.ts'
import { getOutcomeCounter } from '../../../lib/core/classification/outcome-counter.ts'
import { beginQueueWait, endQueueWait } from '../../../lib/core/execution/scope-timing.ts'
import { testError, left, right, useClock } from '../../support/tools.ts'

const ZERO_COUNTS = { succeeded: 0, ignored: 0, failed: 0, timedOut: 0, unattributedTimeouts: 0 }

describe('OutcomeClassifier', () => {
  const clock = useClock()
  let classifier, counts
  beforeEach(() => {
    classifier = new OutcomeClassifier()
    counts = getOutcomeCounter(classifier).counts
  })

  const classifyAfter = (ms, result, interruption) => {
    const scope = new Scope()
    const start = getCallStart(scope)
    clock.tickSync(ms)
    scope.resume()
    if (interruption) scope.interrupt(interruption)
    return classifier.classifyCall(scope, result, start)
  }
  const recordResponse = (ms) => classifyAfter(ms, right(1))
  /** Records a timeout at the current time, and returns whether it is attributed to the dependency. */
  const isAttributed = (executionMs, timing) => {
    const error = { _tag: 'TimedOut' }
    timeoutTimings.set(error, { executionMs, queueMs: 0, lateMs: 0, ...timing })
    return { dependencyFailure: true, local: false }[classifier.classifyCall(new Scope(), left(error))]
  }
  /** Asserts that a timeout is attributed after `ms + 1` of execution time, and not after `ms`. */
  const expectThreshold = (ms, timing) =>
    expect([isAttributed(ms, timing), isAttributed(ms + 1, timing)], `${ms}`).to.eql([false, true])

  it('counts each result under its outcome class', () => {
    const results = [
      right(1),
      left({ transient: false }),
      left({ contention: true }),
      left(testError),
      left({ _tag: 'TimedOut' }),
    ]
    expect(results.map((result) => classifier.classifyCall(new Scope(), result))).to.eql([
      'success',
      'clientError',
      'contention',
      'dependencyFailure',
      'dependencyFailure',
    ])
    expect(counts).to.eql({ ...ZERO_COUNTS, succeeded: 1, ignored: 2, failed: 1, timedOut: 1 })
  })

  it('does not count a rejection or a cancellation', () => {
    const localOutcomes = [
      classifyAfter(5000, left({ _tag: 'BulkheadFull' })),
      classifyAfter(5000, left(cancelled('left'))),
      classifyAfter(5000, left(testError), cancelled('left')),
      classifier.classifyCall(new Scope(), left(failed({ name: 'AbortError' }))),
    ]
    expect(localOutcomes).to.eql(['local', 'local', 'local', 'local'])
    expect(counts).to.eql(ZERO_COUNTS)
  })

  it('counts an unattributed timeout separately', () => {
    expect(isAttributed(1)).to.equal(false)
    expect(counts).to.eql({ ...ZERO_COUNTS, unattributedTimeouts: 1 })
  })

  it('counts a cancellation with a TimeoutError reason as a timeout', () => {
    expect(classifyAfter(5000, left(cancelled({ name: 'TimeoutError' })))).to.equal('dependencyFailure')
    expect(counts).to.eql({ ...ZERO_COUNTS, timedOut: 1 })
  })

  it('requires half of timeoutMs, or else 1000 ms, before the first response', () => {
    expectThreshold(1000)
    expectThreshold(150, { timeoutMs: 300 })
  })

  it('requires the mean response time to be exceeded by max(mean, 10 ms)', () => {
    recordResponse(0)
    expectThreshold(10)
    recordResponse(500)
    expectThreshold(200)
    recordResponse(0)
    expectThreshold(200)
  })

  it('requires half of timeoutMs, unless the mean response time is longer', () => {
    recordResponse(400)
    expectThreshold(500, { timeoutMs: 1000 })
    expectThreshold(400, { timeoutMs: 600 })
    expectThreshold(360, { timeoutMs: 400 })
    expectThreshold(400, { timeoutMs: 400, isTimeoutEstimated: true })
  })

  it('includes queue time from an attributed timeout until the next response', () => {
    const isQueuedTimeoutAttributed = () => (clock.tickSync(1000), isAttributed(1, { queueMs: 999 }))
    recordResponse(10)
    classifyAfter(0, left(testError))
    expect(isQueuedTimeoutAttributed()).to.equal(false)
    isAttributed(1000)
    expect([isAttributed(1, { queueMs: 1000 }), isAttributed(1, { queueMs: 999 })]).to.eql([false, true])
    recordResponse(10)
    expect(isQueuedTimeoutAttributed()).to.equal(false)
    classifier = new OutcomeClassifier()
    counts = getOutcomeCounter(classifier).counts
    isAttributed(2000)
    expect(isAttributed(1, { queueMs: 2000 })).to.equal(true)
  })

  it('ignores a timeout with lateMs above 100 only if the call started before the first such timeout', () => {
    recordResponse(10)
    expect([isAttributed(1000, { lateMs: 100 }), isAttributed(1000, { lateMs: 101 })]).to.eql([true, false])
    clock.tickSync(1000)
    expect([isAttributed(1001, { lateMs: 101 }), isAttributed(1000, { lateMs: 101 })]).to.eql([false, true])
  })
})

describe('a deferred outcome', () => {
  const deferOutcome = (scope, ...args) => scope.pendingWork.streams.deferOutcome(...args)
  const clock = useClock()
  const addStream = (scope) => {
    const streamHandle = new StreamHandle(() => {})
    streamHandle.addToOwner(scope)
    return streamHandle
  }

  it('defers only a success whose call created a stream', () => {
    const scope = new Scope()
    addStream(scope)
    const start = getCallStart(scope)
    expect(deferOutcome(scope, right(1), start, sinon.fake())).to.equal(false)
    addStream(scope)
    expect(
      [left(testError), right(1)].map((result) => deferOutcome(scope, result, start, sinon.fake())),
    ).to.eql([false, true])
    expect(clock.countTimers()).to.equal(0)
  })

  it('records the outcome once, with the timing as of the response', () => {
    const [scope, recordOutcome] = [new Scope(), sinon.fake()]
    const start = getCallStart(scope)
    beginQueueWait(scope)
    clock.tickSync(5)
    endQueueWait(scope)
    clock.tickSync(20)
    scope.resume()
    const streamHandle = addStream(scope)
    deferOutcome(scope, right(1), start, recordOutcome, 100)
    clock.tickSync(100)
    streamHandle.end(left(testError))
    const [[recordedScope, result, recordedStart], ...otherCalls] = recordOutcome.args
    expect([result, otherCalls]).to.eql([STREAMED, []])
    expect(measureTimeout(recordedScope, recordedStart)).to.include({ executionMs: 20, queueMs: 5 })
  })
})
