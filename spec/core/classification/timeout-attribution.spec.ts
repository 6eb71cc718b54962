import { once } from 'node:events'
import { stat } from 'node:fs/promises'
import { Worker } from 'node:worker_threads'
import { expect } from 'chai'
import { flow, identity, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  rejectWithError,
  neverSettle,
  createDeferredSource,
  resolveOk,
  getTag,
  getTags,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

const rejectOnAbort = ({ signal }) =>
  new Promise((_resolve, reject) => signal.addEventListener('abort', reject))

describe('a timeout', () => {
  const clock = useClock()
  const createBulkhead = () => R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 10, maxQueueSize: 1000 }))
  const generateLoad = async (count, call, intervalMs = 0) => {
    for (let index = 0; index < count; index++) {
      call()
      if (intervalMs) await clock.tick(intervalMs)
    }
    await clock.tick(1500)
  }

  const withTimeout = R.withTimeLimiter(1000)
  const STACKS = {
    'outside the time limiter': (queue, withBreaker) => flow(queue, withTimeout, withBreaker),
    'inside the time limiter': (queue, withBreaker) => flow(queue, withBreaker, withTimeout),
    'across fp-ts': (queue, withBreaker) => flow(queue, withTimeout, TE.mapLeft(identity), withBreaker),
    'across toPromise': (queue, withBreaker) =>
      flow(queue, withTimeout, (task) => () => R.toPromise(task), withBreaker),
  }

  for (const [name, createStack] of Object.entries(STACKS)) {
    describe(`with the breaker ${name}`, () => {
      const createProtectedStack = (queue) => {
        const breaker = R.makeCircuitBreaker()
        return { breaker, protect: createStack(queue, R.withCircuitBreaker(breaker)) }
      }

      for (const ms of [50, 600]) {
        it(`is not attributed if caused by a bulkhead's queue, with calls of ${ms} ms`, async () => {
          const { breaker, protect } = createProtectedStack(createBulkhead())
          await generateLoad(300, protect(createDelayedSource(ms)))
          expect(breaker.metrics()).to.include({ failed: 0, state: 'closed' })
          expect(breaker.metrics().ignored).to.be.above(100)
        })
      }

      it("is not attributed if caused by a rate limiter's queue", async () => {
        const limiter = R.makeRateLimiter({ limitForPeriod: 10, periodMs: 490, maxWaitMs: Infinity })
        const { breaker, protect } = createProtectedStack(R.withRateLimiter(limiter))
        await generateLoad(100, protect(createDelayedSource(50)))
        expect(breaker.metrics()).to.include({ succeeded: 20, failed: 0, ignored: 80 })
      })

      for (const [behaviour, work] of Object.entries({ ignores: neverSettle, honors: rejectOnAbort })) {
        it(`opens the circuit behind a queue if the hung work ${behaviour} its signal`, async () => {
          const { breaker, protect } = createProtectedStack(createBulkhead())
          await generateLoad(100, protect(createDelayedSource(80)), 12)
          await generateLoad(150, protect(work), 12)
          expect(breaker.state).to.equal('open')
        })
      }
    })
  }

  it('is not attributed for calls queued behind one hung call while others succeed', async () => {
    const breaker = R.makeCircuitBreaker()
    const protect = flow(createBulkhead(), withTimeout, R.withCircuitBreaker(breaker))
    protect(neverSettle)()
    await generateLoad(300, protect(createDelayedSource(70)))
    expect(breaker.metrics().failed).to.equal(1)
  })

  it('is not attributed if caused by a queue inside a shared load', async () => {
    const breaker = R.makeCircuitBreaker()
    const limiter = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 1, maxWaitMs: Infinity })
    limiter.pause(5000)
    const cached = R.withCache(R.makeCache({ ttlMs: 1 }), 1)
    await generateLoad(
      5,
      pipe(resolveOk, R.withRateLimiter(limiter), cached, withTimeout, R.withCircuitBreaker(breaker)),
      10,
    )
    expect(breaker.metrics()).to.include({ failed: 0, ignored: 5 })
  })

  it('is not attributed if caused by a backoff', async () => {
    const breaker = R.makeCircuitBreaker()
    await generateLoad(1, () =>
      CALLER_TIMEOUTS['a signal that times out'](
        pipe(rejectWithError, R.withRetry({ backoff: 5000 }), R.withCircuitBreaker(breaker)),
        1200,
      ),
    )
    expect(breaker.metrics()).to.include({ failed: 0, ignored: 1 })
  })

  it('is not compared with the latency of cache hits', async () => {
    const breaker = R.makeCircuitBreaker()
    const cache = R.makeCache({ ttlMs: 1e6 })
    const get = (key) =>
      pipe(createDelayedSource(100), R.withCache(cache, key), withTimeout, R.withCircuitBreaker(breaker))
    await generateLoad(40, get(1), 200)
    await generateLoad(1, () => get(2)({ timeoutMs: 30 }))
    expect(breaker.metrics()).to.include({ ignored: 1, failed: 0 })
  })

  it('has overlapping queue waits subtracted only once', async () => {
    const breaker = R.makeCircuitBreaker()
    const queue = createBulkhead()
    const all = R.traverse(
      createArray(30, identity),
      (item) => queue(item < 29 ? createDelayedSource(100) : neverSettle),
      {
        concurrency: 30,
      },
    )
    await generateLoad(1, pipe(all, R.withTimeLimiter(500), R.withCircuitBreaker(breaker)))
    expect(breaker.metrics().failed).to.equal(1)
  })

  it('is attributed by execution time if a child call’s timeoutMs or a client’s abort ends the call', async () => {
    const createAbortingSource = (ms) =>
      createDelayedSource(ms, () => Promise.reject(new DOMException('stop', 'AbortError')))
    const createNestedCall =
      (timeoutMs) =>
      ({ signal }) =>
        R.fromPromise(neverSettle)({ signal, timeoutMs })
    for (const createSource of [createAbortingSource, createNestedCall]) {
      const breaker = R.makeCircuitBreaker()
      for (const ms of [20, 700])
        await generateLoad(1, pipe(createSource(ms), withTimeout, R.withCircuitBreaker(breaker)))
      expect(breaker.metrics()).to.include({ ignored: 1, failed: 1 })
    }
  })

  it('is attributed after 1000 ms if there is no time limiter and no previous response', async () => {
    const breaker = R.makeCircuitBreaker()
    for (const timeoutMs of [900, 1100])
      await generateLoad(1, () => R.withCircuitBreaker(breaker)(neverSettle)({ timeoutMs }))
    expect(breaker.metrics()).to.include({ ignored: 1, failed: 1 })
  })

  it("is not attributed if caused by a collapser's queue", async () => {
    const load = (keys) => createDelayedSource(600, async () => new Map(keys.map((key) => [key, key])))
    const collapser = R.makeCollapser(load, { maxBatchSize: 1, maxConcurrentBatches: 1 })
    const breaker = R.makeCircuitBreaker()
    for (let key = 0; key < 30; key++) pipe(collapser.get(key), withTimeout, R.withCircuitBreaker(breaker))()
    await clock.tick(1500)
    expect(breaker.metrics()).to.include({ succeeded: 1, failed: 0, ignored: 29 })
  })

  const CALLER_TIMEOUTS = {
    'the timeoutMs call option': (task, ms) => task({ timeoutMs: ms }),
    'a shorter time limiter outside': (task, ms) => R.withTimeLimiter(ms)(task)(),
    'a deadline that earlier work has partly consumed': (task, ms) =>
      withTimeout(R.flatMap(() => task)(createDelayedSource(1000 - ms)))(),
    'a signal that times out': (task, ms) => {
      const controller = new AbortController()
      setTimeout(() => controller.abort(new DOMException('late', 'TimeoutError')), ms)
      return task(controller)
    },
  }

  for (const [name, callWithTimeout] of Object.entries(CALLER_TIMEOUTS)) {
    describe(`under ${name}`, () => {
      const createProtectedStack = () => {
        const breaker = R.makeCircuitBreaker()
        return {
          breaker,
          protect: flow(withTimeout, R.withHedge(R.makeHedge()), R.withCircuitBreaker(breaker)),
        }
      }

      it('is not attributed to a healthy dependency, with or without previous responses', async () => {
        const { breaker, protect } = createProtectedStack()
        const task = protect(createDelayedSource(50))
        await generateLoad(20, () => callWithTimeout(task, 20))
        await generateLoad(5, task)
        await generateLoad(20, () => callWithTimeout(task, 45))
        expect(breaker.metrics()).to.include({ succeeded: 5, failed: 0, ignored: 40 })
      })

      it('opens the circuit if it exceeds twice the mean response time', async () => {
        const { breaker, protect } = createProtectedStack()
        await generateLoad(5, protect(createDelayedSource(10)))
        await generateLoad(20, () => callWithTimeout(protect(neverSettle), 50))
        expect(breaker.state).to.equal('open')
      })

      it("opens the circuit if it exceeds half of the time limiter's timeoutMs", async () => {
        const { breaker, protect } = createProtectedStack()
        await generateLoad(20, () => callWithTimeout(protect(neverSettle), 700))
        expect(breaker.state).to.equal('open')
      })
    })
  }

  it('is attributed by the time of all attempts, even if the last attempt was short', async () => {
    const breaker = R.makeCircuitBreaker()
    await generateLoad(
      1,
      pipe(
        neverSettle,
        R.withTimeLimiter(480),
        R.withRetry({ backoff: 10 }),
        withTimeout,
        R.withCircuitBreaker(breaker),
      ),
    )
    expect(breaker.metrics().failed).to.equal(1)
  })

  it('is attributed by execution time if a client that received the deadline fails just before it', async () => {
    const breaker = R.makeCircuitBreaker()
    const task = pipe(
      ({ remainingMs }) => createDelayedSource(remainingMs() - 1, rejectWithError)(),
      withTimeout,
      R.withCircuitBreaker(breaker),
    )
    await generateLoad(1, () => task({ timeoutMs: 20 }))
    await generateLoad(1, task)
    expect(breaker.metrics()).to.include({ ignored: 1, failed: 1 })
  })

  it('is ignored by an adaptive limiter if it is not attributed', async () => {
    const limiter = R.makeAdaptiveLimiter()
    const task = withTimeout(R.withAdaptiveLimiter(limiter)(createDelayedSource(50)))
    await generateLoad(300, () => task({ timeoutMs: 20 }), 5)
    expect(limiter.metrics()).to.include({ refused: 0, limit: 100_000 })
  })

  it('is not attributed if it fires late because of event-loop delay', async () => {
    const breaker = R.makeCircuitBreaker()
    const task = pipe(neverSettle, withTimeout, R.withCircuitBreaker(breaker))
    const call = trackResult(task())
    CALLER_TIMEOUTS['a signal that times out'](task, 800)
    clock.advanceWithoutTimers(1200)
    await clock.tick(250)
    expect([call.tag, breaker.metrics().ignored]).to.eql(['TimedOut', 2])
  })

  it('is attributed under repeated event-loop delay with no responses', async () => {
    const breaker = R.makeCircuitBreaker()
    for (let index = 0; index < 3; index++) {
      pipe(neverSettle, withTimeout, R.withCircuitBreaker(breaker))()
      clock.advanceWithoutTimers(1200)
      await clock.tick(250)
    }
    expect(breaker.metrics()).to.include({ ignored: 1, failed: 2 })
  })
})

describe('queue time', () => {
  const clock = useClock()

  it('does not count towards slowCallDurationThresholdMs', async () => {
    const breaker = R.makeCircuitBreaker({ slowCallDurationThresholdMs: 100 })
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 10, maxQueueSize: 1000 })
    const task = pipe(createDelayedSource(50), R.withBulkhead(bulkhead), R.withCircuitBreaker(breaker))
    await clock.runAllTimers(Promise.all(createArray(100, () => task())))
    expect(breaker.metrics()).to.include({ succeeded: 100, slowCalls: 0 })
  })
})

describe("the caller's timeout", () => {
  const clock = useClock()

  it('is the deadline of the call', async () => {
    const source = createDeferredSource()
    const call = trackResult(R.withTimeLimiter(1000)(source)({ timeoutMs: 100 }))
    await clock.tick(99)
    expect([call.tag, source.calls[0].context.remainingMs()]).to.eql(['pending', 1])
  })

  it('returns Cancelled with a TimeoutError when it expires', async () => {
    const source = createDeferredSource()
    const call = trackResult(R.withTimeLimiter(1000)(source)({ timeoutMs: 100 }))
    await clock.tick(100)
    expect([call.tag, call.result.left.reason.name, clock.countTimers()]).to.eql([
      'Cancelled',
      'TimeoutError',
      0,
    ])
    expect(source.calls[0].context.signal.reason).to.equal(call.result.left.reason)
  })

  it('does not start the source if timeoutMs is not a positive number', async () => {
    const source = createDeferredSource()
    const calls = [0, -5, NaN, '100'].map((timeoutMs) => trackResult(R.fromPromise(source)({ timeoutMs })))
    await clock.tick()
    expect([getTags(calls), source.calls.length]).to.eql([['Cancelled', 'Cancelled', 'Failed', 'Failed'], 0])
    expect(calls[3].result.left.message).to.include('timeoutMs must be a number, but got "100"')
  })

  it('ends a retry with the last error if the backoff would exceed it', async () => {
    expect(getTag(await R.withRetry({ backoff: 200 })(rejectWithError)({ timeoutMs: 100 }))).to.equal(
      'Failed',
    )
    expect(clock.countTimers()).to.equal(0)
  })

  it('leaves no timer for Infinity', async () => {
    expect([getTag(await R.fromPromise(resolveOk)({ timeoutMs: Infinity })), clock.countTimers()]).to.eql([
      'Right',
      0,
    ])
  })

  it("lets the caller's signal cancel the call first", async () => {
    const controller = new AbortController()
    const aborted = trackResult(R.fromPromise(neverSettle)({ signal: controller.signal, timeoutMs: 100 }))
    controller.abort('mine')
    await clock.tick()
    expect(aborted.result.left.reason).to.equal('mine')
  })

  it("is capped by the parent call's deadline", async () => {
    const getRemainingMs = R.fromPromise(async ({ remainingMs }) => remainingMs())
    const createNestedCall = (timeoutMs) =>
      R.withTimeLimiter(50)(({ signal }) => getRemainingMs({ signal, timeoutMs }))()
    expect([(await createNestedCall(20)).right, (await createNestedCall(80)).right]).to.eql([20, 50])
  })
})

describe('the signal of a call that has finished', () => {
  const clock = useClock()

  it('passes no deadline to background work, whether started before or after the call ended', async () => {
    const background = createDeferredSource()
    let signal
    await R.withTimeLimiter(100)(async (context) => {
      signal = context.signal
      R.withTimeLimiter(5000)(background)({ signal })
    })()
    await clock.tick(1000)
    R.fromPromise(background)({ signal })
    expect(background.calls.map(({ context }) => context.remainingMs())).to.eql([4000, Infinity])
  })
})

describe('event-loop delay while responses are buffered in their sockets', () => {
  const SERVER = `
    const { parentPort, workerData } = require('node:worker_threads')
    const body = require('node:zlib').gzipSync('ok')
    const waiting = []
    const server = require('node:http').createServer((_request, response) => {
      if (waiting.push(response) < 20) return
      parentPort.postMessage('all requests received')
      Atomics.wait(workerData, 0, 0)
      for (const pending of waiting) pending.writeHead(200, { 'content-encoding': 'gzip' }).end(body)
    })
    server.listen(0, '127.0.0.1', () => parentPort.postMessage(server.address().port))`

  it('causes no timeout', async () => {
    const barrier = new Int32Array(new SharedArrayBuffer(4))
    const server = new Worker(SERVER, { eval: true, workerData: barrier, execArgv: [] })
    const [port] = await once(server, 'message')
    const get = ({ signal }) =>
      fetch(`http://127.0.0.1:${port}`, { signal }).then((response) => response.text())
    const calls = createArray(20, () => R.withTimeLimiter(1000)(get)())
    await once(server, 'message')
    // Block in an I/O callback, as a request handler would, so that timers run before the sockets are read.
    await stat('.')
    Atomics.store(barrier, 0, 1)
    Atomics.notify(barrier, 0)
    Atomics.wait(barrier, 0, 1, 1200)
    const results = await Promise.all(calls)
    await server.terminate()
    expect(results.map(getTag)).to.eql(createArray(20, () => 'Right'))
  })
})
