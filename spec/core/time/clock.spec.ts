import { AsyncLocalStorage } from 'node:async_hooks'
import { spawnSync } from 'node:child_process'
import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import { now } from '../../../lib/core/time/clock.ts'
import { setTimer } from '../../../lib/core/time/timer.ts'
import * as R from '../../../lib/index.ts'
import {
  rejectWithError,
  neverSettle,
  installClock,
  resolveOk,
  getTag,
  getTags,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('time', () => {
  it('advances monotonically, from a whole second, when a fake clock is installed and removed', () => {
    const realTime = now()
    const clock = installClock()
    const fakeTime = now()
    expect(fakeTime).to.be.at.least(realTime)
    expect(fakeTime % 1000).to.equal(0)
    clock.tick(1e7)
    expect(now()).to.equal(fakeTime + 1e7)
    clock.restore()
    expect(now()).to.be.at.least(fakeTime + 1e7)
  })

  it('follows fake timers that are installed and removed between calls', async () => {
    const limited = R.withTimeLimiter(20)
    await limited(resolveOk)()
    const clock = installClock()
    const call = trackResult(limited(neverSettle)())
    await clock.tickAsync(20)
    expect(call.tag).to.equal('TimedOut')
    clock.restore()
    expect(getTag(await limited(neverSettle)())).to.equal('TimedOut')
  })

  it('follows fake timers that do not replace performance.now', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    const call = trackResult(R.withTimeLimiter(5000)(neverSettle)())
    await clock.tickAsync(5000)
    expect(call.tag).to.equal('TimedOut')
  })

  it('reschedules a timer that fires less than 1 ms early', () => {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    const nowStub = sinon.stub(performance, 'now').returns(1e9)
    const onTimer = sinon.spy()
    setTimer(10, onTimer)
    nowStub.returns(1e9 + 9.5)
    clock.tick(10)
    expect(onTimer.called).to.equal(false)
    nowStub.returns(1e9 + 10.5)
    clock.tick(1)
    expect(onTimer.called).to.equal(true)
  })

  describe('a delay above 2^31 ms', () => {
    const clock = useClock()
    const LONG_DELAY_MS = 2 ** 32 + 5

    it('does not expire early', async () => {
      const calls = [
        R.withTimeLimiter(LONG_DELAY_MS)(neverSettle),
        R.withRetry({ maxAttempts: 2, backoff: LONG_DELAY_MS, maxDelayMs: Infinity })(rejectWithError),
        R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0, maxWaitMs: LONG_DELAY_MS }))(resolveOk),
      ].map((task) => trackResult(task()))
      await clock.tick(LONG_DELAY_MS - 1)
      expect(getTags(calls)).to.eql(['pending', 'pending', 'pending'])
      await clock.tick(1)
      expect(getTags(calls)).to.eql(['TimedOut', 'Failed', 'BulkheadFull'])
    })
  })
})

describe('timeouts on real timers', () => {
  it('resume each call in its own async context', async () => {
    const storage = new AsyncLocalStorage()
    const task = pipe(
      neverSettle,
      R.withTimeLimiter(1),
      R.recover('TimedOut', () => storage.getStore()),
    )
    const results = await Promise.all(createArray(3, (id) => storage.run(id, task)))
    storage.disable()
    expect(results.map((result) => result.right)).to.eql([0, 1, 2])
  })
})

describe('a process', () => {
  const runScript = (script) => {
    const prelude = `import * as R from 'resilience-ts'; const neverSettle = () => new Promise(() => {}); const resolveOk = async () => 1;`
    const { stdout, status } = spawnSync(
      process.execPath,
      ['--expose-gc', '--input-type=module', '-e', prelude + script],
      {
        encoding: 'utf8',
        timeout: 10_000,
      },
    )
    expect(status).to.equal(0)
    return stdout.trim()
  }

  it('follows the mock timers of node:test across resets', () => {
    const script = `
      const { mock } = await import('node:test')
      for (const work of [resolveOk, neverSettle, resolveOk, neverSettle]) {
        mock.timers.enable({ apis: ['setTimeout'] })
        const call = R.withTimeLimiter(5000)(work)()
        if (work === neverSettle) mock.timers.tick(5000)
        console.log((await call)._tag)
        mock.timers.reset()
      }`
    expect(runScript(script)).to.equal('Right\nLeft\nRight\nLeft')
  })

  it('retains no memory for each distinct timeoutMs', () => {
    const script = `
      const measureHeap = () => (gc(), process.memoryUsage().heapUsed)
      const callAll = async (from) => { for (let ms = from; ms < from + 20000; ms++) await R.withTimeLimiter(ms)(resolveOk)() }
      await callAll(1e5)
      const before = measureHeap()
      await callAll(1e6)
      console.log((measureHeap() - before) / 20000)`
    expect(Number(runScript(script))).to.be.below(20)
  })

  it('does not retain the async context of the call that cached a value', () => {
    const script = `
      const storage = new (await import('node:async_hooks')).AsyncLocalStorage()
      const cache = R.makeCache({ ttlMs: 1e6 })
      const requests = []
      for (let key = 0; key < 100; key++) {
        requests.push(new WeakRef({}))
        await storage.run(requests[key].deref(), R.withCache(cache, key)(resolveOk))
      }
      await new Promise(setImmediate)
      gc()
      console.log(cache.metrics().size, requests.filter((request) => request.deref()).length < 5)`
    expect(runScript(script)).to.equal('100 true')
  })

  it('stays alive while a call is waiting', () => {
    const script = `
      await R.withTimeLimiter(30)(resolveOk)()
      const bulkhead = R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 1, maxQueueSize: 1, orphanTimeoutMs: 30 }))
      const limiter = R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 1, periodMs: 30, maxWaitMs: Infinity }))
      const results = [await bulkhead(R.withTimeLimiter(30)(neverSettle))(), await bulkhead(resolveOk)(), await limiter(resolveOk)(), await limiter(resolveOk)()]
      console.log(results.map((result) => result._tag).join())`
    expect(runScript(script)).to.equal('Left,Right,Right,Right')
  })

  it('has no active timer for a settled call, an orphan, an open circuit or a pending refresh', () => {
    const script = `
      await R.withTimeLimiter(1e6)(resolveOk)()
      await R.withBulkhead(R.makeBulkhead())(R.withTimeLimiter(5)(neverSettle))()
      R.makeCircuitBreaker({ waitDurationInOpenStateMs: 1e6 }).transitionTo('open')
      const cached = R.withCache(R.makeCache({ ttlMs: 0, staleWhileRevalidateMs: 1e6, maxLoadAgeMs: 1e6 }), 1)
      await cached(resolveOk)()
      await cached(neverSettle)()
      console.log(process.getActiveResourcesInfo().includes('Timeout'))`
    expect(runScript(script)).to.equal('false')
  })
})
