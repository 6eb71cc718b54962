import { setImmediate as nextIteration } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { expect } from 'chai'
import sinon from 'sinon'
import { closeWhenCollected } from '../../../lib/core/lifetime/stream-finalizer.ts'
import { replaceResponseBody } from '../../../lib/core/lifetime/response-body.ts'
import { StreamHandle, getStreamHandle } from '../../../lib/core/lifetime/stream-handle.ts'
import * as R from '../../../lib/index.ts'

describe('replaceResponseBody', () => {
  it('copies the metadata to the new Response and its clones', async () => {
    const metadata = { status: 799, statusText: 'Odd', url: 'http://a/', redirected: true, type: 'cors' }
    const copy = replaceResponseBody({ ...metadata, headers: { 'x-id': '1' } }, 'text')
    for (const response of [copy.clone().clone(), copy]) {
      expect(response).to.include({ ...metadata, ok: false })
      expect([response.headers.get('x-id'), await response.text()]).to.eql(['1', 'text'])
    }
    expect(replaceResponseBody(new Response('', { status: 201 }), '').ok).to.equal(true)
  })

  it('lets a client redefine the metadata', () => {
    const copy = Object.assign(replaceResponseBody(new Response(''), ''), { url: 'mine' })
    expect(Object.defineProperty(copy, 'type', { get: () => 'mine' })).to.include({
      url: 'mine',
      type: 'mine',
    })
  })
})

describe('a stream handle', () => {
  it('is closed when its stream is garbage collected', async () => {
    setFlagsFromString('--expose-gc')
    const [collectGarbage, close] = [runInNewContext('gc'), sinon.spy()]
    closeWhenCollected({}, new StreamHandle(close))
    for (let iteration = 0; iteration < 10 && !close.called; iteration++)
      await nextIteration(collectGarbage())
    expect(close.args[0][0].reason).to.equal('The stream was garbage collected')
  })

  it('is not registered for finalization in a runtime without FinalizationRegistry', () => {
    sinon.stub(globalThis, 'FinalizationRegistry').value(undefined)
    expect(() => closeWhenCollected('not even an object', new StreamHandle(() => {}))).not.to.throw()
  })

  it('retains the signals of its call for a later reader', async () => {
    const { signal } = new AbortController()
    const { right: items } = await R.fromStream(() => ReadableStream.from([1, 2]))({ signal })
    expect(getStreamHandle(items).signals).to.eql([signal])
    await items.return()
  })

  it('is not created for a value that is not a stream, which is a client error', async () =>
    expect((await R.fromStream(() => [1])()).left.cause).to.include({ transient: false }))
})
