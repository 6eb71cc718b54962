import { AsyncLocalStorage } from 'node:async_hooks'
import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import * as t from 'io-ts'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  rejectWithError,
  createLeftSource,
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

const createValueTask = (content) => R.fromPromise(async () => content)
const goneError = { _tag: 'Gone' }

describe('combinators', () => {
  const clock = useClock()
  const catchError = (source, options) => R.toPromise(source, options).catch((error) => error)

  it('fromPromise treats a resolved Either as a value', async () => {
    expect(await pipe(createValueTask(left(1)), R.withRetry())()).to.eql(right(left(1)))
  })

  it('fromPromise throws if its argument is not a function', () => {
    expect(() => R.fromPromise(resolveOk())).to.throw('a task must be a function')
  })

  it('map, flatMap and through transform only a value', async () => {
    for (const double of [
      R.map((n) => n * 2),
      R.flatMap((n) => TE.right(n * 2)),
      R.through(TE.map((n) => n * 2)),
    ]) {
      expect(await double(createValueTask(2))()).to.eql(right(4))
      expect(await double(TE.left(goneError))()).to.eql(left(goneError))
    }
  })

  it('mapError transforms only an error', async () => {
    const toTag = R.mapError((error) => error._tag)
    expect([await toTag(TE.left(goneError))(), await toTag(createValueTask(1))()]).to.eql([
      left('Gone'),
      right(1),
    ])
  })

  it('tap returns the original value if its effect succeeds', async () => {
    for (const effect of [() => {}, () => null, () => 5, () => resolveOk, resolveOk])
      expect(await R.tap(effect)(createValueTask(1))()).to.eql(right(1))
  })

  it('tap fails if its effect fails', async () => {
    for (const effect of [() => TE.left(goneError), TE.left(goneError), () => left(goneError)])
      expect(await R.tap(effect)(createValueTask(1))()).to.eql(left(goneError))
    expect(getTag(await R.tap(rejectWithError)(createValueTask(1))())).to.equal('Failed')
  })

  it('tap skips its effect after an error', async () => {
    expect(await R.tap(throwError)(TE.left(goneError))()).to.eql(left(goneError))
  })

  const combinators = {
    map: (f) => R.map(f),
    flatMap: (f) => R.flatMap(f),
    tap: (f) => R.tap(f),
    through: (f) => R.through(TE.map(f)),
    mapError: (f) => R.mapError(f),
    recover: (f) => R.recover('Gone', f),
    recoverWith: (f) => R.recoverWith(['Gone'], f),
    orElse: (f) => R.orElse(f),
    filterOrElse: (f) => R.filterOrElse(f, f),
    bind: (f) => R.bind('a', f),
    let: (f) => R.let('a', f),
    matchError: (f) => R.matchError({ Gone: f }),
  }

  for (const [name, createCombinator] of Object.entries(combinators)) {
    it(`${name} returns Failed to an outer decorator when its function throws`, async () => {
      const tasks = [createValueTask(1), TE.left(goneError)].map((task) =>
        R.withRetry({ maxAttempts: 1 })(createCombinator(throwError)(task)),
      )
      const results = await Promise.all(tasks.map((task) => task()))
      expect(results.filter((result) => result.left?.cause === testError)).to.have.length(1)
    })

    it(`${name} propagates an outer timeout to its source`, async () => {
      const source = createDeferredSource()
      const call = trackResult(
        pipe(
          R.fromPromise(source),
          createCombinator((x) => x),
          R.withTimeLimiter(50),
        )(),
      )
      await clock.tick(20)
      expect(source.calls[0].context.remainingMs()).to.equal(30)
      await clock.tick(30)
      expect([call.tag, source.calls[0].context.signal.aborted]).to.eql(['TimedOut', true])
    })
  }

  it('cancellation during the second task of a flatMap ends the call without a fallback', async () => {
    const [second, fallback] = [createDeferredSource(), createDeferredSource()]
    const call = startCancellable(
      pipe(
        createValueTask(1),
        R.flatMap(() => second),
        R.recoverWith('Cancelled', () => fallback),
      ),
    )
    await clock.tick()
    call.abort()
    await clock.tick()
    expect([call.tag, second.calls[0].context.signal.aborted, fallback.calls.length]).to.eql([
      'Cancelled',
      true,
      0,
    ])
  })

  it('map and flatMap are stack safe', async () => {
    const chained = createArray(20_000, () => R.map((n) => n + 1)).reduce(
      (task, next) => next(task),
      createValueTask(0),
    )
    expect(await chained()).to.eql(right(20_000))
    const cachedTask = R.withCache(R.makeCache({ ttlMs: 1000 }), 1)(resolveOk)
    const loop = (n) => (n === 0 ? createValueTask('end') : R.flatMap(() => loop(n - 1))(cachedTask))
    expect(await loop(20_000)()).to.eql(right('end'))
  })

  it('recover, recoverWith and matchError handle only the listed tags', async () => {
    const fallbacks = [
      R.recover(['Gone', 'Other'], (error) => error._tag),
      R.recoverWith('Gone', (error) => createValueTask(error._tag)),
      R.matchError({ Gone: (error) => error._tag }),
    ]
    for (const withFallback of fallbacks) {
      expect(await withFallback(TE.left(goneError))()).to.eql(right('Gone'))
      expect(await withFallback(createValueTask(1))()).to.eql(right(1))
      for (const error of [{ _tag: 'Go' }, { _tag: 'toString' }, null, 'Gone'])
        expect(await withFallback(TE.left(error))()).to.eql(left(error))
    }
  })

  it('recoverAll handles every error except a cancellation', async () => {
    const recoverAsValue = R.recoverAll((error) => error)
    expect([await recoverAsValue(TE.left('text'))(), await recoverAsValue(createValueTask(1))()]).to.eql([
      right('text'),
      right(1),
    ])
    expect(getTag(await recoverAsValue(createValueTask(1))({ signal: AbortSignal.abort() }))).to.equal(
      'Cancelled',
    )
  })

  it('all returns the values by key', async () => {
    expect(await R.all({ a: createValueTask(1), b: resolveOk })()).to.eql(right({ a: 1, b: 'ok' }))
  })

  it('all cancels the other tasks at the first error', async () => {
    const source = createDeferredSource()
    expect(await R.all({ slow: source, bad: TE.left(goneError) })()).to.eql(left(goneError))
    expect(source.calls[0].context.signal.aborted).to.equal(true)
  })

  it('toReaderTaskEither takes the signal from its environment', async () => {
    const reader = R.toReaderTaskEither(({ content }) => createValueTask(content))
    expect([await reader({ content: 1 })(), getTag(await reader({ signal: AbortSignal.abort() })())]).to.eql([
      right(1),
      'Cancelled',
    ])
  })

  it('toPromise returns the value', async () => {
    expect(await R.toPromise(resolveOk)).to.equal('ok')
  })

  it('toPromise rethrows an Error unchanged', async () => {
    expect(await catchError(rejectWithError)).to.equal(testError)
    expect(await catchError(TE.left(testError))).to.equal(testError)
  })

  it('toPromise wraps any other error in an Error', async () => {
    expect(await catchError(TE.left(goneError)))
      .to.be.instanceOf(Error)
      .and.to.include({ name: 'Gone', _tag: 'Gone', message: 'Gone', cause: goneError })
    expect(await catchError(TE.left('text'))).to.include({ name: 'Error', message: 'text' })
    expect(await catchError(neverSettle, { signal: AbortSignal.abort() })).to.include({
      name: 'Cancelled',
      message: 'The call was cancelled',
    })
  })

  describe('withDecoder', () => {
    const Order = t.intersection([
      t.type({ items: t.array(t.type({ price: t.number })) }),
      t.partial({ note: t.union([t.string, t.null]) }),
    ])

    it('returns the decoded value', async () => {
      expect(await R.withDecoder(t.strict({ id: t.number }))(createValueTask({ id: 1, extra: 2 }))()).to.eql(
        right({ id: 1 }),
      )
    })

    it('returns an error of the source unchanged', async () => {
      expect(await R.withDecoder(Order)(TE.left(goneError))()).to.eql(left(goneError))
    })

    it('throws for an invalid codec', () => {
      expect(() => R.withDecoder({})).to.throw('withDecoder: codec must be an io-ts codec or')
    })

    it('reports each invalid path without its value', async () => {
      const { left: error } = await R.withDecoder(t.exact(Order))(
        createValueTask({ items: [{ price: 1 }, { price: 'secret' }], note: [] }),
      )()
      expect(error.problems).to.eql([
        { path: 'items.1.price', expected: 'number', actual: 'string' },
        { path: 'note', expected: 'string', actual: 'array' },
        { path: 'note', expected: 'null', actual: 'array' },
      ])
      expect(error.message).to.match(/^Could not decode: expected number at items.1.price, but got string; /)
      expect(JSON.stringify(error)).not.to.include('secret')
    })

    it('reports at most 100 problems, with 3 in the message', async () => {
      const { left: error } = await R.withDecoder(t.array(t.number))(
        createValueTask(createArray(500, () => null)),
      )()
      expect(error.problems).to.have.length(100)
      expect(error.message).to.match(/at 2, but got null; and more$/)
    })
  })

  describe('traverse', () => {
    it('starts each item in the caller’s async context, even after another item calls enterWith', async () => {
      const storage = new AsyncLocalStorage()
      const enterTenant = (tenant) => async () => [storage.getStore(), storage.enterWith(tenant)][0]
      const result = await storage.run('caller', R.traverse([1, 2, 3, 4], enterTenant, { concurrency: 2 }))
      storage.disable()
      expect(result).to.eql(right(createArray(4, () => 'caller')))
    })

    it('returns values in item order under a concurrency limit', async () => {
      const startedAt = []
      const f = (ms, index) => () => (
        startedAt.push(performance.now()),
        createDelayedSource(ms, async () => index)()
      )
      expect(await clock.runAllTimers(R.traverse(new Set([30, 10, 11, 5]), f, { concurrency: 2 })())).to.eql(
        right([0, 1, 2, 3]),
      )
      expect(startedAt).to.eql([0, 0, 10, 21])
    })

    it('returns an empty array for no items', async () => {
      expect(await R.traverse([], throwError)()).to.eql(right([]))
    })

    it('runs 10 tasks concurrently by default', async () => {
      const source = createDeferredSource()
      void R.traverse(createArray(50, String), () => source)()
      await clock.tick()
      expect(source.calls).to.have.length(10)
    })

    it('throws for a concurrency of 0', () => {
      expect(() => R.traverse([], resolveOk, { concurrency: 0 })).to.throw('concurrency must be')
    })

    it('cancels the remaining items at the first error', async () => {
      const source = createDeferredSource()
      const f = sinon.spy((item) =>
        item === 1 ? createDelayedSource(10, createLeftSource(goneError)) : source,
      )
      expect(await clock.runAllTimers(R.traverse([0, 1, 2, 3], f, { concurrency: 2 })())).to.eql(
        left(goneError),
      )
      expect([f.callCount, source.calls[0].context.signal.aborted]).to.eql([2, true])
    })

    it('returns Failed when its function throws', async () => {
      expect((await R.traverse([1], throwError)()).left.cause).to.equal(testError)
    })

    it('holds an outer permit after cancellation until its running tasks settle', async () => {
      const source = createDeferredSource()
      const bulkhead = R.makeBulkhead()
      const call = startCancellable(
        R.withBulkhead(bulkhead)(R.traverse([0, 1, 2], () => source, { concurrency: 2 })),
      )
      await clock.tick()
      call.abort()
      source.calls[0].resolve()
      await clock.tick()
      expect([call.tag, source.calls.length, bulkhead.metrics().running]).to.eql(['Cancelled', 2, 1])
      source.calls[1].resolve()
      await clock.tick()
      expect(bulkhead.metrics().running).to.equal(0)
    })

    it('can be called repeatedly with 20 000 items', async () => {
      const task = R.traverse(createArray(20_000, Number), (item) => createValueTask(item), {
        concurrency: Infinity,
      })
      for (const result of [await task(), await task()])
        expect(result.right).to.eql(createArray(20_000, Number))
      expect(clock.countTimers()).to.equal(0)
    })
  })
})
