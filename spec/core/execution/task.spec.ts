import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  rejectWithError,
  neverSettle,
  left,
  createDeferredSource,
  resolveOk,
  right,
  getTag,
  throwError,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

const decorators = {
  timeLimiter: () => R.withTimeLimiter(1000),
  retry: () => R.withRetry({ maxAttempts: 1 }),
  circuitBreaker: () => R.withCircuitBreaker(R.makeCircuitBreaker()),
  bulkhead: () => R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 100 })),
  rateLimiter: () => R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 100, periodMs: 1000 })),
  cache: () => R.withCache(R.makeCache({ ttlMs: 0 }), 'key'),
}

for (const [name, createDecorator] of Object.entries(decorators)) {
  describe(`every call through ${name}`, () => {
    const clock = useClock()

    it('wraps a plain value in a Right', async () => {
      expect(await createDecorator()(resolveOk)()).to.eql(right('ok'))
      expect(await createDecorator()(() => Promise.resolve())()).to.eql(right(undefined))
    })

    it('returns an Either unchanged', async () => {
      expect(await createDecorator()(TE.right(1))()).to.eql(right(1))
      expect((await createDecorator()(TE.left(testError))()).left).to.equal(testError)
      expect(await createDecorator()(TE.left(null))()).to.eql(left(null))
    })

    it('treats an object that only resembles an Either as a value', async () => {
      for (const value of [{ _tag: 'Left' }, { _tag: 'Right', left: 1 }, { left: 1 }, null]) {
        expect(await createDecorator()(() => Promise.resolve(value))()).to.eql(right(value))
      }
    })

    it('returns Failed with the original cause when the source throws or rejects', async () => {
      expect(await createDecorator()(throwError)()).to.eql(
        left({ _tag: 'Failed', message: 'boom', cause: testError }),
      )
      for (const cause of [testError, undefined, null, 'text', Symbol('s'), Object.create(null)]) {
        const { left: error } = await createDecorator()(() => Promise.reject(cause))()
        expect(error).to.include({ _tag: 'Failed', cause })
        expect(error.message).to.be.a('string').that.is.not.empty
      }
    })

    it('returns a value whose _tag getter throws', async () => {
      const value = Object.defineProperty({}, '_tag', { get: throwError })
      expect((await createDecorator()(() => Promise.resolve(value))()).right).to.equal(value)
    })

    it('ignores an argument that is not a call options object', async () => {
      const results = await Promise.all(
        [0, 'a', null, { signal: 'red' }, { signal: {} }].map(createDecorator()(resolveOk)),
      )
      expect(results).to.eql(createArray(5, () => right('ok')))
    })

    it('returns Cancelled immediately on abort, even if the source rejects later', async () => {
      const source = createDeferredSource()
      const call = startCancellable(createDecorator()(source))
      const { signal } = source.calls[0].context
      call.abort('gone')
      expect(signal.reason).to.equal('gone')
      await clock.tick()
      expect(call.result).to.eql(
        left({ _tag: 'Cancelled', message: 'The call was cancelled', reason: 'gone' }),
      )
      expect(clock.countTimers()).to.equal(0)
      source.calls[0].reject(testError)
      await clock.tick()
    })

    it('provides an aborted signal to a source that first reads it after cancellation', () => {
      const source = createDeferredSource()
      startCancellable(createDecorator()(source)).abort('gone')
      expect(source.calls[0].context.signal.reason).to.equal('gone')
    })

    it('does not start the source if the signal is already aborted', async () => {
      const source = sinon.spy(resolveOk)
      expect(getTag(await createDecorator()(source)({ signal: AbortSignal.abort() }))).to.equal('Cancelled')
      expect(source.called).to.equal(false)
    })

    it('returns Cancelled when the source aborts the signal of its own caller', async () => {
      const controller = new AbortController()
      const task = createDecorator()(async () => controller.abort())
      expect(getTag(await task({ signal: controller.signal }))).to.equal('Cancelled')
    })

    it('does not abort context.signal after success', async () => {
      const controller = new AbortController()
      const { right: signal } = await createDecorator()(async (context) => context.signal)({
        signal: controller.signal,
      })
      controller.abort()
      await clock.tick(5000)
      expect(signal.aborted).to.equal(false)
    })

    it('keeps one abort listener on a shared signal, only while calls are running', async () => {
      const { signal } = new AbortController()
      const task = createDecorator()(createDelayedSource(10))
      const calls = createArray(50, () => task({ signal }))
      expect(getEventListeners(signal, 'abort')).to.have.length(1)
      await clock.runAllTimers(Promise.all(calls))
      expect(getEventListeners(signal, 'abort')).to.have.length(0)
    })

    it('leaves no timer after its calls settle', async () => {
      await createDecorator()(resolveOk)()
      await createDecorator()(rejectWithError)()
      expect(clock.countTimers()).to.equal(0)
    })

    it('throws if the source is not a function', () => {
      expect(() => createDecorator()(resolveOk())).to.throw(
        'a task must be a function, but got [object Promise]',
      )
      expect(() => createDecorator()(undefined)).to.throw('but got undefined')
    })
  })
}

describe('a context', () => {
  const clock = useClock()

  it('can be destructured', async () => {
    const task = R.fromPromise(async ({ attempt, remainingMs, signal }) => [
      attempt,
      remainingMs(),
      signal.aborted,
    ])
    expect(await task()).to.eql(right([1, Infinity, false]))
  })

  it('cancels every call on a signal that has other listeners', async () => {
    const controller = new AbortController()
    controller.signal.addEventListener('abort', () => {})
    const calls = createArray(3, () => trackResult(R.fromPromise(neverSettle)({ signal: controller.signal })))
    controller.abort()
    await clock.tick()
    expect(calls.map((call) => call.tag)).to.eql(createArray(3, () => 'Cancelled'))
  })

  it('propagates its timeout to the tasks that receive it', async () => {
    const source = createDeferredSource()
    const inner = R.fromPromise(source)
    const call = trackResult(
      R.withTimeLimiter(100)((context) => Promise.all([inner(context), inner(context)]))(),
    )
    await clock.tick(40)
    expect(source.calls.map(({ context }) => context.remainingMs())).to.eql([60, 60])
    await clock.tick(70)
    expect(call.tag).to.equal('TimedOut')
    expect(source.calls.map(({ context }) => context.signal.reason._tag)).to.eql(['TimedOut', 'TimedOut'])
    expect(source.calls[0].context.remainingMs()).to.equal(0)
  })

  it('prevents a task from starting after cancellation', async () => {
    const source = createDeferredSource()
    startCancellable(R.fromPromise(source)).abort()
    const lateSource = sinon.spy(resolveOk)
    expect(getTag(await R.fromPromise(lateSource)(source.calls[0].context))).to.equal('Cancelled')
    expect(lateSource.called).to.equal(false)
  })

  it('propagates cancellation through 5000 nested calls', async () => {
    let deepestContext
    const createNestedTask = (n) =>
      R.fromPromise((context) =>
        n === 0
          ? neverSettle((deepestContext = context))
          : resolveOk().then(() => createNestedTask(n - 1)(context)),
      )
    const call = startCancellable(createNestedTask(5000))
    await clock.tick()
    call.abort()
    await clock.tick()
    expect([call.tag, deepestContext.signal.aborted]).to.eql(['Cancelled', true])
  })
})

describe('the async context of a caller', () => {
  const clock = useClock()
  const storage = new AsyncLocalStorage()
  afterEach(() => storage.disable())

  const collectStores = async (task) => {
    const results = await clock.runAllTimers(Promise.all(createArray(4, (id) => storage.run(id, task))))
    return results.map((result) => result.right)
  }
  const readStore = async () => storage.getStore()

  it('is restored in the handler of a cancellation', async () => {
    for (const withFallback of [
      R.recover('Cancelled', () => storage.getStore()),
      R.mapError(() => storage.getStore()),
    ]) {
      const controller = new AbortController()
      const call = storage.run('caller', withFallback(R.fromPromise(neverSettle)), controller)
      storage.run('canceller', () => controller.abort())
      expect(Object.values(await call)[1]).to.equal('caller')
    }
  })

  it('is used by the batch whose first key it requested', async () => {
    const collapser = R.makeCollapser(
      (keys) => async () => new Map(keys.map((key) => [key, storage.getStore()])),
      { maxBatchSize: 2 },
    )
    expect(await collectStores(() => collapser.get(storage.getStore())())).to.eql([0, 0, 2, 2])
  })

  it('is restored after a bulkhead queue', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 1, maxQueueSize: 9 })
    expect(await collectStores(R.withBulkhead(bulkhead)(readStore))).to.eql([0, 1, 2, 3])
  })

  it('is restored after a rate limiter queue', async () => {
    const limiter = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 10, maxWaitMs: 100 })
    expect(await collectStores(R.withRateLimiter(limiter)(readStore))).to.eql([0, 1, 2, 3])
  })

  it('is restored after a timeout and a backoff', async () => {
    const source = ({ attempt }) => (attempt === 1 ? neverSettle() : readStore())
    expect(await collectStores(pipe(source, R.withTimeLimiter(10), R.withRetry()))).to.eql([0, 1, 2, 3])
  })

  it('is restored in the fallback of a timeout, a queue timeout or a shared load', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 0, maxWaitMs: 10 })
    const cache = R.makeCache({ ttlMs: 10 })
    const withFallback = R.recoverWith(['TimedOut', 'BulkheadFull', 'Failed'], () => readStore)
    for (const decorate of [R.withTimeLimiter(5), R.withBulkhead(bulkhead), R.withCache(cache, 1)]) {
      expect(
        await collectStores(pipe(createDelayedSource(20, rejectWithError), decorate, withFallback)),
      ).to.eql([0, 1, 2, 3])
    }
  })
})
