import { expect } from 'chai'
import { sequenceS } from 'fp-ts/lib/Apply.js'
import { chainFirst } from 'fp-ts/lib/Chain.js'
import { pipe } from 'fp-ts/lib/function.js'
import * as RA from 'fp-ts/lib/ReadonlyArray.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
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

const goneError = { _tag: 'Gone' }
const getAbortedFlags = (source) => source.calls.map(({ context }) => context.signal.aborted)

describe('through', () => {
  const clock = useClock()

  const combinators = {
    chain: (task) => TE.chain(() => task),
    'chain, after a delay': (task) => TE.chain(() => () => createDelayedSource(5)().then(() => task())),
    apS: (task) => TE.apS('b', task),
    'a task that has its own signal': (task) =>
      TE.chain(() => () => task({ signal: new AbortController().signal })),
    'a task behind another decorator': (task) => TE.chain(() => R.withRetry()(TE.map(String)(task))),
    'another through': (task) => TE.chain(() => R.through(TE.chain(() => task))(R.of(1))),
  }
  for (const [name, combinator] of Object.entries(combinators))
    it(`propagates the timeout to a task that starts inside it: ${name}`, async () => {
      const source = createDeferredSource()
      const call = trackResult(
        pipe(R.of({}), R.through(combinator(R.fromPromise(source))), R.withTimeLimiter(50))(),
      )
      await clock.tick(20)
      expect(source.calls[0].context.remainingMs()).to.equal(30)
      await clock.tick(30)
      expect([call.tag, getAbortedFlags(source)]).to.eql(['TimedOut', [true]])
    })

  it('starts no fallback after an abort', async () => {
    const fallback = createDeferredSource()
    const call = startCancellable(
      R.through(TE.orElse(() => R.fromPromise(fallback)))(R.fromPromise(neverSettle)),
    )
    call.abort()
    await clock.tick()
    expect([call.tag, fallback.calls.length]).to.eql(['Cancelled', 0])
  })

  it('starts no task after an abort, even after the combinator has settled', async () => {
    const lateSource = createDeferredSource()
    const raceWithLateTask = (task) => () =>
      Promise.race([task(), createDelayedSource(10)().then(() => R.fromPromise(lateSource)())])
    startCancellable(R.through(raceWithLateTask)(R.fromPromise(neverSettle))).abort()
    await clock.tick(20)
    expect(lateSource.calls).to.eql([])
  })

  it('does not cancel a shared load, upstream work or background work', async () => {
    const [load, upstreamSource, backgroundSource] = createArray(3, createDeferredSource)
    const shared = R.withCache(R.makeCache({ ttlMs: 0 }), 1)(TE.map(String)(R.fromPromise(load)))
    const startBackgroundWork = TE.map(() => void setTimeout(R.fromPromise(backgroundSource), 5))
    const calls = [
      R.through(TE.chain(() => shared))(R.of(1)),
      R.through(TE.map(String))(R.fromPromise(() => R.fromPromise(upstreamSource)())),
      R.flatMap(() => neverSettle)(R.through(startBackgroundWork)(R.of(1))),
    ].map(startCancellable)
    await clock.tick()
    void shared()
    await clock.tick(10)
    for (const call of calls) call.abort()
    expect([load, upstreamSource, backgroundSource].flatMap(getAbortedFlags)).to.eql([false, false, false])
  })
})

describe('fp-ts functions', () => {
  const clock = useClock()

  it('Do-notation builds a record', async () => {
    const task = pipe(
      R.Do,
      R.bind('a', () => R.of(1)),
      R.let('b', ({ a }) => a + 1),
      R.apS('c', resolveOk),
    )
    expect(await task()).to.eql(right({ a: 1, b: 2, c: 'ok' }))
    expect(await pipe(resolveOk, R.bindTo('a'))()).to.eql(right({ a: 'ok' }))
  })

  it('Do-notation stops at the first error', async () => {
    expect(await pipe(R.fromEither(left(goneError)), R.bindTo('a'), R.bind('b', throwError))()).to.eql(
      left(goneError),
    )
  })

  it('fromEither throws if its argument is not an Either', () => {
    expect(() => R.fromEither(1)).to.throw('must be an Either')
  })

  it('filterOrElse fails for a value that does not satisfy the predicate', async () => {
    const requirePositive = R.filterOrElse((n) => n > 0, String)
    expect([await requirePositive(R.of(1))(), await requirePositive(R.of(0))()]).to.eql([right(1), left('0')])
  })

  it('orElse handles every error except a cancellation', async () => {
    expect(await pipe(TE.left('no'), R.orElse(R.of))()).to.eql(right('no'))
    const aborted = pipe(R.fromPromise(resolveOk), R.orElse(throwError))({ signal: AbortSignal.abort() })
    expect(getTag(await aborted)).to.equal('Cancelled')
  })

  const productCombinators = {
    apS: [(a, b) => pipe(a, R.bindTo('a'), R.apS('b', b)), 10],
    ApplicativePar: [(a, b) => sequenceS(R.ApplicativePar)({ a, b }), 10],
    Monad: [(a, b) => sequenceS(R.Monad)({ a, b }), 10],
    ApplicativeSeq: [(a, b) => sequenceS(R.ApplicativeSeq)({ a, b }), 20],
  }
  for (const [name, [combine, expectedMs]] of Object.entries(productCombinators)) {
    it(`${name} takes ${expectedMs} ms for two tasks of 10 ms`, async () => {
      const call = trackResult(
        combine(R.fromPromise(createDelayedSource(10)), R.fromPromise(createDelayedSource(10)))(),
      )
      await clock.tick(30)
      expect([call.result, call.at]).to.eql([right({ a: 'ok', b: 'ok' }), expectedMs])
    })

    it(`${name} propagates cancellation`, async () => {
      const source = createDeferredSource()
      const cancelled = startCancellable(combine(R.of(1), R.fromPromise(source)))
      await clock.tick(30)
      cancelled.abort()
      expect(getAbortedFlags(source)).to.eql([true])
    })
  }

  it('Monad and Functor work with the generic functions of fp-ts', async () => {
    expect(await chainFirst(R.Monad)(() => R.of(2))(R.Functor.map(R.of(1), String))()).to.eql(right('1'))
  })

  it('the Applicative instances are stack safe for 5000 items, also on cancellation', async () => {
    const items = createArray(5000, (index) => index)
    for (const instance of [R.ApplicativePar, R.ApplicativeSeq]) {
      expect(await clock.runAllTimers(RA.traverse(instance)(R.of)(items)())).to.eql(right(items))
      const call = startCancellable(RA.traverse(instance)(() => R.fromPromise(neverSettle))(items))
      await clock.tick(10)
      call.abort()
      await clock.tick()
      expect(call.tag).to.equal('Cancelled')
    }
  })
})

describe('a task whose error type excludes Failed', () => {
  const failing = R.fromPromise(rejectWithError)
  const getOutcome = (task, options) =>
    task(options).then(getTag, (error) => (error === testError ? 'rejects' : error.name))

  const errorHandlers = {
    mapError: R.mapError(throwError),
    recover: R.recover('Failed', throwError),
    recoverAll: R.recoverAll(throwError),
    recoverWith: R.recoverWith('Failed', throwError),
    orElse: R.orElse(throwError),
    matchError: R.matchError({ Failed: throwError }),
  }
  for (const [name, handleError] of Object.entries(errorHandlers))
    it(`rejects when the handler of ${name} throws, unless an outer layer includes Failed`, async () => {
      const task = handleError(failing)
      const rejecting = [
        task,
        R.mapError(String)(task),
        R.recover('Gone', resolveOk)(task),
        R.orElse(() => task)(failing),
      ]
      for (const variant of rejecting) expect(await getOutcome(variant)).to.equal('rejects')
      const guarded = R.withTimeLimiter(1000)(task)
      const failed = [
        guarded,
        R.map(String)(task),
        R.through(TE.mapLeft(String))(task),
        R.orElse(() => guarded)(failing),
      ]
      for (const variant of failed) expect(await getOutcome(variant)).to.equal('Failed')
      expect(await R.recover('Failed', (error) => error.cause)(guarded)()).to.eql(right(testError))
    })

  it("rejects on a handler's exception, unlike a task whose error type includes Failed", async () => {
    const recoverGone = R.recover('Gone', throwError)
    const source = R.map(String)(TE.left(goneError))
    expect(await getOutcome(recoverGone(source))).to.equal('Failed')
    expect(await getOutcome(recoverGone(R.recover('Failed', resolveOk)(source)))).to.equal('rejects')
    expect(await getOutcome(recoverGone(TE.left(goneError)))).to.equal('rejects')
    expect(await getOutcome(recoverGone(rejectWithError))).to.equal('rejects')
    expect(await getOutcome(R.of(1), { timeoutMs: 'soon' })).to.equal('RangeError')
  })

  it('results from mapError on a plain function', async () => {
    expect(await R.mapError((error) => error.cause)(rejectWithError)()).to.eql(left(testError))
  })
})
