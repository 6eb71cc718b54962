import { once } from 'node:events'
import { createReadStream } from 'node:fs'
import { Readable } from 'node:stream'
import { expect } from 'chai'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  delay,
  getTag,
  neverSettle,
  rejectWithError,
  resolveOk,
  trackResult,
  useClock,
} from '../../support/tools.ts'

describe('pending work', () => {
  const clock = useClock()
  let releaseTimes
  beforeEach(() => (releaseTimes = []))
  const withResource = (source) =>
    R.bracket(
      resolveOk,
      () => source,
      () => async () => releaseTimes.push(performance.now()),
    )
  const slowTask = R.fromPromise(createDelayedSource(50))

  describe('of a stream', () => {
    async function* generateRows() {
      try {
        yield 1
        await delay(30)
        yield 2
      } finally {
        await delay(20)
      }
    }
    const sources = {
      generator: generateRows,
      'Node stream': () => Readable.from(generateRows(), { highWaterMark: 0 }),
    }

    it('delays a release until the source has closed after a break', async () => {
      const stream = await R.toPromise(withResource(R.fromStream(generateRows)))
      await clock.runAllTimers(stream.return())
      expect(releaseTimes).to.eql([20])
    })

    for (const [name, open] of Object.entries(sources))
      it(`delays a release until the pending read of an aborted ${name} has ended`, async () => {
        const controller = new AbortController()
        const stream = await R.toPromise(withResource(R.fromStream(open)), controller)
        const reading = Array.fromAsync(stream).catch(({ _tag }) => _tag)
        await clock.tick(10)
        controller.abort()
        expect([await clock.runAllTimers(reading), releaseTimes]).to.eql(['Cancelled', [50]])
      })

    it('delays a release until a source that timed out before its first item has closed', async () => {
      const task = withResource(
        R.withTimeLimiter(10)(R.fromStream(generateRows, { isContent: (row) => row === 2 })),
      )
      await clock.runAllTimers(task())
      expect(releaseTimes).to.eql([50])
    })

    it('delays a break by at most 100 ms', async () => {
      const iterator = { next: async () => ({ value: 1 }), return: neverSettle }
      const stream = await R.toPromise(R.fromStream(() => ({ [Symbol.asyncIterator]: () => iterator })))
      expect(await clock.runAllTimers(stream.return().then(() => performance.now()))).to.equal(100)
    })

    it('holds no permit once a break has completed', async () => {
      const bulkhead = R.makeBulkhead()
      const stream = await R.toPromise(R.withBulkhead(bulkhead)(R.fromStream(generateRows)))
      const runningCounts = stream.return().then(() => [performance.now(), bulkhead.metrics().running])
      expect(await clock.runAllTimers(runningCounts)).to.eql([20, 0])
    })
  })

  describe('of a child call', () => {
    for (const [name, start] of Object.entries({
      with: (context) => slowTask(context),
      without: () => slowTask(),
    }))
      it(`delays a release after a sibling has failed, ${name} the context`, async () => {
        const call = trackResult(
          withResource((context) => Promise.all([rejectWithError(), start(context)]))(),
        )
        await clock.tick(100)
        expect([call.tag, call.at, releaseTimes]).to.eql(['Failed', 0, [50]])
      })

    it('holds a permit after a sibling has failed', async () => {
      const bulkhead = R.makeBulkhead()
      await R.withBulkhead(bulkhead)((context) => Promise.all([rejectWithError(), slowTask(context)]))()
      const { orphaned } = bulkhead.metrics()
      await clock.tick(50)
      expect([orphaned, bulkhead.metrics().running]).to.eql([1, 0])
    })

    it('without the context delays a release by at most a second', async () => {
      await clock.runAllTimers(withResource(() => rejectWithError(R.fromPromise(neverSettle)()))())
      expect(releaseTimes).to.eql([1000])
    })

    it('does not delay a release after a success', async () => {
      await withResource(async (context) => void R.fromPromise(neverSettle)(context))()
      expect(releaseTimes).to.eql([0])
    })
  })

  for (const [name, options] of Object.entries({
    'an aborted signal': { signal: AbortSignal.abort() },
    'a timeoutMs of 0': { timeoutMs: 0 },
  }))
    it(`includes the finalizer of a call with ${name}`, async () => {
      const [work, finalizer] = [sinon.spy(resolveOk), sinon.spy(resolveOk)]
      const result = await R.ensuring(finalizer)(work)(options)
      await clock.tick()
      expect([getTag(result), work.callCount, finalizer.callCount]).to.eql(['Cancelled', 0, 1])
    })
})

describe("a value that arrives after a timeout inside a bracket's acquire", () => {
  const clock = useClock()
  const connect = R.withTimeLimiter(10)(createDelayedSource(50, async () => 'connection'))
  const getReleasedResources = async (acquire) => {
    const released = []
    await clock.runAllTimers(
      R.bracket(
        acquire,
        () => resolveOk,
        (resource) => async () => released.push(resource),
      )(),
    )
    return released
  }

  const innerTask = R.withRetry({ maxAttempts: 1 })(() => R.toPromise(connect))
  const acquires = {
    'a function that passes its context on': (context) => connect(context),
    toPromise: () => R.toPromise(connect),
    'TE.mapLeft': TE.mapLeft(() => 'NoConnection')(connect),
    'two levels of functions': () => R.toPromise(innerTask),
  }
  for (const [name, acquire] of Object.entries(acquires))
    it(`is released behind ${name}`, async () =>
      expect(await getReleasedResources(acquire)).to.eql(['connection']))

  it('is released as the resource that the function makes of it', async () => {
    const acquire = async () => ({ client: await R.toPromise(connect) })
    expect(await getReleasedResources(acquire)).to.eql([{ client: 'connection' }])
  })

  it('is not given to another task when the replay takes another branch', async () => {
    const logError = sinon.stub(console, 'error')
    const acquire = sinon.spy(() => R.toPromise(acquire.callCount === 1 ? connect : R.of('other')))
    expect([await getReleasedResources(acquire), logError.callCount]).to.eql([[], 1])
  })

  it('is reported and closed if the function creates its task on each call', async () => {
    const logError = sinon.stub(console, 'error')
    const response = new Response('body')
    const open = createDelayedSource(50, async () => response)
    expect(await getReleasedResources(() => R.toPromise(R.withTimeLimiter(10)(open)))).to.eql([])
    expect(logError.args.map(([, { message }]) => message).join()).to.match(/^bracket cannot release a value/)
    expect(response.bodyUsed).to.equal(true)
  })

  describe('of a @guarded method', () => {
    class Database {
      @R.guarded(R.withTimeLimiter(10))
      connect(...names) {
        return delay(50).then(() => names.join())
      }

      @R.guarded(R.withTimeLimiter(10))
      logIn() {
        return delay(50).then(() => 'token')
      }
    }
    const database = new Database()

    it('is released', async () => {
      const logError = sinon.stub(console, 'error')
      const acquire = async () => ({ client: await database.connect('shop') })
      expect([await getReleasedResources(acquire), logError.callCount]).to.eql([[{ client: 'shop' }], 0])
    })

    for (const [name, [callFirst, callAgain]] of Object.entries({
      'another method': [() => database.logIn(), () => database.connect()],
      'another receiver': [() => database.connect(), () => new Database().connect()],
      'another argument': [() => database.connect('a'), () => database.connect('b')],
      'more arguments': [() => database.connect('a'), () => database.connect('a', 'b')],
    }))
      it(`is reported, and not given to a call with ${name}`, async () => {
        const logError = sinon.stub(console, 'error')
        const acquire = sinon.spy(() => (acquire.callCount === 1 ? callFirst() : callAgain()))
        expect([await getReleasedResources(acquire), logError.callCount]).to.eql([[], 1])
      })
  })

  it('causes no replay of I/O that preceded its task', async () => {
    const acquire = sinon.spy(() => delay(1).then(() => R.toPromise(connect)))
    await getReleasedResources(acquire)
    expect(acquire.callCount).to.equal(1)
  })

  it('starts no non-idempotent operation in the replay', async () => {
    const work = sinon.spy(resolveOk)
    await getReleasedResources(() => R.toPromise(connect).then(() => R.unrepeatable(work)()))
    expect(work.callCount).to.equal(0)
  })

  it('causes no replay of a function that succeeded', async () => {
    const acquire = sinon.spy(() => connect().then(() => 'other'))
    expect([await getReleasedResources(acquire), acquire.callCount]).to.eql([['other'], 1])
  })
})

describe('a Node stream that arrives after a timeout', () => {
  for (const [name, createTask] of Object.entries({
    fromStream: R.fromStream,
    fromPromise: R.fromPromise,
    'a function that returns it in a record': (open) => async (context) => ({ body: await open(context) }),
  }))
    it(`emits no unhandled error under ${name}`, async () => {
      const opened = Promise.withResolvers()
      const open = async ({ signal }) => {
        await once(signal, 'abort')
        const stream = createReadStream(import.meta.filename, { signal })
        stream.on('close', () => opened.resolve(stream.errored.name))
        return stream
      }
      const result = await R.withTimeLimiter(1)(createTask(open))()
      expect([getTag(result), await opened.promise]).to.eql(['TimedOut', 'AbortError'])
    })
})
