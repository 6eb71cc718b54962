import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { makeWorkerPool } from '../../../lib/integrations/worker/index.ts'
import { runCommand } from '../../support/consumer.ts'
import { getTag, createArray } from '../../support/tools.ts'

describe('WorkerPool', () => {
  const filename = 'spec/fixtures/worker.mjs'
  const pools = []
  afterEach(() => Promise.all(pools.splice(0).map((pool) => pool.close())))

  const createPool = (options) => {
    pools.push(makeWorkerPool({ name: 'pool', filename, maxThreads: 1, ...options }))
    return pools.at(-1)
  }

  it('runs the handler of a module given by path or URL on a worker thread', async () => {
    for (const pool of [
      createPool(),
      createPool({ filename: new URL('../../fixtures/worker.mjs', import.meta.url), minThreads: 0 }),
    ]) {
      expect((await pool.run({})()).right).to.be.above(0)
    }
  })

  it('replaces a busy-looping thread when its call times out', async () => {
    const pool = createPool()
    const { right: firstThreadId } = await pool.run({})()
    const [spinningResult, queuedResult] = await Promise.all([
      R.withTimeLimiter(100)(pool.run({ spinMs: Infinity }))(),
      pool.run({})(),
    ])
    expect(getTag(spinningResult)).to.equal('TimedOut')
    expect(queuedResult.right).to.be.above(firstThreadId)
    expect(pool.metrics()).to.include({ running: 0, queued: 0 })
  })

  it('preserves the name, code and classification hints of a thrown error', async () => {
    const [pool, retry] = [createPool(), R.makeRetry()]
    const { cause } = (await R.withRetry(retry)(pool.run({ action: 'throw a client error' }))()).left
    expect(cause).to.be.instanceOf(Error).and.to.include({ name: 'Refused', message: 'no', code: 'E_NO' })
    expect(retry.metrics().retries).to.equal(0)
  })

  it('returns Failed if the handler throws null', async () => {
    const pool = createPool()
    expect((await pool.run({ action: 'throw null' })()).left).to.include({ _tag: 'Failed', cause: null })
  })

  it('returns BulkheadFull when the queue is full', async () => {
    const pool = createPool({ maxThreads: 2, maxQueueSize: 1 })
    expect((await Promise.all(createArray(4, () => pool.run({})()))).map(getTag)).to.eql([
      'Right',
      'Right',
      'Right',
      'BulkheadFull',
    ])
  })

  for (const [fault, input, expectedMessage] of [
    ['a thrown error', { action: 'throw' }, 'thrown'],
    ['process.exit', { action: 'exit' }, 'exited with code: 3'],
    ['an unhandled rejection', { action: 'crash' }, 'crashed'],
    ['an uncloneable result', { action: 'return a function' }, ''],
    ['an uncloneable input', { action: () => {} }, 'could not be cloned'],
  ]) {
    it(`fails only the affected call on ${fault}`, async () => {
      const pool = createPool({ minThreads: 0 })
      const [failure, nextResult] = await Promise.all([pool.run(input)(), pool.run({})()])
      expect([getTag(failure), getTag(nextResult)]).to.eql(['Failed', 'Right'])
      expect(failure.left.message).to.include(expectedMessage)
    })
  }

  it('recovers from a thread crash between calls', async () => {
    const pool = createPool()
    const crashMessage = new Promise((resolve) =>
      pool.subscribe((event) => event._tag === 'WorkerFailed' && resolve(event.error.message)),
    )
    await pool.run({ action: 'crash after returning' })()
    expect(await crashMessage).to.equal('later')
    expect(getTag(await pool.run({})())).to.equal('Right')
  })

  it('returns Failed for a module that cannot be loaded', async () => {
    const pool = createPool({ filename: 'no/such.mjs', minThreads: 0 })
    for (const result of [await pool.run({})(), await pool.run({})()])
      expect(result.left.message).to.include('such.mjs')
  })

  it('closes at the end of an `await using` block', async () => {
    const pool = createPool()
    let call
    {
      await using disposablePool = pool
      call = disposablePool.run({ spinMs: 5 })()
    }
    expect([pool.metrics().threads, getTag(await call)]).to.eql([0, 'Right'])
    expect((await pool.run({})()).left.message).to.equal('Worker pool "pool" is closed')
  })

  it('rejects new calls while it closes', async () => {
    const pool = createPool()
    pool.run({ spinMs: 5 })()
    pool.close()
    expect((await pool.run({})()).left.message).to.equal('Worker pool "pool" is closed')
  })

  it('completes the queued calls on close', async () => {
    const pool = createPool()
    const calls = createArray(3, () => pool.run({ spinMs: 5 })())
    await pool.close()
    expect((await Promise.all(calls)).map(getTag)).to.eql(['Right', 'Right', 'Right'])
  })

  it('throws if filename is missing', () => {
    expect(() => makeWorkerPool({})).to.throw('WorkerPool: filename must be a path or a file URL')
  })

  it('throws if minThreads exceeds maxThreads', () => {
    expect(() => createPool({ minThreads: 2 })).to.throw(
      'minThreads must be a whole number from 0 to 1, but got 2',
    )
  })

  it('throws on an update to maxThreads', () => {
    expect(() => createPool().update({ maxThreads: 2 })).to.throw('maxThreads must be 1')
  })

  it('keeps the process alive only while a call is pending', () => {
    const script = `
      const pool = require('resilience-ts/worker').makeWorkerPool({ filename: '${filename}', maxThreads: 2 })
      Promise.all([1, 2].map(() => pool.run({ spinMs: 20 })())).then((results) => console.log(results.map((result) => result._tag).join()))`
    expect(
      runCommand(process.execPath, ['--input-type=commonjs', '-e', script], { timeout: 10_000 }),
    ).to.equal('Right,Right')
  })
})
