import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'

const computeDelays = (backoff) =>
  [1, 2, 3, 4].reduce((delays, attempt) => [...delays, backoff(attempt, undefined, delays.at(-1) ?? 0)], [])

describe('backoffs', () => {
  it('jitter maps the random number linearly to the delay', () =>
    expect(R.jitter(R.constantBackoff(100), 0.5, () => 0.75)(1, undefined, 0)).to.equal(125))

  it('constantBackoff repeats its delay', () => {
    expect(computeDelays(R.constantBackoff(7))).to.eql([7, 7, 7, 7])
  })

  it('linearBackoff adds stepMs for each attempt', () => {
    expect(computeDelays(R.linearBackoff(10))).to.eql([10, 20, 30, 40])
    expect(computeDelays(R.linearBackoff(10, 1))).to.eql([10, 11, 12, 13])
  })

  it('exponentialBackoff multiplies the delay up to maxMs', () => {
    expect(computeDelays(R.exponentialBackoff(10))).to.eql([10, 20, 40, 80])
    expect(computeDelays(R.exponentialBackoff(10, 3, 100))).to.eql([10, 30, 90, 100])
  })

  it('decorrelatedBackoff ranges from baseMs to 3 times the previous delay', () => {
    expect(computeDelays(R.decorrelatedBackoff(10, () => 0))).to.eql([10, 10, 10, 10])
    expect(computeDelays(R.decorrelatedBackoff(10, () => 1))).to.eql([30, 90, 270, 810])
  })

  it('jitter reduces a delay by at most factor', () => {
    expect(computeDelays(R.jitter(R.linearBackoff(100), 0.25, () => 0))).to.eql([75, 150, 225, 300])
  })

  it('jitter and decorrelatedBackoff use Math.random by default', () => {
    sinon.stub(Math, 'random').returns(1)
    expect(computeDelays(R.jitter(R.constantBackoff(100)))).to.eql([150, 150, 150, 150])
    expect(R.decorrelatedBackoff(10)(1, undefined, 0)).to.equal(30)
  })

  it('exponentialBackoff stays finite for a large attempt number', () => {
    expect(R.exponentialBackoff(100, 2, Infinity)(5000)).to.equal(Number.MAX_SAFE_INTEGER)
    expect(R.exponentialBackoff(0)(5000)).to.equal(0)
  })

  it('name the invalid argument in their errors', () => {
    expect(() => R.constantBackoff(-1)).to.throw('constantBackoff: delayMs must be a finite number from 0')
    expect(() => R.linearBackoff(NaN)).to.throw('linearBackoff: initialMs')
    expect(() => R.linearBackoff(1, -1)).to.throw('linearBackoff: stepMs')
    expect(() => R.exponentialBackoff({})).to.throw('exponentialBackoff: initialMs')
    expect(() => R.exponentialBackoff(1, 0.5)).to.throw(
      'exponentialBackoff: multiplier must be a number from 1 to 1000',
    )
    expect(() => R.exponentialBackoff(1, 2, -1)).to.throw('exponentialBackoff: maxMs')
    expect(() => R.decorrelatedBackoff(Infinity)).to.throw('decorrelatedBackoff: baseMs')
    expect(() => R.jitter(100)).to.throw('jitter: backoff must be a function')
    expect(() => R.jitter(R.constantBackoff(1), 2)).to.throw('jitter: factor')
  })
})
