import { expect } from 'chai'
import sinon from 'sinon'
import {
  closeResources,
  transferOwnership,
  isBorrowed,
  adjustBorrowCount,
  getOwnedResources,
  setOwnedResources,
  streamHandles,
} from '../../../lib/core/lifetime/resource-ownership.ts'
import { isResponse } from '../../../lib/core/result.ts'
import { StreamHandle } from '../../../lib/core/lifetime/stream-handle.ts'
import { left, right, throwError } from '../../support/tools.ts'

describe('a resource in a result', () => {
  const createResponse = (fields) => ({
    bodyUsed: false,
    text() {},
    body: { cancel: sinon.fake.resolves() },
    ...fields,
  })
  const createStream = (fields) => {
    const stream = { close: sinon.spy() }
    streamHandles.set(stream, Object.assign(new StreamHandle(stream.close), fields))
    return stream
  }

  it('is a Response only if it has both bodyUsed and a text method', () => {
    const throwingProxy = new Proxy({}, { has: throwError })
    expect(
      [createResponse(), { bodyUsed: false }, { text() {} }, throwingProxy, 'text'].map(isResponse),
    ).to.eql([true, false, false, false, false])
  })

  it('is closed with the method of its type when the result is discarded', () => {
    const [web, node, stream] = [
      createResponse(),
      createResponse({ body: { resume: sinon.spy() } }),
      createStream(),
    ]
    for (const value of [web, node, stream, createResponse({ body: null })]) closeResources(right(value))
    expect([web.body.cancel.called, node.body.resume.called]).to.eql([true, true])
    expect(stream.close.args[0][0].reason).to.equal('The call failed or returned another result')
  })

  it('is not closed if it is being read, is borrowed or is nested in a value', () => {
    const [read, borrowed, inValue, stream] = [
      createResponse({ bodyUsed: true }),
      createResponse(),
      createResponse(),
      createStream({ hasReader: true }),
    ]
    adjustBorrowCount([borrowed], 1)
    for (const value of [read, borrowed, { response: inValue }, stream]) closeResources(right(value))
    expect([read, borrowed, inValue].map(({ body }) => body.cancel.called)).to.eql([false, false, false])
    adjustBorrowCount([borrowed], -1)
    transferOwnership([read, stream], left('error'))
    expect([isBorrowed(borrowed), read.body.cancel.called, stream.close.called]).to.eql([false, false, false])
  })

  it('is transferred to a result that references it or its body, up to a depth of 3', () => {
    const response = createResponse()
    const isTransferred = (newOwner) => (
      transferOwnership([response], right(newOwner)),
      getOwnedResources(newOwner).includes(response)
    )
    const newOwners = [
      { a: { b: { response } } },
      { body: response.body },
      { a: { b: { c: { response } } } },
      new Proxy({}, { ownKeys: throwError }),
      1,
    ]
    expect([newOwners.map(isTransferred), response.body.cancel.called]).to.eql([
      [true, true, false, false, false],
      false,
    ])
    expect(() => setOwnedResources('text', [response])).not.to.throw()
  })
})
