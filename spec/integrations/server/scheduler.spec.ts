import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { neverSettle, createArray, useClock, trackResult } from '../../support/tools.ts'
import { createPoissonArrivals, simulateServer } from './simulated-server.ts'

const createBurst = (size, at = 0) =>
  createArray(size, (index) => ({ at, priority: index % 9 ? 'normal' : 'low' }))
const filterByResult = (outcomes, expectedResult) =>
  outcomes.filter(({ result }) => result === expectedResult)
const countAdmitted = (outcomes) => filterByResult(outcomes, 'admitted').length
const getAdmittedRatio = (outcomes) => countAdmitted(outcomes) / outcomes.length
const getMaxLatencyMs = (outcomes) => Math.max(...outcomes.map(({ latencyMs }) => latencyMs))

/** Checks the requests that arrived from 3 s to 8 s. Their latency excludes `waitMs`. */
const expectLatencyTarget = (outcomes, waitMs) => {
  const served = filterByResult(outcomes, 'admitted').filter(({ at }) => at > 3000)
  const latencies = served.map(({ latencyMs }) => latencyMs - waitMs).toSorted((a, b) => a - b)
  expect(served.reduce((sumMs, { workMs }) => sumMs + workMs, 0) / 5000).to.be.above(0.9)
  expect(latencies[Math.floor(0.99 * latencies.length)]).to.be.below(50)
}

describe('Scheduler', () => {
  for (const loadFactor of [1.3, 2, 5, 10])
    describe(`with 12 s of load at ${loadFactor} times its capacity of 200 requests/s`, () => {
      let outcomes, steadyStateOutcomes
      before(async () => {
        outcomes = await simulateServer({
          arrivals: [
            ...createPoissonArrivals(200 * loadFactor, 0, 12_000),
            ...createPoissonArrivals(100, 12_000, 16_000),
          ],
          costMs: 5,
        })
        steadyStateOutcomes = outcomes.filter(({ at }) => at > 6000 && at < 12_000)
      })

      it('keeps goodput above 90% of capacity', () => {
        expect(countAdmitted(steadyStateOutcomes) / 1200).to.be.above(0.9)
      })

      it('responds to every request within 50 ms in the steady state', () => {
        expect(getMaxLatencyMs(steadyStateOutcomes)).to.be.below(50)
      })

      it('lets fewer than 1% of clients time out in the queue', () => {
        expect(filterByResult(outcomes, 'abandoned').length / outcomes.length).to.be.below(0.01)
      })

      it('admits every request from 1.5 s after the overload ends', () => {
        expect(getAdmittedRatio(outcomes.filter(({ at }) => at > 13_500))).to.equal(1)
      })
    })

  it('sheds load when short client timeouts keep the backlog below burstMs', async () => {
    const outcomes = await simulateServer({
      arrivals: createPoissonArrivals(400, 0, 6000),
      costMs: 5,
      clientTimeoutMs: 200,
    })
    expect(getMaxLatencyMs(outcomes.filter(({ at }) => at > 2000))).to.be.below(50)
  })

  it('sheds the lowest priority first', async () => {
    const selectPriority = (draw) => ({ priority: draw < 0.1 ? 'high' : draw < 0.9 ? 'normal' : 'low' })
    const arrivals = createPoissonArrivals(1000, 0, 6000, selectPriority)
    const outcomes = (await simulateServer({ arrivals, costMs: 5 })).filter(
      ({ at }) => at > 1000 && at < 5900,
    )
    const outcomesByPriority = Object.groupBy(outcomes, ({ priority }) => priority)
    expect(getAdmittedRatio(outcomesByPriority.high)).to.equal(1)
    expect(getAdmittedRatio(outcomesByPriority.normal)).to.be.above(0.1)
    expect(getAdmittedRatio(outcomesByPriority.low)).to.be.below(0.01)
  })

  for (const [position, beforeIoRatio] of Object.entries({ before: 1, 'before and after': 0.5, after: 0 }))
    for (const ioMs of [1, 8, 30])
      it(`keeps 90% of capacity and a p99 under 50 ms with 2 to 6 ms of work ${position} ${ioMs} ms of I/O`, async () => {
        const arrivals = createPoissonArrivals(1250, 0, 8000, (draw) => ({ costMs: 2 + 4 * draw }))
        const outcomes = await simulateServer({ arrivals, ioMs, beforeIoRatio })
        expectLatencyTarget(outcomes, ioMs)
      })

  it('keeps 90% of capacity and a p99 under 50 ms with work after each of 3 waits', async () => {
    const arrivals = createPoissonArrivals(600, 0, 8000, (draw) => ({ costMs: 4 + 6 * draw }))
    expectLatencyTarget(await simulateServer({ arrivals, ioMs: 5, ioCount: 3 }), 15)
  })

  for (const ioMs of [1, 30])
    it(`keeps 90% of capacity and a p99 under 50 ms with new connections and work around ${ioMs} ms of I/O`, async () => {
      const arrivals = createPoissonArrivals(450, 0, 8000, (draw) => ({ costMs: 2 + 10 * draw }))
      expectLatencyTarget(
        await simulateServer({ arrivals, ioMs, beforeIoRatio: 0.5, opensConnections: true }),
        ioMs,
      )
    })

  for (const ioMs of [1, 30])
    it(`sheds an overload in the accept queue when all work follows ${ioMs} ms of I/O`, async () => {
      const arrivals = createPoissonArrivals(600, 0, 12_000)
      const outcomes = await simulateServer({ arrivals, costMs: 5, ioMs, opensConnections: true })
      const steadyStateOutcomes = outcomes.filter(({ at }) => at > 4000)
      expect(countAdmitted(steadyStateOutcomes) / 1600).to.be.above(0.8)
      expect(getMaxLatencyMs(steadyStateOutcomes)).to.be.below(1000)
    })

  it('keeps 90% of capacity when each request opens a connection', async () => {
    const arrivals = createPoissonArrivals(600, 0, 8000)
    const outcomes = await simulateServer({ arrivals, costMs: 5, opensConnections: true })
    const steadyStateOutcomes = outcomes.filter(({ at }) => at > 3000)
    expect(countAdmitted(steadyStateOutcomes) / 1000).to.be.above(0.9)
    expect(getMaxLatencyMs(steadyStateOutcomes)).to.be.below(50)
  })

  for (const [ioMs, backgroundWorkMs] of [
    [0, [20]],
    [10, [20]],
    [10, [60]],
    [3, [50, 0.1]],
    [40, [30, 5, 80, 0.1, 0.1]],
    [30, [5]],
  ])
    it(`stops shedding after an overload with ${ioMs} ms of I/O and ${backgroundWorkMs} ms of background work`, async () => {
      const arrivals = [...createPoissonArrivals(2500, 0, 4000), ...createPoissonArrivals(200, 4000, 12_000)]
      const outcomes = await simulateServer({
        arrivals,
        costMs: 2,
        ioMs,
        backgroundWorkMs,
      })
      expect(getAdmittedRatio(outcomes.filter(({ at }) => at > 9000))).to.equal(1)
    })

  for (const [name, laterRequest, backgroundWorkMs] of [
    ['cheap requests and background work', { costMs: 0.1, ioMs: 5 }, [10]],
    ['long polls', { costMs: 0.05, ioMs: 60_000 }, [0]],
  ])
    it(`stops shedding when ${name} follow an overload by expensive requests`, async () => {
      const arrivals = [
        ...createPoissonArrivals(100, 0, 6000, () => ({ costMs: 50, ioMs: 5 })),
        ...createPoissonArrivals(300, 6000, 25_000, () => laterRequest),
      ]
      const outcomes = await simulateServer({ arrivals, backgroundWorkMs })
      expect(getAdmittedRatio(outcomes.filter(({ at }) => at > 20_000))).to.equal(1)
    })

  it('starts no handler for a client that has closed its side during an overload', async () => {
    const outcomes = await simulateServer({
      arrivals: createPoissonArrivals(400, 0, 6000),
      costMs: 5,
      clientTimeoutMs: 10,
    })
    expect(getMaxLatencyMs(filterByResult(outcomes, 'admitted').filter(({ at }) => at > 3000))).to.be.below(
      16,
    )
  })

  const scenariosWithinCapacity = {
    'a burst of 0.95 s of work': () => ({ arrivals: createBurst(190), costMs: 5 }),
    'two overlapping bursts': () => ({
      arrivals: createArray(270, (index) => ({ at: index < 170 ? 0 : 700 })),
      costMs: 5,
    }),
    '90% utilization': () => ({ arrivals: createPoissonArrivals(180, 0, 20_000), costMs: 5 }),
    '100 closed-loop clients': () => ({
      arrivals: createArray(100, () => ({ at: 0 })),
      costMs: 12,
      clientTimeoutMs: Infinity,
      onResponse: (at, arrivals) => at < 6000 && arrivals.push({ at }),
    }),
    'background work of varying duration': () => ({
      arrivals: createPoissonArrivals(500, 0, 5000),
      costMs: 0.05,
      backgroundWorkMs: [10, 10, 10, 0.1],
    }),
    'bursts and background work': () => ({
      arrivals: [0, 1500, 3000, 9000].flatMap((at) => createBurst(200, at)),
      costMs: 0.05,
      ioMs: 500,
      backgroundWorkMs: [10],
    }),
    '2000 requests/s that each wait 500 ms for I/O': () => ({
      arrivals: createPoissonArrivals(2000, 0, 5000),
      costMs: 0.05,
      ioMs: 500,
    }),
    'clients that close their side at once, at 90% utilization': () => ({
      arrivals: createPoissonArrivals(180, 0, 20_000),
      costMs: 5,
      clientTimeoutMs: 0,
    }),
    '90% utilization by work after I/O': () => ({
      arrivals: createPoissonArrivals(180, 0, 20_000),
      costMs: 5,
      ioMs: 30,
    }),
    'a stall of 0.9 s in one handler': () => ({
      arrivals: createPoissonArrivals(400, 0, 6000).map((arrival, index) =>
        index === 800 ? { ...arrival, costMs: 900 } : arrival,
      ),
      costMs: 0.5,
      ioMs: 30,
    }),
    'a burst that follows a stall and sparse requests, with background work': () => ({
      arrivals: [
        ...createArray(20, () => ({ at: 0, costMs: 20, ioMs: 5 })),
        ...createArray(100, (index) => ({ at: 500 + 300 * index, ioMs: 5 })),
        ...createBurst(200, 30_500),
      ],
      costMs: 0.05,
      ioMs: 500,
      backgroundWorkMs: [10],
    }),
    'long polls that follow expensive requests': () => ({
      arrivals: [
        ...createPoissonArrivals(8, 0, 5000, () => ({ costMs: 100, ioMs: 5 })),
        ...createPoissonArrivals(500, 5000, 9000, () => ({ costMs: 0.05, ioMs: 30_000 })),
      ],
    }),
    '100 ms of background work per iteration, and handlers that wait for I/O': () => ({
      arrivals: createPoissonArrivals(1000, 0, 8000),
      costMs: 0.2,
      ioMs: 10,
      backgroundWorkMs: [100, 100, 100, 0.1],
    }),
    '20 ms of background work per iteration': () => ({
      arrivals: createPoissonArrivals(2000, 0, 5000),
      costMs: 0.05,
      backgroundWorkMs: [20],
    }),
  }
  for (const [name, createScenario] of Object.entries(scenariosWithinCapacity))
    it(`admits every request with ${name}`, async () =>
      expect(getAdmittedRatio(await simulateServer(createScenario()))).to.equal(1))

  it('responds within the client timeout to every request of a burst that exceeds burstMs', async () => {
    expect(getMaxLatencyMs(await simulateServer({ arrivals: createBurst(2000), costMs: 5 }))).to.be.below(
      1000,
    )
  })

  it('rejects the lowest priority when the queue exceeds maxQueueSize', async () => {
    const outcomes = await simulateServer({
      arrivals: createBurst(18),
      costMs: 5,
      options: { maxQueueSize: 16 },
    })
    expect(filterByResult(outcomes, 'refused').map(({ priority }) => priority)).to.eql(['low', 'low'])
  })

  describe('with tenants', () => {
    /** The guard calls `options.tenant`, so the scheduler only tests whether it is set. */
    const simulateTenants = (arrivals, options = {}, scenario = {}) =>
      simulateServer({ arrivals, costMs: 5, options: { tenant: () => {}, ...options }, ...scenario })
    const createArrivals = (tenants) => [...tenants].map((tenant) => ({ at: 0, tenant }))
    const listTenants = (outcomes, result) =>
      filterByResult(outcomes, result)
        .map(({ tenant }) => tenant)
        .join('')

    it('admits the tenants of a backlog in turn', async () =>
      expect(listTenants(await simulateTenants(createArrivals('aaaabbc')), 'admitted')).to.equal('abcabaa'))

    it('admits in arrival order without a tenant function', async () => {
      const outcomes = await simulateTenants(createArrivals('aaaabbc'), { tenant: undefined })
      expect(listTenants(outcomes, 'admitted')).to.equal('aaaabbc')
    })

    it('admits a higher priority before any other tenant', async () => {
      const arrivals = [
        ...createArrivals('ab'),
        ...createArray(3, () => ({ at: 0, tenant: 'c', priority: 'high' })),
      ]
      expect(listTenants(await simulateTenants(arrivals), 'admitted')).to.equal('cccab')
    })

    it('rejects from the tenant with the largest backlog when the queue is full', async () => {
      const outcomes = await simulateTenants(createArrivals('aaaaabc'), { maxQueueSize: 5 })
      expect(listTenants(outcomes, 'refused')).to.equal('aa')
    })

    for (const ioMs of [0, 10])
      it(`serves light tenants in a steady overload by another, with ${ioMs} ms of I/O`, async () => {
        const selectTenant = (draw) => ({ tenant: draw < 0.96 ? 'heavy' : Math.floor(draw * 100) })
        const outcomes = await simulateTenants(
          createPoissonArrivals(1250, 0, 8000, selectTenant),
          {},
          { ioMs },
        )
        const lightOutcomes = outcomes.filter(({ at, tenant }) => at > 3000 && tenant !== 'heavy')
        expect(getAdmittedRatio(lightOutcomes)).to.equal(1)
        expectLatencyTarget(outcomes, ioMs)
      })

    it('limits the wait of light tenants that together exceed the capacity', async () => {
      const arrivals = createPoissonArrivals(2000, 0, 8000, (draw) => ({
        tenant: draw < 0.5 ? 'heavy' : draw,
      }))
      const outcomes = (await simulateTenants(arrivals)).filter(({ at }) => at > 3000)
      expect(countAdmitted(outcomes) / 1000).to.be.above(0.9)
      expect(getMaxLatencyMs(outcomes)).to.be.below(150)
    })

    it('divides the capacity by tenantWeights during an overload', async () => {
      const arrivals = createPoissonArrivals(2000, 0, 8000, (draw) => ({ tenant: draw < 0.5 ? 'a' : 'b' }))
      const outcomes = await simulateTenants(arrivals, { tenantWeights: { a: 3 } })
      const { a, b } = Object.groupBy(filterByResult(outcomes, 'admitted'), ({ tenant }) => tenant)
      expect(a.length / b.length).to.be.closeTo(3, 0.1)
    })
  })
})

describe('the priority call option', () => {
  const clock = useClock()

  it("propagates through a context to a policy's adaptive limiter", async () => {
    const policy = R.makePolicy({
      bulkhead: R.makeAdaptiveLimiter({ maxLimit: 1, maxQueueSize: 1, maxWaitMs: 500 }),
    })
    const task = R.fromPromise((context) => R.toPromise(R.withPolicy(policy)(neverSettle), context))
    const calls = ['normal', 'low', 'high', 'auto'].map((priority) => trackResult(task({ priority })))
    await clock.tick(1)
    expect(calls.map(({ result }) => result?.left.cause.name)).to.eql([
      undefined,
      'BulkheadFull',
      undefined,
      'BulkheadFull',
    ])
  })
})
