import { expect } from 'chai'
import * as R from '../../lib/index.ts'
import { right } from '../support/tools.ts'

describe('a value with the tag of an Either', () => {
  for (const value of [
    { _tag: 'Right', right: 1, id: 7 },
    { _tag: 'Left', left: 'sold out', id: 7 },
    { _tag: 'Left', left: 1, right: 2 },
  ])
    it(`is data if its keys are ${Object.keys(value)}`, async () =>
      expect(await R.withRetry()(async () => value)()).to.eql(right(value)))
})
