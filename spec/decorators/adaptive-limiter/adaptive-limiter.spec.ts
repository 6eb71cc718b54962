import { expect } from 'chai'
import { flow } from 'fp-ts/lib/function.js'
import pLimit from 'p-limit'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createDelayedSource,
  startCancellable,
  delay,
  recordEvents,
  rejectWithError,
  neverSettle,
  resolveOk,
  getTags,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('adaptive limiter', () => {
  const clock = useClock()

  /** The dependency is a worker pool with an unbounded queue. It also executes cancelled calls. */
  const setUp = (createStack = (limit) => flow(limit, R.withTimeLimiter(1000))) => {
    const random = createSeededRandom(3)
    const limiter = R.makeAdaptiveLimiter()
    const pool = pLimit(1)
    /** Returns the goodput of each priority, as a ratio of its maximum. */
    const generateLoad = async ({
      workers,
      serviceMs,
      callsPerSecond,
      seconds = 30,
      priorities = ['normal'],
    }) => {
      const sampleLatencyMs =
        typeof serviceMs === 'function'
          ? () => serviceMs(random)
          : () => Math.round(serviceMs * (0.75 + random() / 2))
      const source = ({ signal }) =>
        new Promise((resolve, reject) => {
          signal.addEventListener('abort', reject)
          void pool(() => delay(sampleLatencyMs())).then(resolve)
        })
      const tasks = priorities.map((priority) =>
        createStack(R.withAdaptiveLimiter(limiter, { priority }))(source),
      )
      const calls = priorities.map(() => [])
      pool.concurrency = workers
      for (const end = performance.now() + seconds * 1000; performance.now() < end;) {
        const index = Math.floor(random() * tasks.length)
        calls[index].push(trackResult(tasks[index]()))
        await clock.tick(Math.round((-1000 * Math.log(1 - random())) / callsPerSecond))
      }
      await clock.tick(1000)
      const capacity = workers === Infinity ? Infinity : (seconds * workers * 1000) / serviceMs
      return calls.map(
        (group) => group.filter(({ tag }) => tag === 'Right').length / Math.min(group.length, capacity),
      )
    }
    return { limiter, generateLoad }
  }

  for (const [name, brownout] of Object.entries({
    'loses workers': { workers: 4 },
    'slows down': { serviceMs: 400 },
  })) {
    it(`keeps 85% of the possible goodput in every phase, when a dependency ${name}`, async () => {
      const { limiter, generateLoad } = setUp()
      const events = recordEvents(limiter)
      const healthy = { workers: 16, serviceMs: 100, callsPerSecond: 96, seconds: 10 }
      for (const phase of [
        healthy,
        { ...healthy, ...brownout, seconds: 30 },
        healthy,
        { ...healthy, workers: 48, callsPerSecond: 288 },
      ]) {
        expect((await generateLoad(phase))[0]).to.be.at.least(0.85)
      }
      const limits = events.flatMap(({ limit }) => limit ?? [])
      expect([Math.min(...limits) < 30, limits.at(-1), clock.countTimers()]).to.eql([true, 100_000, 0])
    })
  }

  it('keeps latency under twice deadlineMs without a time limiter, however slowly a queue grows', async () => {
    for (const callsPerSecond of [44, 100]) {
      const latencies = []
      const recordLatency = (task) => async () => {
        const startedAt = performance.now()
        const result = await task()
        if (result._tag === 'Right') latencies.push(performance.now() - startedAt)
        return result
      }
      const { generateLoad } = setUp((limit) => flow(limit, recordLatency))
      await generateLoad({ workers: 16, serviceMs: 100, callsPerSecond, seconds: 10 })
      await generateLoad({ workers: 4, serviceMs: 100, callsPerSecond, seconds: 120 })
      expect(Math.max(...latencies.slice(-1000))).to.be.below(2000)
    }
  })

  it('uses the timeout of an inner time limiter as the deadline', async () => {
    const { generateLoad } = setUp((limit) => flow(R.withTimeLimiter(300), limit))
    expect(
      (await generateLoad({ workers: 4, serviceMs: 40, callsPerSecond: 200, seconds: 20 }))[0],
    ).to.be.at.least(0.8)
  })

  const healthy = {
    'sparse traffic': { serviceMs: 300, callsPerSecond: 0.5, seconds: 400 },
    'calls that take most of their deadline': { serviceMs: 750, callsPerSecond: 30 },
    'a mix of fast and slow endpoints': {
      serviceMs: (random) => (random() < 0.7 ? 10 : 800),
      callsPerSecond: 50,
    },
  }

  for (const [name, load] of Object.entries(healthy)) {
    it(`keeps 99% of the goodput with ${name}`, async () => {
      expect((await setUp().generateLoad({ workers: Infinity, ...load }))[0]).to.be.at.least(0.99)
    })
  }

  it('keeps 99% of the goodput of slow calls that have no deadline', async () => {
    expect(
      (
        await setUp((limit) => limit).generateLoad({
          workers: Infinity,
          serviceMs: 3000,
          callsPerSecond: 10,
          seconds: 300,
        })
      )[0],
    ).to.be.at.least(0.99)
  })

  const runBurst = async (limiter) => {
    const calls = createArray(200, () =>
      trackResult(R.withAdaptiveLimiter(limiter)(createDelayedSource(250))()),
    )
    await clock.tick(250)
    return new Set(getTags(calls))
  }

  it('admits a burst at a cold start', async () =>
    expect(await runBurst(setUp().limiter)).to.eql(new Set(['Right'])))

  it('admits a burst after an outage and an idle period', async () => {
    const { limiter, generateLoad } = setUp()
    await runBurst(limiter)
    await generateLoad({ workers: Infinity, serviceMs: 5000, callsPerSecond: 20, seconds: 15 })
    expect(limiter.limit).to.be.at.most(2)
    await clock.tick(10_000)
    expect(await runBurst(limiter)).to.eql(new Set(['Right']))
  })

  it('recovers from a total outage', async () => {
    const { generateLoad } = setUp()
    const load = { workers: Infinity, serviceMs: 100, callsPerSecond: 200, seconds: 5 }
    await generateLoad(load)
    await generateLoad({ ...load, serviceMs: 5000, seconds: 10 })
    await generateLoad(load)
    expect((await generateLoad(load))[0]).to.be.at.least(0.99)
  })

  it('does not lower the limit for fast failures', async () => {
    const limiter = R.makeAdaptiveLimiter()
    for (let call = 0; call < 100; call++)
      await clock.runAllTimers(R.withAdaptiveLimiter(limiter)(createDelayedSource(20, rejectWithError))())
    expect(limiter.limit).to.equal(100_000)
  })

  it('sheds lower priorities first', async () => {
    const { generateLoad } = setUp()
    const load = { workers: 8, serviceMs: 100, callsPerSecond: 150, priorities: ['high', 'normal', 'low'] }
    await generateLoad({ ...load, callsPerSecond: 30, seconds: 3 })
    const [high, normal, low] = await generateLoad(load)
    expect(high).to.be.above(0.95)
    expect(normal).to.be.within(low, high)
    expect(low).to.be.below(0.1)
  })

  it('evicts a lower-priority waiter when the queue is full', async () => {
    const limiter = R.makeAdaptiveLimiter({ maxLimit: 1, maxQueueSize: 2, maxWaitMs: 1000 })
    const calls = ['low', 'low', 'low', 'high', 'low'].map((priority) =>
      trackResult(R.withAdaptiveLimiter(limiter, { priority })(createDelayedSource(10))()),
    )
    await clock.tick(100)
    expect(calls.map(({ tag, at }) => `${tag} ${at}`)).to.eql([
      'Right 10',
      'Right 30',
      'BulkheadFull 0',
      'Right 20',
      'BulkheadFull 0',
    ])
  })

  it('counts an orphan against maxLimit', async () => {
    const limiter = R.makeAdaptiveLimiter({ maxLimit: 1, maxQueueSize: 0 })
    startCancellable(R.withAdaptiveLimiter(limiter)(neverSettle)).abort()
    expect((await R.withAdaptiveLimiter(limiter)(resolveOk)()).left._tag).to.equal('BulkheadFull')
  })

  it('throws for invalid options', () => {
    expect(() => R.makeAdaptiveLimiter({ minLimit: 5, maxLimit: 4 })).to.throw(
      'minLimit must be a whole number from 0 to 4',
    )
    expect(() => R.makeAdaptiveLimiter({ minLimit: 5 }).update({ maxLimit: 4 })).to.throw('minLimit')
    expect(() => R.withAdaptiveLimiter(R.makeAdaptiveLimiter(), { priority: 1 })).to.throw(
      'priority must be "high" or "normal" or "low"',
    )
  })
})
