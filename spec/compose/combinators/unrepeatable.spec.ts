import { expect } from 'chai'
import { flow, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { runCommand } from '../../support/consumer.ts'
import {
  createDelayedSource,
  testError,
  delay,
  rejectWithError,
  neverSettle,
  resolveOk,
  right,
  getTag,
  throwError,
  createArray,
  useClock,
} from '../../support/tools.ts'

const retry = R.withRetry({ backoff: 10, retryOn: () => true })
const hedge = (source) => R.withHedge(R.makeHedge({ delayMs: 10 }))(source)

describe('an unrepeatable operation', () => {
  const clock = useClock()
  const createOperation = (source, options) => {
    const work = sinon.spy(source)
    return Object.assign(R.unrepeatable(work, options), { getStartCount: () => work.callCount })
  }

  const intermediateLayers = {
    nothing: (operation) => operation,
    'TE.mapLeft': TE.mapLeft(String),
    'a time limiter and TE.map': flow(R.withTimeLimiter(20), TE.map(String)),
    'TE.map and a time limiter': flow(TE.map(String), R.withTimeLimiter(20)),
    'TE.Do': (operation) =>
      pipe(
        TE.Do,
        TE.bind('a', () => operation),
        TE.bind('b', () => rejectWithError),
      ),
    through: (operation) => R.through(TE.chain(() => operation))(R.of(1)),
    'an async function': (operation) => async () => R.toPromise(operation),
    'an async tap': (operation) => R.tap(async () => R.toPromise(operation))(R.of(1)),
    "a traverse's callback": (operation) =>
      R.traverse([1], () =>
        (
          (promise) => () =>
            promise
        )(operation()),
      ),
    'an inner retry': flow(retry, TE.mapLeft(String)),
    'a cache': flow(TE.mapLeft(String), (task) => R.withCache(R.makeCache({ ttlMs: 0 }), 1)(task)),
    'the context of an outer attempt': (operation) => (context) => retry(() => operation(context))(context),
    'an explicit context, with the async context lost': (operation) => {
      let start
      const outside = new Promise((resolve) => (start = resolve)).then((context) => operation(context))
      return (context) => (context.attempt === 1 ? (start(context), outside) : operation(context))
    },
  }
  for (const [name, wrap] of Object.entries(intermediateLayers))
    it(`starts once under a retry or a hedge, across ${name}`, async () => {
      for (const decorate of [retry, hedge]) {
        const operation = createOperation(createDelayedSource(30, rejectWithError))
        expect(getTag(await clock.runAllTimers(decorate(wrap(operation))()))).to.not.equal('Right')
        expect(operation.getStartCount()).to.equal(1)
      }
    })

  it('is started only by the newest attempt, whenever an abandoned attempt reaches it', async () => {
    for (const lateMs of [25, 35, 500]) {
      const operation = createOperation(resolveOk)
      const startAfterDelay = ({ attempt }) => delay(attempt === 1 ? lateMs : 10).then(() => operation())
      const abandoningTasks = [
        R.withTimeLimiter(20)(startAfterDelay),
        (context) => R.toPromise(R.withTimeLimiter(20)(() => startAfterDelay(context))),
        R.withTimeLimiter(20)(R.withCache(R.makeCache({ ttlMs: 0 }), 1)(startAfterDelay)),
        R.withCache(R.makeCache({ ttlMs: 0 }), 1)(R.withTimeLimiter(20)(startAfterDelay)),
      ]
      for (const task of abandoningTasks) expect(await clock.runAllTimers(retry(task)())).to.eql(right('ok'))
      expect(operation.getStartCount()).to.equal(abandoningTasks.length)
    }
  })

  it('is not started by the pending work of a failed attempt', async () => {
    const operation = createOperation(resolveOk)
    const task = ({ attempt }) =>
      Promise.all([attempt === 1 && rejectWithError(), delay(20).then(() => operation())])
    expect([getTag(await clock.runAllTimers(retry(task)())), operation.getStartCount()]).to.eql(['Right', 1])
  })

  it('is started only by the first hedge attempt that reaches it', async () => {
    const operation = createOperation(createDelayedSource(50))
    const task = hedge(({ attempt }) => delay(attempt === 2 ? 15 : 40).then(() => operation()))
    expect([await clock.runAllTimers(task()), operation.getStartCount()]).to.eql([right('ok'), 1])
  })

  it('stops the retries of every caller of a shared load or batch, whenever it joins or cancels', async () => {
    const sharedExecutions = {
      cache: (load) => R.withCache(R.makeCache({ ttlMs: 0 }), 1)(load),
      collapser: (load) => R.makeCollapser(() => load).get(1),
    }
    for (const [name, createSharedTask] of Object.entries(sharedExecutions))
      for (const startsAtMs of [0, 25]) {
        const operation = createOperation(createDelayedSource(3, rejectWithError))
        const shared = createSharedTask(() => delay(startsAtMs).then(() => operation()))
        const call = (timeoutMs) => pipe(shared, R.withTimeLimiter(timeoutMs), retry)()
        const calls = [call(20), call(100), name === 'cache' && delay(1).then(() => call(100))]
        await clock.runAllTimers(Promise.all(calls))
        expect(operation.getStartCount(), `${name}, at ${startsAtMs} ms`).to.equal(1)
      }
  })

  it('is retried by a caller that timed out on a shared load in which it had no effect', async () => {
    const operation = createOperation(
      () => (operation.getStartCount() === 1 ? rejectWithError() : resolveOk()),
      {
        hadNoEffect: () => true,
      },
    )
    const load = R.withCache(
      R.makeCache({ ttlMs: 0 }),
      1,
    )(() => delay(operation.getStartCount() ? 0 : 25).then(() => operation()))
    void load()
    expect(await clock.runAllTimers(pipe(load, R.withTimeLimiter(20), retry)())).to.eql(right('ok'))
  })

  it('does not stop an unrelated retry, an inner retry or a retry that has not reached it', async () => {
    const operation = createOperation(resolveOk)
    const [read, inner, before] = createArray(3, () => sinon.spy(createDelayedSource(20, rejectWithError)))
    const others = delay(10).then(() => Promise.all([operation(), retry(operation)()]))
    const calls = [retry(read), R.unrepeatable(retry(inner)), retry(R.flatMap(() => operation)(before))]
    await clock.runAllTimers(Promise.all([others, ...calls.map((call) => call())]))
    expect([read, inner, before].map(({ callCount }) => callCount)).to.eql([3, 3, 3])
  })

  it('can start in the background work of an attempt that has succeeded', async () => {
    const operation = createOperation(resolveOk)
    const connect = ({ attempt }) =>
      attempt === 1 ? neverSettle() : resolveOk(void setTimeout(operation, 100))
    const cached = R.withCache(R.makeCache({ ttlMs: 0 }), 1)
    await clock.runAllTimers(pipe(connect, R.withTimeLimiter(20), retry, cached)())
    await clock.runAllTimers(hedge(connect)())
    expect(operation.getStartCount()).to.equal(2)
  })

  it('starts again only if hadNoEffect returns true', async () => {
    sinon.stub(console, 'error')
    const operations = [(error) => error.cause === testError, () => false, throwError].map((hadNoEffect) =>
      createOperation(rejectWithError, { hadNoEffect }),
    )
    await clock.runAllTimers(Promise.all(operations.map((operation) => retry(operation)())))
    expect(operations.map((operation) => operation.getStartCount())).to.eql([3, 1, 1])
  })
})

describe('an unrepeatable operation in a new process', () => {
  const runScript = (code, before = '') =>
    runCommand(process.execPath, [
      '--expose-gc',
      '--input-type=module',
      '-e',
      `${before}; const R = await import('./dist/esm/index.js'); ${code}`,
    ])
  const FIRST_CALL_SCRIPT = `
    let starts = 0
    const operation = () => R.toPromise(R.unrepeatable(() => Promise.reject(starts++)))
    await R.withRetry({ backoff: 0 })(async () => (await 0, operation()))()
    console.log(starts)`

  it('starts once on the first call', () => expect(runScript(FIRST_CALL_SCRIPT)).to.equal('1'))

  for (const decorate of [
    'R.withRetry({ backoff: 1 })',
    'R.withRetry({ backoff: 60 })',
    'R.withHedge(R.makeHedge({ delayMs: 5 }))',
  ])
    for (const laterAttemptDelayMs of [0, 40])
      it(`starts once if an abandoned attempt reaches it: ${decorate}, later attempts delayed by ${laterAttemptDelayMs} ms`, () => {
        const code = `
          let starts = 0
          process.on('exit', () => console.log(starts))
          await ${decorate}(R.withTimeLimiter(20)(async ({ attempt }) => {
            await new Promise((resolve) => setTimeout(resolve, attempt === 1 ? 40 : ${laterAttemptDelayMs}))
            return R.unrepeatable(async () => starts++)()
          }))()`
        expect(runScript(code)).to.equal('1')
      })

  it('starts once in a runtime without AsyncLocalStorage', () =>
    expect(
      runScript(`{${FIRST_CALL_SCRIPT}} {${FIRST_CALL_SCRIPT}}`, 'delete process.getBuiltinModule'),
    ).to.equal('1\n1'))

  it('starts in a retry while a read-only refresh of an earlier attempt is pending', () => {
    const code = `
      const cache = R.makeCache({ ttlMs: 0, staleWhileRevalidateMs: 60_000 })
      await R.withCache(cache, 1)(R.of(1))()
      const result = await R.withRetry({ backoff: 0 })(async (context) => {
        await R.withCache(cache, 1)(() => new Promise(() => {}))(context)
        if (context.attempt === 1) throw new Error('reset')
        return R.unrepeatable(R.of('written'))(context)
      })()
      console.log(result.right)`
    expect(runScript(code)).to.equal('written')
  })

  it('retains no memory in a loop where each iteration starts the next', () => {
    const code = `
      const operation = R.unrepeatable(R.of(1))
      const measureHeap = (iterationCount) => new Promise((resolve) => {
        const runIteration = R.withRetry()(R.through((task) => () => {
          if (iterationCount-- > 0) setImmediate(runIteration)
          else gc(), resolve(process.memoryUsage().heapUsed)
          return task()
        })(operation))
        runIteration()
      })
      console.log(-(await measureHeap(1000)) + (await measureHeap(50_000)))`
    expect(Number(runScript(code))).to.be.below(1_000_000)
  })
})
