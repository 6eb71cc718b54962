import { createServer } from 'node:http'
import { expect } from 'chai'
import { flow } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { guardServer } from '../../../lib/integrations/server/index.ts'
import { getDashboardData } from '../../../lib/integrations/monitor/dashboard-data.ts'
import { MetricsCollector } from '../../../lib/integrations/monitor/metrics-collector.ts'
import {
  rejectWithError,
  createLeftSource,
  neverSettle,
  resolveOk,
  createArray,
} from '../../support/tools.ts'

describe('getDashboardData', () => {
  let clock, registry, collector
  beforeEach(() => {
    clock = sinon.useFakeTimers()
    registry = R.makeRegistry()
    collector = new MetricsCollector(registry)
  })
  afterEach(() => collector.close())

  const name = 'stock'
  const registerInstance = (make, options) => registry.register(make({ name, ...options }))
  const getData = (selected = name) => getDashboardData(collector, new URLSearchParams({ selected }), false)
  const getRow = (rowName = name) => getData().dependencies.find((row) => row.name === rowName)
  const getOrder = () => getData().dependencies.map((row) => row.name)
  const getDetails = (selected) => Object.fromEntries(getData(selected).detail.rows)
  const delaySource = (ms, source) => () => new Promise((resolve) => setTimeout(resolve, ms)).then(source)
  const generateLoad = async (seconds, perSecond, task) => {
    for (let call = 0; call < seconds * perSecond; call++) {
      void task()
      await clock.tickAsync(1000 / perSecond)
    }
  }
  /** Runs each `[perSecond, task]` of `loads` concurrently. Each rate must divide 40. */
  const generateLoads = (seconds, loads) => {
    let tickIndex = 0
    return generateLoad(seconds, 40, () => {
      for (const [perSecond, task] of loads) if (tickIndex % (40 / perSecond) === 0) void task()
      tickIndex++
    })
  }
  const failEvery =
    (period, callCount = 0) =>
    () =>
      ++callCount % period ? resolveOk() : rejectWithError()
  const createCacheDecorator = (options) => R.withCache(registerInstance(R.makeCache, options), 'key')
  const createPolicyDecorator = (options) => R.withPolicy(registerInstance(R.makePolicy, options))

  it('samples all dependencies across several time slices', async () => {
    clock.restore()
    clock = sinon.useFakeTimers({ toFake: ['setInterval', 'clearInterval', 'performance'] })
    const slicedCollector = new MetricsCollector(registry)
    for (const retry of createArray(30, (index) => registerInstance(R.makeRetry, { name: `${index}` }))) {
      const metrics = retry.metrics()
      retry.metrics = () => (clock.jump(1), metrics)
    }
    const countSampled = () =>
      [...slicedCollector.dependencies.values()].filter(({ samples }) => samples.length).length
    clock.tick(1000)
    const sampledSynchronously = countSampled()
    await slicedCollector.samplingDone
    expect([sampledSynchronously, countSampled()]).to.eql([11, 30])
    slicedCollector.close()
  })

  const DECORATOR_STACKS = {
    'a hedge': () => R.withHedge(registerInstance(R.makeHedge, { delayMs: 100 })),
    'a collapser': () => (source) =>
      registry
        .register(
          R.makeCollapser(() => () => source().then(() => new Map([[1, 1]])), { name, windowMs: 200 }),
        )
        .get(1),
    'a cache that shares loads': () => createCacheDecorator({ ttlMs: 0 }),
    'a cache that serves stale values on errors': () =>
      createCacheDecorator({ ttlMs: 1, staleIfErrorMs: 1e6 }),
    'a cache that serves stale values at once': () =>
      createCacheDecorator({ ttlMs: 1, staleWhileRevalidateMs: 1e6 }),
    'a policy behind such a cache': () =>
      flow(createPolicyDecorator(), createCacheDecorator({ ttlMs: 1, staleIfErrorMs: 1e6 })),
    'a policy around a cache': () =>
      flow(createCacheDecorator({ ttlMs: 0 }), createPolicyDecorator({ circuitBreaker: false })),
    'a retry around a time limiter': () =>
      flow(
        R.withTimeLimiter(registerInstance(R.makeTimeLimiter)),
        R.withRetry(registerInstance(R.makeRetry, { backoff: 10 })),
      ),
    'a hedge around a policy': () =>
      flow(
        createPolicyDecorator({ circuitBreaker: false }),
        R.withHedge(registerInstance(R.makeHedge, { delayMs: 100 })),
      ),
  }

  for (const [title, createDecorator] of Object.entries(DECORATOR_STACKS)) {
    it(`counts each successful call once with ${title}`, async () => {
      await generateLoad(15, 50, createDecorator()(delaySource(490, resolveOk)))
      expect(getRow()).to.include({ errorRatio: 0, incident: undefined })
      expect(getRow().callsPerSecond).to.be.closeTo(50, 0.2)
    })

    it(`reports every call of an outage as one failure with ${title}`, async () => {
      let source = resolveOk
      const task = createDecorator()(delaySource(490, () => source()))
      await generateLoad(15, 50, task)
      source = rejectWithError
      await generateLoad(40, 50, task)
      expect(getRow().errorRatio).to.equal(1)
      expect(getRow().callsPerSecond).to.be.closeTo(50, 0.2)
    })
  }

  const DECORATORS_WITHOUT_OUTCOMES = {
    bulkhead: () => R.withBulkhead(registerInstance(R.makeBulkhead)),
    'rate limiter': () =>
      R.withRateLimiter(registerInstance(R.makeRateLimiter, { limitForPeriod: 100, periodMs: 1000 })),
  }

  for (const [title, createDecorator] of Object.entries(DECORATORS_WITHOUT_OUTCOMES)) {
    it(`reports no outcomes with only a ${title}`, async () => {
      await generateLoad(3, 50, createDecorator()(rejectWithError))
      expect(getRow()).to.include({ hasOutcomes: false, errorRatio: undefined, callsPerSecond: 50 })
      expect(getRow().points[0].slice(1, 5)).to.eql([50, null, null, 0])
    })
  }

  const DECORATORS_WITHOUT_TIMEOUT = {
    breaker: () => R.withCircuitBreaker(registerInstance(R.makeCircuitBreaker)),
    retry: () => R.withRetry(registerInstance(R.makeRetry)),
    hedge: () => R.withHedge(registerInstance(R.makeHedge)),
    'long time limit': () => R.withTimeLimiter(registerInstance(R.makeTimeLimiter, { timeoutMs: 1e6 })),
  }

  for (const [title, createDecorator] of Object.entries(DECORATORS_WITHOUT_TIMEOUT)) {
    it(`reports hanging calls with only a ${title}, until they are cancelled`, async () => {
      const [task, controller] = [createDecorator()(neverSettle), new AbortController()]
      await generateLoad(12, 5, () => task(controller))
      const causes = ['60 calls are running, and none has ended for 12 s']
      expect(getRow()).to.deep.include({ callsPerSecond: 5, incident: { since: 0, isSevere: true, causes } })
      controller.abort()
      await clock.tickAsync(1000)
      expect(getRow()).to.include({ running: 0, incident: undefined })
    })
  }

  it('counts the rejections of a rate limiter outside a retry', async () => {
    const limiter = registerInstance(R.makeRateLimiter, { limitForPeriod: 10, periodMs: 1000 })
    await generateLoad(
      15,
      50,
      R.withRateLimiter(limiter)(R.withRetry(registerInstance(R.makeRetry))(resolveOk)),
    )
    expect(getRow()).to.include({ callsPerSecond: 50, rejectionsPerSecond: 40 })
  })

  it('reports the error message of an outage, not the rare ones before it', async () => {
    let count = 0
    const decorate = createPolicyDecorator()
    await generateLoad(
      100,
      50,
      decorate(() => (++count % 200 ? resolveOk() : Promise.reject(new Error('rare')))),
    )
    await generateLoad(1, 10, decorate(createLeftSource(new Error('down'))))
    expect(getRow().incident.causes[0]).to.match(/most often: down$/)
  })

  it('redacts URL credentials in an error message', async () => {
    await generateLoad(
      1,
      10,
      createPolicyDecorator()(createLeftSource(new Error('no http://user:p@ss@db/x'))),
    )
    expect(getRow().incident.causes[0]).to.match(/most often: no http:\/\/…@db\/x$/)
  })

  it('redacts URL queries and bearer tokens in an error message', async () => {
    await generateLoad(
      1,
      10,
      createPolicyDecorator()(
        createLeftSource(new Error('Why? GET /x?key=secret&b=1 with Bearer secret failed')),
      ),
    )
    expect(getRow().incident.causes[0]).to.match(/most often: Why\? GET \/x\?… with Bearer … failed$/)
  })

  it('reports a cause for a circuit that opens with no error', async () => {
    const breaker = registerInstance(R.makeCircuitBreaker, { slowCallDurationThresholdMs: 10 })
    await generateLoad(3, 50, R.withCircuitBreaker(breaker)(delaySource(50, resolveOk)))
    expect(getRow().incident.causes[0]).to.include('opened on slow calls')
  })

  it('keeps an incident open between sparse rejections', async () => {
    await generateLoad(
      180,
      1 / 60,
      R.balance(registerInstance(R.makeBalancer, { endpoints: [] }), () => resolveOk),
    )
    expect(getRow().incident).to.deep.include({ since: 0, causes: ['3 refused by the balancer'] })
  })

  it('reports no incident for a single long-running call', async () => {
    await generateLoad(60, 1 / 60, R.withCircuitBreaker(registerInstance(R.makeCircuitBreaker))(neverSettle))
    expect(getRow()).to.include({ incident: undefined, running: 1 })
  })

  it('keeps an incident open between sparse failures', async () => {
    await generateLoad(
      100,
      1 / 20,
      R.withCircuitBreaker(registerInstance(R.makeCircuitBreaker))(createLeftSource(new Error('down'))),
    )
    expect(getRow().incident).to.eql({ since: 0, isSevere: true, causes: ['5 errors, most often: down'] })
  })

  it('computes rates over elapsed time after an event-loop delay', async () => {
    const task = createPolicyDecorator()(resolveOk)
    await generateLoad(10, 50, task)
    const originalNow = performance.now.bind(performance)
    performance.now = () => originalNow() + 4000
    createArray(200, () => task())
    await generateLoad(1, 50, task)
    expect([getRow().callsPerSecond, getRow().points.at(-1)[1]]).to.eql([50, 50])
  })

  /** Runs 20 s of healthy calls, then an outage of one hour. Returns a function that runs 60 s of healthy calls. */
  const runLongOutage = async () => {
    let [source, count] = [resolveOk, 0]
    const task = createPolicyDecorator()(() => source())
    await generateLoad(20, 2, task)
    source = () =>
      ++count % 4 === 0
        ? neverSettle()
        : Promise.reject(new Error(count % 4 === 1 ? `odd ${'x'.repeat(count % 150)}` : `no row ${count}`))
    await generateLoad(3600, 2, task)
    return () => {
      source = resolveOk
      return generateLoad(60, 2, task)
    }
  }

  it('retains the start time and causes of an incident through an hour of probes', async () => {
    await runLongOutage()
    const { since, causes } = getRow().incident
    expect(since).to.equal(20_000)
    expect(causes.join('\n')).to.match(
      /^\d+ errors, most often: no row \d+\n\d+ timeouts\n\d+ refused by the circuit breaker/,
    )
  })

  it('resets the incident after the recovery period', async () => {
    const runRecovery = await runLongOutage()
    await runRecovery()
    expect(getRow().incident).to.equal(undefined)
    await generateLoad(
      1,
      2,
      R.withPolicy(registry.instances().find(({ kind }) => kind === 'Policy'))(
        createLeftSource(new Error('new')),
      ),
    )
    expect(getRow().incident).to.deep.include({ since: 3_680_000, causes: ['2 errors, most often: new'] })
  })

  it('breaks an incident down into dependency failures and rejections by kind', async () => {
    const decorate = createPolicyDecorator({
      rateLimiter: { limitForPeriod: 10, periodMs: 1000, maxWaitMs: 0 },
      bulkhead: { maxConcurrentCalls: 7, maxWaitMs: 0 },
    })
    const notFound = Object.assign(new Error('not found'), { status: 404 })
    const startCall = (error) => decorate(delaySource(10, () => Promise.reject(error)))()
    // The calls that the bulkhead rejects return their 3 permits to the rate limiter.
    createArray(10, (index) => startCall(index ? notFound : new Error('down')))
    await clock.tickAsync(100)
    createArray(8, () => startCall(notFound))
    await clock.tickAsync(900)
    expect(getRow().incident.causes).to.eql([
      '1 error, most often: down',
      '5 refused by the rate limiter',
      '3 refused by the bulkhead',
    ])
  })

  it('lists the hit rate, retries and current limit in the details', async () => {
    let attempts = 0
    const decorate = flow(
      createPolicyDecorator({ retry: { backoff: 1 }, bulkhead: { maxConcurrentCalls: 7 } }),
      createCacheDecorator({ ttlMs: 950, ttlJitter: 0 }),
    )
    await generateLoad(
      10,
      10,
      decorate(() => (++attempts % 3 === 0 && attempts < 7 ? rejectWithError() : resolveOk())),
    )
    expect(getDetails()).to.include({ 'Hit rate': '90%', Retries: '20%', 'Concurrency limit': '7' })
  })

  const runWithFailingEndpoint = async () => {
    const balancer = registerInstance(R.makeBalancer, { endpoints: ['a', 'b', 'c'], label: String })
    const task = createPolicyDecorator({ retry: {} })(
      R.balance(balancer, (endpoint) => (endpoint === 'b' ? rejectWithError : resolveOk)),
    )
    await generateLoad(20, 50, task)
  }

  it('reports an ejected endpoint as an incident although no call fails', async () => {
    await runWithFailingEndpoint()
    expect(getRow().incident.causes[0]).to.equal('1 of 3 endpoints down: b')
  })

  it('lists a balancer’s endpoints in the details', async () => {
    await runWithFailingEndpoint()
    expect([getDetails().a, getDetails().b].join('\n')).to.match(
      /^in, 0 ms, 0 of \d+ failed\n(out|down), \d+ ms, (\d+) of \2 failed$/,
    )
  })

  it('reports a server guard’s load shedding', async () => {
    const guard = registerInstance((options) => guardServer(createServer(), options))
    const idleMetrics = guard.metrics()
    sinon.stub(guard, 'metrics').returns({ ...idleMetrics, state: 'shedding', admitted: 30, refused: 10 })
    await clock.tickAsync(1000)
    expect([getDetails().Shed, ...getRow().incident.causes]).to.eql([
      '25%',
      'the server is overloaded, and sheds requests',
      '10 refused by the server guard',
    ])
  })

  describe('the order of the rows', () => {
    const createTask = (policyName, source) => createPolicyDecorator({ name: policyName })(source)

    it('puts an outage before an idle dependency whose only call failed', async () => {
      await createTask('a idle', rejectWithError)()
      await clock.tickAsync(6 * 60_000)
      await generateLoad(2, 20, createTask('b outage', rejectWithError))
      expect(getOrder()).to.eql(['b outage', 'a idle'])
    })

    it('follows the calls lost per second, not the age or the error ratio of an incident', async () => {
      const [sparse, busy] = [createTask('a sparse', rejectWithError), createTask('b busy', failEvery(4))]
      await generateLoads(20, [[1, sparse]])
      await generateLoads(10, [
        [1, sparse],
        [40, busy],
      ])
      expect(getOrder()).to.eql(['b busy', 'a sparse'])
      await generateLoads(15, [[1, sparse]])
      expect(getOrder()).to.eql(['a sparse', 'b busy'])
    })

    it('is stable while two incidents have a similar impact', async () => {
      const tasks = ['a', 'b'].map((policyName) => createTask(policyName, rejectWithError))
      const orders = []
      for (let second = 0; second < 60; second++) {
        const busierIndex = Math.floor(second / 12) % 2
        tasks.forEach((task, index) => createArray(index === busierIndex ? 21 : 20, () => task()))
        await clock.tickAsync(1000)
        if (second >= 15) orders.push(getOrder().join())
      }
      expect(new Set(orders).size).to.equal(1)
    })

    it('counts hanging calls, and calls that wait for an open circuit, as impact', async () => {
      const hanging = R.withRetry(registerInstance(R.makeRetry, { name: 'c hanging' }))(neverSettle)
      const breaker = registerInstance(R.makeCircuitBreaker, { name: 'b waiting' })
      breaker.transitionTo('forced-open')
      createArray(50, () => R.withCircuitBreaker(breaker)(resolveOk)({ waitForReady: true }))
      await generateLoads(15, [
        [20, hanging],
        [40, createTask('a flaky', failEvery(20))],
      ])
      expect(getOrder()).to.eql(['c hanging', 'b waiting', 'a flaky'])
    })

    it('lists healthy dependencies by name, and then idle ones', async () => {
      createTask('a', resolveOk)
      await generateLoads(
        1,
        ['b 10', 'b 9'].map((policyName) => [1, createTask(policyName, resolveOk)]),
      )
      expect(getOrder()).to.eql(['b 9', 'b 10', 'a'])
    })
  })

  describe('policies that share a part', () => {
    const createTasks = (parts, source = resolveOk) =>
      ['busy', 'quiet'].map((policyName) => createPolicyDecorator({ name: policyName, ...parts })(source))
    const SHARED_PARTS = {
      'rate limiter': (partName) => ({
        rateLimiter: R.makeRateLimiter({ name: partName, limitForPeriod: 99, periodMs: 1000 }),
      }),
      breaker: (partName) => ({ circuitBreaker: R.makeCircuitBreaker({ name: partName }) }),
      bulkhead: (partName) => ({ bulkhead: R.makeBulkhead({ name: partName }) }),
      retry: (partName) => ({ retry: R.makeRetry({ name: partName }) }),
    }

    for (const [title, createParts] of Object.entries(SHARED_PARTS))
      for (const partName of ['shared', 'quiet'])
        it(`each report their own calls with a ${title} named ${partName}`, async () => {
          const [busy, quiet] = createTasks(createParts(partName))
          await generateLoads(12, [
            [40, busy],
            [2, quiet],
          ])
          expect([getRow('busy').callsPerSecond, getRow('quiet').callsPerSecond]).to.eql([40, 2])
        })

    it('each report their own rejections, by the kind that caused them', async () => {
      const rateLimiter = R.makeRateLimiter({
        name: 'shared',
        limitForPeriod: 5,
        periodMs: 1000,
        maxWaitMs: 0,
      })
      const bulkhead = R.makeBulkhead({ name: 'shared', maxConcurrentCalls: 4, maxWaitMs: 0 })
      const [busy, quiet] = createTasks({ rateLimiter, bulkhead }, delaySource(100, resolveOk))
      createArray(10, () => busy())
      await clock.tickAsync(200)
      createArray(4, () => quiet())
      await clock.tickAsync(800)
      expect(['busy', 'quiet', 'shared'].map((rowName) => getRow(rowName).incident.causes)).to.eql([
        ['6 refused by the bulkhead'],
        ['3 refused by the rate limiter'],
        ['6 refused by the bulkhead', '3 refused by the rate limiter'],
      ])
    })

    it('do not report the running and waiting calls of each other', async () => {
      const bulkhead = R.makeBulkhead({ name: 'shared', maxConcurrentCalls: 4, maxWaitMs: 60_000 })
      const [busy] = createTasks({ bulkhead, timeLimiter: false }, neverSettle)
      createArray(10, () => busy())
      await clock.tickAsync(3000)
      expect(getRow('busy')).to.include({ running: 4, queued: 6 })
      expect(getRow('quiet')).to.include({ running: 0, queued: 0, incident: undefined })
    })

    it('mark the details and events of that part as shared, until one policy is left', async () => {
      const rateLimiter = R.makeRateLimiter({
        name: 'quiet',
        limitForPeriod: 1,
        periodMs: 1000,
        maxWaitMs: 0,
      })
      const [busy] = createTasks({ rateLimiter })
      await generateLoad(1, 2, busy)
      expect(getDetails('quiet')).to.have.property('Rate limit (shared)')
      expect(getData('quiet').detail.events.map(({ kind }) => kind)).to.eql(['RateLimiter (shared)'])
      registry.remove(registry.policy('busy'))
      expect(getDetails('quiet')).to.have.property('Rate limit')
    })
  })

  it('counts a rejection by a balancer inside a policy once', async () => {
    const balancer = registerInstance(R.makeBalancer, { endpoints: [] })
    await generateLoad(2, 10, createPolicyDecorator()(R.balance(balancer, () => resolveOk)))
    expect(getRow().rejectionsPerSecond).to.equal(10)
    expect(getRow().incident.causes).to.eql(['20 refused by the balancer'])
  })

  it('reports a cause for the rejections of an unregistered instance inside a policy', async () => {
    await generateLoad(
      1,
      10,
      createPolicyDecorator()(R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk)),
    )
    expect(getRow().incident.causes).to.eql(['10 refused by the inner decorator'])
  })

  describe('an idle dependency', () => {
    it('has no last call if it was never called', async () => {
      createPolicyDecorator()
      await clock.tickAsync(5000)
      expect(getRow().idle).to.eql({ lastCallAt: undefined, wasLastCallLost: false })
    })

    it('has no incident and no error ratio a minute after its only call failed', async () => {
      await createPolicyDecorator()(rejectWithError)()
      await clock.tickAsync(60_000)
      expect(getRow()).to.include({ idle: undefined, errorRatio: 1 })
      await clock.tickAsync(1000)
      expect(getRow()).to.deep.include({
        incident: undefined,
        errorRatio: undefined,
        idle: { lastCallAt: 1000, wasLastCallLost: true },
      })
    })

    it('keeps a constant error ratio after its traffic stops', async () => {
      await generateLoad(10, 20, createPolicyDecorator()(failEvery(200)))
      const states = new Set()
      for (let second = 0; second < 70; second++) {
        states.add(`${getRow().errorRatio} ${getRow().incident}`)
        await clock.tickAsync(1000)
      }
      expect([...states]).to.eql(['0.005 undefined', 'undefined undefined'])
    })

    for (const callCount of [0, 1])
      it(`has no incident once a circuit is closed that was forced open for ${callCount} calls`, async () => {
        const task = createPolicyDecorator()(resolveOk)
        registry.circuitBreaker(name).transitionTo('forced-open')
        createArray(callCount, () => task())
        await clock.tickAsync(3000)
        expect(getRow().incident.causes[0]).to.equal('the circuit is forced open')
        registry.circuitBreaker(name).transitionTo('closed')
        await clock.tickAsync(1000)
        expect(getRow().incident).to.equal(undefined)
        expect(getRow().idle).to.eql({ lastCallAt: callCount ? 1000 : undefined, wasLastCallLost: false })
      })

    it('has no incident for the open circuit and the ejected endpoints that its last calls left', async () => {
      const balancer = registerInstance(R.makeBalancer, { endpoints: ['a', 'b'], label: String })
      await generateLoad(5, 20, createPolicyDecorator()(R.balance(balancer, () => rejectWithError)))
      expect(getRow().incident.causes[0]).to.match(/endpoints down/)
      await clock.tickAsync(61_000)
      expect(getRow().state).to.match(/open$/)
      expect(getRow().incident).to.equal(undefined)
    })

    it('continues its incident if the next call fails too', async () => {
      const task = createPolicyDecorator()(createLeftSource(new Error('down')))
      await generateLoad(600, 1 / 300, task)
      await generateLoad(1, 1, task)
      expect(getRow().incident).to.deep.include({ since: 0, causes: ['3 errors, most often: down'] })
    })

    it('is healthy if the next call succeeds', async () => {
      const decorate = createPolicyDecorator()
      await generateLoad(300, 1 / 300, decorate(rejectWithError))
      await generateLoad(1, 1, decorate(resolveOk))
      expect(getRow()).to.include({ incident: undefined, idle: undefined, errorRatio: 0 })
    })
  })

  describe('a limit', () => {
    const RATE = { limitForPeriod: 20, periodMs: 1000, maxWaitMs: 60_000 }
    const RATE_LIMITED_STACKS = {
      alone: () => R.withRateLimiter(registerInstance(R.makeRateLimiter, RATE)),
      'in a policy': () => createPolicyDecorator({ rateLimiter: RATE }),
      'in a policy with no bulkhead': () => createPolicyDecorator({ rateLimiter: RATE, bulkhead: false }),
      'outside a breaker': () =>
        flow(
          R.withCircuitBreaker(registerInstance(R.makeCircuitBreaker)),
          R.withRateLimiter(registerInstance(R.makeRateLimiter, RATE)),
        ),
    }

    for (const [title, createDecorator] of Object.entries(RATE_LIMITED_STACKS))
      it(`reports all arrivals and the backlog of a rate limiter ${title}`, async () => {
        await generateLoad(18, 40, createDecorator()(resolveOk))
        const { callsPerSecond, queued, running = 0, incident } = getRow()
        expect([callsPerSecond, running]).to.eql([40, 0])
        expect(queued).to.be.within(359, 360)
        expect(incident.causes).to.eql([`${queued} calls waiting`])
      })

    it('is no incident while it is full, with no call rejected or waiting', async () => {
      const decorate = createPolicyDecorator({ rateLimiter: RATE, bulkhead: { maxConcurrentCalls: 10 } })
      await generateLoad(15, 20, decorate(delaySource(490, resolveOk)))
      expect(getRow().saturation).to.be.at.least(0.9)
      expect(getRow().incident).to.equal(undefined)
    })

    it('is no incident if calls wait for less than two samples', async () => {
      const task = createPolicyDecorator({ rateLimiter: RATE })(resolveOk)
      await clock.tickAsync(500)
      createArray(25, () => task())
      await clock.tickAsync(500)
      expect(getRow()).to.include({ queued: 5, incident: undefined })
    })

    it('is not reported for an adaptive limiter that has none in force', async () => {
      await generateLoad(2, 20, createPolicyDecorator()(resolveOk))
      expect(getRow()).to.include({ limit: undefined, saturation: undefined, running: 0 })
      expect(getDetails()['Concurrency limit']).to.equal('none in force')
    })

    it('is the maxLimit of an adaptive limiter, if that is set', async () => {
      registerInstance(R.makeAdaptiveLimiter, { maxLimit: 50 })
      await clock.tickAsync(1000)
      expect([getRow().limit, getDetails()['Concurrency limit']]).to.eql([50, '50'])
    })

    it('is reported once an adaptive limiter has one in force', async () => {
      await generateLoad(5, 50, createPolicyDecorator({ circuitBreaker: false })(neverSettle))
      expect(getRow().limit).to.equal(registry.policy(name).parts.bulkhead.limit).and.below(1000)
    })
  })

  describe('the most frequent error', () => {
    const respondWith = (status) => async () => new Response(null, { status })
    const createFetchError = (code) =>
      new TypeError('fetch failed', { cause: Object.assign(new Error('connect'), { code }) })
    const getMostFrequent = () =>
      getRow()
        .incident.causes.join('\n')
        .match(/most often: (.*)/)?.[1]
    const OBSERVERS = {
      policy: () => createPolicyDecorator({ circuitBreaker: false }),
      hedge: () => R.withHedge(registerInstance(R.makeHedge)),
      retry: () => R.withRetry(registerInstance(R.makeRetry, { maxAttempts: 1 })),
      breaker: () =>
        R.withCircuitBreaker(
          registerInstance(R.makeCircuitBreaker, { minimumNumberOfCalls: 1e4, slidingWindowSize: 1e4 }),
        ),
      'time limiter': () => R.withTimeLimiter(registerInstance(R.makeTimeLimiter)),
      cache: () => createCacheDecorator({ ttlMs: 0 }),
    }

    for (const [title, createDecorator] of Object.entries(OBSERVERS))
      it(`follows the status or code of the present failures behind a ${title}`, async () => {
        const decorate = createDecorator()
        const causes = []
        for (const [seconds, source] of [
          [60, respondWith(503)],
          [7, () => Promise.reject(createFetchError('ECONNREFUSED'))],
          [7, respondWith(500)],
        ]) {
          await generateLoad(seconds, 10, decorate(source))
          causes.push(getMostFrequent())
        }
        expect(causes).to.eql(['status 503', 'ECONNREFUSED (fetch failed)', 'status 500'])
      })

    it('groups errors by status, whatever their messages', async () => {
      const errors = [
        ['a', 503],
        ['b', 503],
        ['c', 503],
        ['d', 500],
        ['d', 500],
      ]
      const decorate = createPolicyDecorator({ circuitBreaker: false })
      for (const [message, status] of errors)
        await decorate(createLeftSource(Object.assign(new Error(message), { status })))()
      await clock.tickAsync(1000)
      expect(getMostFrequent()).to.equal('status 503 (a)')
    })

    it('has its code redacted', async () => {
      await generateLoad(1, 1, createPolicyDecorator()(createLeftSource(createFetchError('Bearer secret'))))
      expect(getMostFrequent()).to.equal('Bearer … (fetch failed)')
    })

    it('is not taken from an earlier incident', async () => {
      const decorate = R.withCircuitBreaker(
        registerInstance(R.makeCircuitBreaker, { failOnResult: (value) => value === 'bad' }),
      )
      await generateLoad(120, 1 / 120, decorate(rejectWithError))
      await generateLoad(
        1,
        1,
        decorate(async () => 'bad'),
      )
      expect(getRow().incident.causes).to.eql(['2 errors'])
    })

    it('is listed before the more numerous timeouts that preceded it', async () => {
      const decorate = R.withTimeLimiter(registerInstance(R.makeTimeLimiter))
      await generateLoad(60, 10, decorate(neverSettle))
      await generateLoad(10, 10, decorate(respondWith(503)))
      expect(getRow().incident.causes).to.eql(['100 errors, most often: status 503', '600 timeouts'])
    })

    it('does not affect a call whose error throws on every read', async () => {
      const error = new Proxy(
        {},
        {
          get: () => {
            throw new Error('strict')
          },
        },
      )
      const pendingCall = createPolicyDecorator()(() => Promise.reject(error))()
      await clock.tickAsync(1000)
      expect((await pendingCall).left.cause === error).to.equal(true)
      expect(getRow().errorRatio).to.equal(1)
    })

    it('is still recorded after another collector of the registry has closed', async () => {
      const task = createPolicyDecorator()(respondWith(503))
      new MetricsCollector(registry).close()
      await generateLoad(1, 1, task)
      expect(getMostFrequent()).to.equal('status 503')
    })
  })

  describe('the endpoints of a balancer', () => {
    const healthy = delaySource(20, resolveOk)
    /** Returns a task whose endpoint `c`, of four, runs `sources.c`, and whose others run `sources.others`. */
    const createTask = (sources) => {
      sinon.replace(Math, 'random', createSeededRandom())
      const balancer = registerInstance(R.makeBalancer, { endpoints: ['a', 'b', 'c', 'd'], label: String })
      return createPolicyDecorator({ retry: {} })(
        R.balance(balancer, (endpoint) => sources[endpoint] ?? sources.others),
      )
    }
    const createSeededRandom =
      (state = 1) =>
      () =>
        (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647
    /** Returns the distinct first causes over `seconds` of load. */
    const collectCauses = async (seconds, task) => {
      const causes = new Set()
      for (let second = 0; second < seconds; second++) {
        await generateLoad(1, 40, task)
        causes.add(getRow().incident?.causes[0])
      }
      return [...causes]
    }

    it('name a slow one until it recovers', async () => {
      const sources = { c: delaySource(400, resolveOk), others: healthy }
      const task = createTask(sources)
      await generateLoad(35, 40, task)
      expect(await collectCauses(40, task)).to.eql(['1 of 4 endpoints slow (400 ms, median 20 ms): c'])
      sources.c = healthy
      await generateLoad(25, 40, task)
      expect(getRow().incident).to.equal(undefined)
    })

    it('name one that fails some of its calls until it recovers', async () => {
      const sources = { c: delaySource(20, failEvery(3)), others: healthy }
      const task = createTask(sources)
      await generateLoad(20, 40, task)
      for (const cause of await collectCauses(60, task))
        expect(cause).to.match(/^1 of 4 endpoints failing \([234]\d(\.\d)?% of calls\): c$/)
      sources.c = healthy
      await generateLoad(40, 40, task)
      expect(getRow().incident).to.equal(undefined)
    })

    it('name none for one slow call and one failure', async () => {
      const script = [healthy, healthy, delaySource(900, resolveOk), healthy, rejectWithError]
      expect(
        await collectCauses(30, createTask({ c: () => (script.shift() ?? healthy)(), others: healthy })),
      ).to.eql([undefined])
    })

    it('name none if all have the same long-tailed latency and rare failures', async () => {
      const others = () =>
        delaySource(Math.random() < 0.05 ? 300 : 20, Math.random() < 0.01 ? rejectWithError : resolveOk)()
      expect(await collectCauses(120, createTask({ others }))).to.eql([undefined])
    })
  })

  describe('failures that end no call', () => {
    const createResponseSource = (status, headers) => async () => new Response(null, { status, headers })
    const rejectWithStatus = (status) => () => Promise.reject(Object.assign(new Error('No'), { status }))
    /** Runs 15 s of successful calls and then `seconds` of `failingSource`. Returns a function that recovers. */
    const startOutage = async (options, failingSource, seconds, callOptions = { waitForReady: true }) => {
      let source = resolveOk
      const task = createPolicyDecorator({ retry: {}, ...options })(delaySource(5, () => source()))
      await generateLoad(15, 5, () => task(callOptions))
      source = failingSource
      await generateLoad(seconds, 5, () => task(callOptions))
      return (recoverySeconds) => {
        source = resolveOk
        return generateLoad(recoverySeconds, 5, () => task(callOptions))
      }
    }

    for (const [title, options, source, cause] of [
      ['at an open circuit', {}, rejectWithStatus(503), 'fail, most often: status 503 (No)'],
      [
        'with no breaker',
        { circuitBreaker: false },
        rejectWithStatus(503),
        'fail, most often: status 503 (No)',
      ],
      [
        'for a Retry-After',
        {},
        createResponseSource(429, { 'retry-after': '2' }),
        'fail, most often: status 429',
      ],
      ['for a dependency that hangs', {}, neverSettle, 'time out'],
    ])
      it(`are reported while calls wait ${title}, until it recovers`, async () => {
        const recover = await startOutage(options, source, 30)
        expect(getRow().incident.causes[0]).to.equal(`100% of attempts ${cause}`)
        expect(getRow()).to.nested.include({ errorRatio: 1, callsPerSecond: 5, 'incident.isSevere': true })
        await recover(40)
        expect(getRow()).to.include({ errorRatio: 0, incident: undefined })
      })

    it('are listed before the timeouts of the calls that waited', async () => {
      await startOutage({}, rejectWithStatus(503), 30, { waitForReady: true, timeoutMs: 5000 })
      expect(getRow().incident.causes[0]).to.include('status 503')
    })

    it('are named although more of the probes time out', async () => {
      let attemptCount = 0
      const source = () => (++attemptCount % 3 ? neverSettle() : rejectWithStatus(503)())
      await startOutage({}, source, 40, { waitForReady: true, timeoutMs: 5000 })
      expect(getRow().incident.causes[0]).to.include('status 503')
    })

    it('are reported throughout a Retry-After of several minutes', async () => {
      await startOutage({}, createResponseSource(429, { 'retry-after': '300' }), 2)
      await clock.tickAsync(200_000)
      expect(getRow().idle).to.equal(undefined)
      expect(getRow().incident.causes[0]).to.include('status 429')
    })

    for (const [title, source] of [
      ['thrown', rejectWithStatus(401)],
      ['returned', createResponseSource(401)],
    ])
      it(`include a ${title} endpoint error of most calls`, async () => {
        await startOutage({}, source, 15, {})
        expect(getRow().incident.causes[0]).to.include('100% of attempts fail, most often: status 401')
      })

    it('expire while a cache serves every call', async () => {
      let source = rejectWithStatus(401)
      const task = flow(createPolicyDecorator(), createCacheDecorator({ ttlMs: 1e6 }))(() => source())
      await generateLoad(5, 5, task)
      source = resolveOk
      await generateLoad(65, 5, task)
      expect(getRow().incident).to.equal(undefined)
    })

    it('are no incident if they are client errors', async () => {
      await startOutage({}, rejectWithStatus(404), 15, {})
      expect(getRow().incident).to.equal(undefined)
    })

    it('are no incident if retries recover a minority of attempts', async () => {
      await startOutage({}, failEvery(10), 30)
      expect(getRow().incident).to.equal(undefined)
    })

    it('are not attributed to a policy that only shares the open circuit', async () => {
      const circuitBreaker = R.makeCircuitBreaker({ name: 'shared', waitDurationInOpenStateMs: 60_000 })
      await generateLoads(15, [
        [40, createPolicyDecorator({ name: 'other', circuitBreaker })(rejectWithError)],
        [2, createPolicyDecorator({ circuitBreaker })(resolveOk)],
      ])
      expect(getRow().incident.causes[0]).to.equal('a circuit that it shares with another dependency is open')
    })
  })

  it('does not count the calls of a backlog again when they are admitted', async () => {
    const task = createPolicyDecorator({ rateLimiter: { limitForPeriod: 10, periodMs: 1000 } })(resolveOk)
    createArray(300, () => task({ waitForReady: true }))
    await generateLoad(15, 2, () => task({ waitForReady: true }))
    expect(getRow().callsPerSecond).to.equal(2)
  })

  it('reports a server guard that is draining', async () => {
    const guard = registerInstance((options) => guardServer(createServer(), options))
    void guard.drain()
    await clock.tickAsync(1000)
    expect(getRow().incident.causes).to.eql(['the server is draining for a shutdown'])
  })

  it('reports an instance whose metrics() throws, and keeps sampling the others', async () => {
    const bulkhead = registerInstance(R.makeBulkhead, { name: 'broken' })
    const stub = sinon.stub(bulkhead, 'metrics').throws(new Error('no http://user:secret@db'))
    await generateLoad(2, 10, createPolicyDecorator()(resolveOk))
    const message = 'Bulkhead.metrics() threw: no http://…@db'
    expect([getRow('broken').incident.causes, getDetails('broken')]).to.eql([
      [message],
      { 'Not available': message },
    ])
    expect(getRow().callsPerSecond).to.equal(10)
    stub.restore()
    await clock.tickAsync(1000)
    expect(getRow('broken').incident).to.equal(undefined)
  })
})
