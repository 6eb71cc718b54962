import { execFileSync } from 'node:child_process'
import { expect } from 'chai'
import * as fc from 'fast-check'
import { identity, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  testError,
  rejectWithError,
  createLeftSource,
  neverSettle,
  resolveOk,
  right,
  getTag,
  throwError,
  useClock,
} from '../../support/tools.ts'
import { observeClassification, observeThrownClassification } from '../../support/classification.ts'

const createError = (fields) => Object.assign(new Error('no'), fields)
const notFound = createError({ response: { status: 404 } })
const createRejectingSource = (error) => () => Promise.reject(error)

describe('the classification of an error', () => {
  it('prefers the hints of a thrown error to its structure', async () => {
    const cases = [
      [{ transient: false }, 'clientError'],
      [{ contention: true }, 'contention'],
      [{ retryAfterMs: 40 }, 'dependencyFailure after 40 ms'],
      [{ repeatable: false }, 'dependencyFailure, not retried'],
      [{ transient: true, status: 404 }, 'dependencyFailure'],
      [{ retryAfterMs: 40, status: 404 }, 'clientError'],
      [{ retryAfterMs: NaN, transient: 'no' }, 'dependencyFailure'],
    ]
    for (const [hints, expected] of cases)
      expect(await observeThrownClassification(createError(hints))).to.equal(expected)
  })

  it('follows the cause chain of a thrown error or a Left', async () => {
    const wrapped = new Error('a', { cause: new Error('b', { cause: notFound }) })
    const sources = [
      createRejectingSource(wrapped),
      TE.tryCatch(createRejectingSource(notFound), identity),
      createLeftSource({ _tag: 'Mine', cause: notFound }),
    ]
    for (const source of sources) expect(await observeClassification(source)).to.equal('clientError')
  })

  it('does not treat a numeric field alone as a status', async () => {
    const runChildProcess = () => Promise.resolve(execFileSync(process.execPath, ['-e', 'process.exit(5)']))
    expect(await observeClassification(runChildProcess)).to.equal('dependencyFailure')
    for (const error of [
      { code: 5 },
      { status: 404 },
      createError({ code: 5 }),
      createError({ code: 404 }),
      createError({ code: '23505' }),
      createError({ status: 404, pid: 1 }),
      404,
    ])
      expect(await observeThrownClassification(error)).to.equal('dependencyFailure')
    expect(await observeClassification(async () => ({ status: 500, ok: false, headers: {} }))).to.equal(
      'success',
    )
  })

  it('is preserved by toPromise', async () => {
    const openBreaker = R.makeCircuitBreaker()
    openBreaker.transitionTo('open')
    const tasks = [
      R.withCircuitBreaker(openBreaker)(resolveOk),
      R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk),
      () => R.fromPromise(resolveOk)({ signal: AbortSignal.abort() }),
      R.fromPromise(createRejectingSource(new Error('no')), { classify: () => ({ transient: false }) }),
    ]
    for (const task of tasks)
      expect(await observeClassification(() => R.toPromise(task))).to.equal('clientError')
  })

  it('is dependencyFailure for a circular, unreadable or nullish value', async () => {
    const circular = new Error('no')
    circular.cause = circular
    const strict = new Proxy({}, { get: () => JSON.parse('{') })
    for (const error of [circular, strict, null, undefined])
      expect(await observeThrownClassification(error)).to.equal('dependencyFailure')
  })

  it('never throws for arbitrary field values', async () => {
    const field = fc.constantFrom(
      'status',
      'response',
      'headers',
      'code',
      'name',
      'metadata',
      'cause',
      '$metadata',
      'severity',
      'sqlState',
    )
    await fc.assert(
      fc.asyncProperty(
        fc.dictionary(field, fc.anything({ withNullPrototype: true, withBigInt: true })),
        async (error) => {
          expect(
            (await R.withCircuitBreaker(R.makeCircuitBreaker())(createRejectingSource(error))()).left.cause,
          ).to.equal(error)
        },
      ),
      { seed: 1, numRuns: 500 },
    )
  })
})

describe('classify', () => {
  const createClassifiedTask = (error, classify) => R.fromPromise(createRejectingSource(error), { classify })

  it('overrides the structural match without mutating the cause', async () => {
    const frozen = Object.freeze(createError({ status: 404 }))
    const task = createClassifiedTask(frozen, () => ({ transient: true, retryAfterMs: 5 }))
    expect([await observeClassification(task), (await task()).left.cause]).to.eql([
      'dependencyFailure after 5 ms',
      frozen,
    ])
  })

  it('falls back to the structural match if it returns undefined or throws', async () => {
    const consoleError = sinon.stub(console, 'error')
    for (const classify of [() => undefined, (cause) => cause.body.code])
      expect(await observeClassification(createClassifiedTask(notFound, classify))).to.equal('clientError')
    expect(consoleError.callCount).to.equal(1)
  })

  it('must be a function', () => {
    expect(() => createClassifiedTask(testError, 'yes')).to.throw('classify must be a function')
  })
})

describe('predicates', () => {
  it("replace a breaker's default classification", async () => {
    const breaker = R.makeCircuitBreaker({ failOnError: () => true, failOnResult: () => false })
    await R.withCircuitBreaker(breaker)(createRejectingSource(notFound))()
    await R.withCircuitBreaker(breaker)(async () => new Response('', { status: 500 }))()
    expect(breaker.metrics()).to.include({ failed: 1, succeeded: 1 })
  })

  it("replace a retry's default classification", async () => {
    const source = sinon.spy(async () => new Response('', { status: 500 }))
    await R.withRetry({ backoff: 0, retryOnResult: ({ ok }) => !ok })(source)()
    expect(source.callCount).to.equal(3)
  })
})

describe('a failed Response', () => {
  const clock = useClock()
  const createResponseSource = (status) => sinon.spy(async () => new Response('body', { status }))

  const createCache = () => R.makeCache({ ttlMs: 10, staleIfErrorMs: 100 })

  it('is not cached', async () => {
    const cache = createCache()
    const cached = R.withCache(cache, 1)
    expect((await cached(createResponseSource(500))()).right.status).to.equal(500)
    expect(await cached(resolveOk)()).to.eql(right('ok'))
    expect(cache.metrics().loadFailures).to.equal(1)
  })

  it('is replaced by a stale value', async () => {
    const cache = createCache()
    const cached = R.withCache(cache, 1)
    await cached(resolveOk)()
    await clock.tick(10)
    const failingSource = createResponseSource(503)
    expect(await cached(failingSource)()).to.eql(right('ok'))
    expect([(await failingSource.returnValues[0]).bodyUsed, cache.metrics().loadFailures]).to.eql([true, 1])
  })

  it('is reported as a failure by preload', async () => {
    const [cache, failingSource] = [createCache(), createResponseSource(503)]
    expect([...(await cache.preload([2], () => failingSource)).keys()]).to.eql([2])
  })

  it('is closed if a background refresh returned it', async () => {
    const cached = R.withCache(R.makeCache({ ttlMs: 0, staleWhileRevalidateMs: 100 }), 1)
    const failingSource = createResponseSource(503)
    await cached(resolveOk)()
    await cached(failingSource)()
    await clock.tick()
    expect((await failingSource.returnValues[0]).bodyUsed).to.equal(true)
  })

  it('does not win a hedge', async () => {
    const failingSource = createResponseSource(500)
    const task = R.withHedge(R.makeHedge({ delayMs: 5, maxAttempts: 2 }))(({ attempt }) =>
      attempt === 1 ? createDelayedSource(20)() : failingSource(),
    )
    expect(await clock.runAllTimers(task())).to.eql(right('ok'))
    expect((await failingSource.returnValues[0]).bodyUsed).to.equal(true)
  })

  it('is counted as a failure by a policy', async () => {
    const policy = R.makePolicy()
    await R.withPolicy(policy)(createResponseSource(500))()
    expect(policy.metrics()).to.include({ succeeded: 0, failed: 1 })
  })
})

describe('a thrown client error', () => {
  const clock = useClock()

  it('ends a hedged call immediately', async () => {
    const hedged = R.withHedge(R.makeHedge({ delayMs: 5 }))(({ attempt }) =>
      attempt === 1 ? neverSettle() : Promise.reject(notFound),
    )
    expect((await clock.runAllTimers(hedged())).left.cause).to.equal(notFound)
  })

  it('is not replaced by a stale value', async () => {
    const cached = R.withCache(R.makeCache({ ttlMs: 0, staleIfErrorMs: 100 }), 1)
    await cached(resolveOk)()
    expect([
      getTag(await cached(createRejectingSource(notFound))()),
      getTag(await cached(rejectWithError)()),
    ]).to.eql(['Failed', 'Right'])
  })
})

describe('a value that throws on access to a missing property', () => {
  const clock = useClock()
  const strict = new Proxy(
    {},
    { get: (_target, key) => (key === 'then' ? undefined : throwError()), has: throwError },
  )

  it('causes no error when it is returned or discarded', async () => {
    const source = async () => strict
    const tasks = [
      R.withPolicy(R.makePolicy({ retry: {} }))(source),
      pipe(source, R.withRetry({ retryOnResult: () => true }), R.withCache(R.makeCache({ ttlMs: 1 }), 1)),
      R.all({ source, other: createDelayedSource(5, rejectWithError) }),
    ]
    expect((await clock.runAllTimers(Promise.all(tasks.map((task) => task())))).map(getTag)).to.eql([
      'Right',
      'Right',
      'Failed',
    ])
  })
})
