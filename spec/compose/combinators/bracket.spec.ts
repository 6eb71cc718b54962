import { AsyncLocalStorage } from 'node:async_hooks'
import { expect } from 'chai'
import { flow, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  startCancellable,
  delay,
  rejectWithError,
  neverSettle,
  left,
  resolveOk,
  right,
  getTag,
  throwError,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('bracket', () => {
  const clock = useClock()
  let log
  beforeEach(() => (log = []))
  const release = (resource, result) => async () => log.push([resource, getTag(result), performance.now()])
  const hedge = (source) => R.withHedge(R.makeHedge({ delayMs: 10, maxAttempts: 2 }))(source)

  it('releases once before it returns, for every outcome of use', async () => {
    const results = []
    for (const use of [() => resolveOk, () => rejectWithError, throwError, () => 'no task'])
      results.push(getTag(await R.bracket(R.of('resource'), use, release)()), log.length)
    expect(results).to.eql(['Right', 1, 'Failed', 2, 'Failed', 3, 'Failed', 4])
    expect(log[1]).to.eql(['resource', 'Failed', 0])
  })

  it('calls neither use nor release if nothing was acquired', async () => {
    expect(await R.bracket(TE.left(testError), throwError, release)()).to.eql(left(testError))
    expect(getTag(await R.bracket(R.of(1), throwError, release)({ signal: AbortSignal.abort() }))).to.equal(
      'Cancelled',
    )
    expect(log).to.eql([])
  })

  const acquireWrappers = {
    'a function': (connect) => connect,
    'a policy': (connect) => R.withPolicy(R.makePolicy({ retry: {} }))(connect),
    'map and tap': flow(
      R.map(String),
      R.tap(() => createDelayedSource(0)),
    ),
    'two steps': (connect) => R.flatMap(() => () => connect().then(() => 'ok'))(createDelayedSource(0)),
    'a second step that honors its signal': (connect) =>
      R.flatMap(
        () =>
          ({ signal }) =>
            connect().then((resource) => (signal.throwIfAborted(), resource)),
      )(createDelayedSource(0)),
    'concurrent steps': (connect) => R.map(({ a }) => a)(R.apS('a', connect)(R.Do)),
    'TE.map': (connect) => TE.map(String)(R.fromPromise(connect)),
    through: (connect) => R.through(TE.map(String))(R.fromPromise(connect)),
    'a function that passes its context on': (connect) => (context) => R.toPromise(connect, context),
  }
  for (const [name, acquire] of Object.entries(acquireWrappers))
    it(`releases a resource that arrives through ${name} after the call has timed out`, async () => {
      const call = trackResult(
        R.withTimeLimiter(20)(R.bracket(acquire(createDelayedSource(50)), throwError, release))(),
      )
      await clock.tick(100)
      expect([call.tag, call.at, log.map(([resource, tag]) => [resource, tag])]).to.eql([
        'TimedOut',
        20,
        [['ok', 'Cancelled']],
      ])
    })

  it('releases each resource that a decorator or check inside acquire discards', async () => {
    const discardingDecorators = [
      [flow(R.withTimeLimiter(20), R.map(String)), 1],
      [flow(R.withTimeLimiter(20), R.through(TE.mapLeft(String))), 1],
      [hedge, 2],
      [R.withRetry({ retryOnResult: () => true, backoff: 1 }), 3],
      [R.tap(rejectWithError), 1],
      [R.filterOrElse(() => false, String), 1],
    ]
    for (const [decorate, acquiredCount] of discardingDecorators) {
      log = []
      await clock.runAllTimers(R.bracket(decorate(createDelayedSource(50)), () => resolveOk, release)())
      expect(log.map(([resource]) => resource)).to.eql(Array(acquiredCount).fill('ok'))
    }
  })

  it('releases the resource of a cancelled hedge attempt', async () => {
    await clock.runAllTimers(hedge(R.bracket(createDelayedSource(50), () => resolveOk, release))())
    expect(log).to.eql([
      ['ok', 'Right', 50],
      ['ok', 'Cancelled', 60],
    ])
  })

  it('holds an outer permit until the abandoned work of use settles and release completes', async () => {
    const withTimeout = R.withTimeLimiter(20)
    const bulkhead = R.makeBulkhead()
    const slowRelease = (...args) => createDelayedSource(10, release(...args))
    const tasks = [
      withTimeout(R.bracket(resolveOk, () => createDelayedSource(50), slowRelease)),
      R.bracket(resolveOk, () => withTimeout(createDelayedSource(50)), slowRelease),
    ]
    const calls = tasks.map((task) => trackResult(R.withBulkhead(bulkhead)(task)()))
    await clock.tick(55)
    expect([calls.map(({ at }) => at), log, bulkhead.metrics().running]).to.eql([[20, 20], [], 2])
    await clock.tick(5)
    expect([log, bulkhead.metrics().running]).to.eql([
      [
        ['ok', 'Cancelled', 60],
        ['ok', 'TimedOut', 60],
      ],
      0,
    ])
  })

  it('delays release for work that was abandoned inside fp-ts code or in a check of acquire', async () => {
    const abandoningTask = TE.mapLeft(String)(R.withTimeLimiter(20)(createDelayedSource(50)))
    const wrapInThrough = (task) => R.withTimeLimiter(10)(R.through(TE.chain(() => task))(R.of(1)))
    const tasks = [
      R.bracket(resolveOk, () => abandoningTask, release),
      wrapInThrough(
        R.bracket(resolveOk, () => TE.map(String)(R.fromPromise(createDelayedSource(50))), release),
      ),
      wrapInThrough(R.bracket(TE.map(String)(R.fromPromise(createDelayedSource(50))), throwError, release)),
      R.bracket(R.tap(() => R.withTimeLimiter(20)(createDelayedSource(50)))(resolveOk), throwError, release),
      R.withTimeLimiter(20)(R.bracket(R.tap(() => createDelayedSource(50))(resolveOk), throwError, release)),
    ]
    await clock.runAllTimers(Promise.all(tasks.map((task) => task())))
    expect(log.map(([, , at]) => at)).to.eql(tasks.map(() => 50))
  })

  it('lets release start an unrepeatable operation after a retry has started the next attempt', async () => {
    const operation = R.unrepeatable(async () => log.push('unlocked'))
    const locked = R.bracket(
      resolveOk,
      () => resolveOk,
      () =>
        ({ attempt }) =>
          delay(attempt === 1 ? 30 : 15).then(() => operation()),
    )
    expect(
      await clock.runAllTimers(pipe(locked, R.withTimeLimiter(20), R.withRetry({ backoff: 1 }))()),
    ).to.eql(right('ok'))
    expect(log).to.have.length(2)
  })

  it('releases nested resources in reverse order', async () => {
    const inner = R.bracket(
      R.of('inner'),
      () => createDelayedSource(50),
      (...args) => createDelayedSource(10, release(...args)),
    )
    await clock.runAllTimers(R.withTimeLimiter(20)(R.bracket(R.of('outer'), () => inner, release))())
    expect(log.map(([resource]) => resource)).to.eql(['inner', 'outer'])
  })

  it('returns the error of release', async () => {
    const consoleError = sinon.stub(console, 'error')
    for (const failing of [() => rejectWithError, throwError])
      expect((await R.bracket(resolveOk, () => resolveOk, failing)()).left.cause).to.equal(testError)
    expect(consoleError.callCount).to.equal(0)
  })

  it('logs the error of release if the call has timed out', async () => {
    const consoleError = sinon.stub(console, 'error')
    for (const [acquire, use] of [
      [createDelayedSource(30), resolveOk],
      [resolveOk, createDelayedSource(30)],
      [resolveOk, resolveOk],
    ]) {
      const call = trackResult(
        R.withTimeLimiter(20)(
          R.bracket(
            acquire,
            () => use,
            () => createDelayedSource(30, rejectWithError),
          ),
        )(),
      )
      const startedAt = performance.now()
      await clock.tick(100)
      expect([call.tag, call.at - startedAt]).to.eql(['TimedOut', 20])
    }
    expect(consoleError.args.map(([, error]) => error.cause)).to.eql([testError, testError, testError])
  })

  it("runs release in the caller's async context, unaffected by cancellation or later attempts", async () => {
    const storage = new AsyncLocalStorage()
    const operation = R.unrepeatable(async ({ signal }) => log.push([storage.getStore(), signal.aborted]))
    const rejectOnAbort = ({ signal }) =>
      new Promise((_resolve, reject) => signal.addEventListener('abort', reject))
    const pendingBracket = R.bracket(
      resolveOk,
      () => rejectOnAbort,
      () => () => operation(),
    )
    const call = storage.run('caller', startCancellable, R.through(TE.chain(() => pendingBracket))(R.of(1)))
    await clock.tick()
    call.abort()
    const lateBracket = R.bracket(
      ({ attempt }) => delay(attempt === 1 ? 50 : 0),
      () => resolveOk,
      () => operation,
    )
    await clock.runAllTimers(pipe(lateBracket, R.withTimeLimiter(20), R.withRetry({ backoff: 1 }))())
    storage.disable()
    expect(log).to.eql([
      ['caller', false],
      [undefined, false],
      [undefined, false],
    ])
  })

  it('ensuring runs its finalizer after a success or a failure, once the source has settled', async () => {
    const finalizer = sinon.spy(resolveOk)
    expect(await R.ensuring(finalizer)(R.of(1))()).to.eql(right(1))
    expect(getTag(await R.ensuring(finalizer)(rejectWithError)())).to.equal('Failed')
    expect(getTag(await R.ensuring(rejectWithError)(resolveOk)())).to.equal('Failed')
    await clock.runAllTimers(pipe(neverSettle, R.ensuring(finalizer), R.withTimeLimiter(10))())
    expect(finalizer.callCount).to.equal(2)
  })
})
