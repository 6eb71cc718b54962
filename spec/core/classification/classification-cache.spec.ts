import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { left, useClock } from '../../support/tools.ts'

describe('the classification of an error', () => {
  const clock = useClock()

  it('is computed once for all the parts of a policy', async () => {
    const readHint = sinon.fake.returns(false)
    const error = Object.defineProperty(new Error('invalid'), 'contention', { get: readHint })
    await R.withPolicy(R.makePolicy({ retry: { maxAttempts: 1 } }))(() => Promise.reject(error))()
    expect(readHint.callCount).to.equal(1)
  })

  it('is computed again when a source returns the same object', async () => {
    const [breaker, error] = [R.makeCircuitBreaker(), { transient: true }]
    const task = R.withCircuitBreaker(breaker)(async () => left(error))
    await task()
    error.transient = false
    await task()
    expect(breaker.metrics()).to.include({ failed: 1, ignored: 1 })
  })

  it('is computed again after mapError has mutated the error', async () => {
    const source = sinon.spy(async () => left({}))
    const markAsClientError = R.mapError((error) => Object.assign(error, { transient: false }))
    await clock.runAllTimers(
      pipe(source, R.withCircuitBreaker(R.makeCircuitBreaker()), markAsClientError, R.withRetry())(),
    )
    expect(source.callCount).to.equal(1)
  })
})
