import { expect } from 'chai'
import * as fc from 'fast-check'
import sinon from 'sinon'
import { parseServerDelay } from '../../../lib/core/classification/retry-after.ts'

describe('Retry-After', () => {
  const parseRetryAfter = (value) => parseServerDelay({ 'retry-after': value })

  it('is parsed as seconds or as any form of HTTP date', () => {
    sinon.useFakeTimers({ now: Date.UTC(2030, 10, 6, 8, 49, 30), toFake: ['Date'] })
    const headers = [
      '7',
      ' 7.0 ',
      'Wed, 06 Nov 2030 08:49:37 GMT',
      'Wednesday, 06-Nov-30 08:49:37 GMT',
      'Wed Nov  6 08:49:37 2030',
    ]
    expect(headers.map(parseRetryAfter)).to.eql(headers.map(() => 7000))
    expect(parseRetryAfter('Sun, 06 Nov 1994 08:49:37 GMT')).to.equal(0)
  })

  it('is ignored if it is neither seconds nor an HTTP date', () => {
    for (const header of [null, '', '-5', 'soon', 'in 5', '1e3', 'Wed, 99 Nov 2030 08:49:37 GMT'])
      expect(parseRetryAfter(header)).to.equal(undefined)
  })

  it('never yields a negative or infinite delay', () => {
    const header = fc.oneof(
      fc.string(),
      fc.stringMatching(/^\d{1,400}$/),
      fc.date({ noInvalidDate: true }).map((date) => date.toUTCString()),
    )
    const property = fc.property(
      header,
      (value) => void expect(parseRetryAfter(value) ?? 0).to.be.within(0, Number.MAX_SAFE_INTEGER),
    )
    fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 1000) })
  })
})
