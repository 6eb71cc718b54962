import { inspect } from 'node:util'
import { expect } from 'chai'
import { flow } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import {
  createDelayedSource,
  testError,
  delay,
  recordEvents,
  rejectWithError,
  createLeftSource,
  neverSettle,
  runSequentially,
  resolveOk,
  right,
  getTag,
  getTags,
  throwError,
  createArray,
  useClock,
  trackResult,
} from '../../support/tools.ts'

describe('balancer', () => {
  const clock = useClock()
  beforeEach(() => sinon.replace(Math, 'random', createSeededRandom(3)))

  const healthy = createDelayedSource(10)
  const protect = flow(R.withTimeLimiter(200), R.withRetry())

  /** `sources` maps each endpoint name to its source. A test may mutate it. */
  const setUp = (sources, fallbacks = []) => {
    const endpoints = Object.keys(sources).filter((name) => !fallbacks.includes(name))
    const balancer = R.makeBalancer({ endpoints, fallbacks, label: String })
    const calls = []
    const task = R.balance(balancer, (name) => (context) => (calls.push(name), sources[name](context)))
    const getState = (name) => balancer.metrics().endpoints.find(({ label }) => label === name).state
    /** Sends 100 calls/s. Returns the attempts per call for each endpoint, and `successRatio`. */
    const generateLoad = async (seconds, decorate = protect) => {
      calls.length = 0
      const results = []
      while (results.length < 100 * seconds) {
        results.push(trackResult(decorate(task)()))
        await clock.tick(10)
      }
      await clock.tick(700)
      const ratios = Object.keys(sources).map((name) => [
        name,
        calls.filter((calledName) => calledName === name).length / results.length,
      ])
      return {
        ...Object.fromEntries(ratios),
        successRatio: results.filter(({ tag }) => tag === 'Right').length / results.length,
      }
    }
    return { balancer, task, calls, sources, getState, generateLoad }
  }

  it('distributes calls evenly among equal endpoints', async () => {
    const { generateLoad } = setUp({ a: healthy, b: healthy, c: healthy })
    const ratios = await generateLoad(10)
    for (const name of 'abc') expect(ratios[name]).to.be.within(0.28, 0.39)
  })

  it('prefers endpoints with lower latency', async () => {
    const { sources, generateLoad } = setUp({ a: healthy, b: healthy, c: healthy })
    await generateLoad(10)
    sources.c = createDelayedSource(20)
    expect((await generateLoad(10)).c).to.be.below(0.15)
  })

  const faults = {
    slow: createDelayedSource(150),
    failing: rejectWithError,
    flaky: () => (Math.random() < 0.4 ? rejectWithError() : healthy()),
    hanging: neverSettle,
  }
  for (const [name, faultySource] of Object.entries(faults))
    describe(`with a ${name} endpoint`, () => {
      const runFault = async () => {
        const context = setUp({ a: healthy, b: healthy, c: healthy })
        await context.generateLoad(1)
        context.sources.c = faultySource
        return { ...context, duringFault: await context.generateLoad(20) }
      }

      it('routes calls to the other endpoints', async () => {
        const { duringFault } = await runFault()
        expect([duringFault.successRatio, duringFault.c < 0.02]).to.eql([1, true])
      })

      it('restores the endpoint within 30 s of its recovery', async () => {
        const { sources, generateLoad, getState } = await runFault()
        sources.c = healthy
        await generateLoad(25)
        expect([(await generateLoad(3)).c > 0.25, getState('c')]).to.eql([true, 'in'])
      })
    })

  it('restores an endpoint with a slow start', async () => {
    const { balancer, sources, generateLoad, getState, task } = setUp({ a: healthy, b: rejectWithError })
    const events = recordEvents(balancer)
    await generateLoad(5)
    sources.b = healthy
    while (getState('b') === 'down') await clock.runAllTimers(task())
    expect([getState('b'), (await generateLoad(1)).b < 0.35]).to.eql(['returning', true])
    expect(getTags(events.filter(({ _tag }) => _tag !== 'Chosen' && _tag !== 'Failed'))).to.eql([
      'TakenOut',
      'BroughtBack',
    ])
  })

  const setUpClientErrors = () =>
    setUp({
      a: createDelayedSource(100),
      b: createDelayedSource(100),
      c: createLeftSource({ transient: false }),
    })

  it('does not prefer an endpoint that returns client errors quickly', async () =>
    expect((await setUpClientErrors().generateLoad(10)).c).to.be.below(0.4))

  it('ejects no endpoint for client errors or cancellations', async () => {
    const { generateLoad, getState, task } = setUpClientErrors()
    await generateLoad(10)
    await runSequentially(20, () => task({ signal: AbortSignal.abort() }))
    expect(['a', 'b', 'c'].map(getState)).to.eql(['in', 'in', 'in'])
  })

  it('continues to use all endpoints when all fail', async () => {
    const { generateLoad } = setUp({ a: rejectWithError, b: rejectWithError })
    const { a, b } = await generateLoad(5, (task) => task)
    expect([a + b, a > 0.2, b > 0.2]).to.eql([1, true, true])
  })

  it('recovers immediately after all endpoints have failed', async () => {
    const { sources, generateLoad } = setUp({ a: rejectWithError, b: rejectWithError })
    await generateLoad(5, (task) => task)
    Object.assign(sources, { a: healthy, b: healthy })
    expect((await generateLoad(5)).successRatio).to.equal(1)
  })

  const throttled = createLeftSource({ retryAfterMs: 20_000 })

  it('retries at another endpoint without waiting for Retry-After', async () => {
    const { task, calls } = setUp({ a: throttled, b: healthy }, ['b'])
    const first = trackResult(protect(task)())
    await clock.tick(15)
    expect([first.tag, calls]).to.eql(['Right', ['a', 'b']])
  })

  it('sends no call to an endpoint until its Retry-After has elapsed', async () => {
    const { task, sources, generateLoad } = setUp({ a: throttled, b: healthy }, ['b'])
    await clock.runAllTimers(protect(task)())
    sources.a = healthy
    expect([(await generateLoad(19)).a, (await generateLoad(2)).a > 0.5]).to.eql([0, true])
  })

  it('waits for Retry-After if there is no other endpoint', async () => {
    const startedAt = performance.now()
    const call = trackResult(R.withRetry({ maxAttempts: 2 })(setUp({ a: throttled }).task)())
    await clock.tick(30_000)
    expect(call.at - startedAt).to.equal(20_000)
  })

  it("applies a retry's explicit backoff", async () => {
    const call = trackResult(
      R.withRetry({ backoff: 50 })(setUp({ a: rejectWithError, b: resolveOk }, ['b']).task)(),
    )
    await clock.tick(100)
    expect([call.tag, call.at]).to.eql(['Right', 50])
  })

  const createHedge = (maxAttempts) => (task) => R.withHedge(R.makeHedge({ delayMs: 5, maxAttempts }))(task)
  for (const [name, decorate] of Object.entries({
    'a retry': R.withRetry({ maxAttempts: 4 }),
    'a hedge': createHedge(4),
    'a retry around a hedge': flow(createHedge(2), R.withRetry({ maxAttempts: 2 })),
  })) {
    const setUpFailingEndpoints = () =>
      setUp(Object.fromEntries(createArray(4, (index) => [index, createDelayedSource(30, rejectWithError)])))

    it(`sends each attempt of ${name} to a different endpoint`, async () => {
      for (let round = 0; round < 10; round++) {
        const { task, calls } = setUpFailingEndpoints()
        await clock.runAllTimers(decorate(task)())
        expect(calls).to.have.members(['0', '1', '2', '3'])
      }
    })

    it(`sends a non-idempotent operation to only one endpoint under ${name}`, async () => {
      for (let round = 0; round < 10; round++) {
        const { balancer } = setUpFailingEndpoints()
        const operation = sinon.spy(createDelayedSource(30, rejectWithError))
        await clock.runAllTimers(decorate(R.balance(balancer, () => R.unrepeatable(operation)))())
        expect(operation.callCount).to.equal(1)
      }
    })
  }

  it('uses a fallback only while every endpoint and earlier fallback is down', async () => {
    const { sources, generateLoad, task, calls } = setUp(
      { a: healthy, b: healthy, first: healthy, second: healthy },
      ['first', 'second'],
    )
    await clock.runAllTimers(protect(R.traverse(createArray(9, resolveOk), () => task))())
    expect(calls).to.not.include('first')
    Object.assign(sources, { a: rejectWithError, b: createDelayedSource(100) })
    expect(await generateLoad(5)).to.include({ first: 0, second: 0, successRatio: 1 })
    sources.b = rejectWithError
    const ratios = await generateLoad(10)
    expect([ratios.first, ratios.second, ratios.a + ratios.b < 0.05]).to.eql([1, 0, true])
    sources.first = rejectWithError
    expect((await generateLoad(10, R.withRetry({ maxAttempts: 4 }))).second).to.equal(1)
    Object.assign(sources, { a: healthy, first: healthy })
    await generateLoad(25)
    expect(await generateLoad(2)).to.include({ a: 1, first: 0, second: 0 })
  })

  it('records the outcome of a stream when the stream ends', async () => {
    const openStream = async function* (name) {
      yield name
      await delay(50)
      if (name === 'a') throw testError
    }
    const balancer = R.makeBalancer({ endpoints: ['a'], fallbacks: ['b'] })
    const readStream = async () => {
      const stream = await R.toPromise(R.balance(balancer, (name) => R.fromStream(() => openStream(name))))
      const { value } = await stream.next()
      const running = balancer.metrics().endpoints.map((endpoint) => endpoint.running)
      await clock.runAllTimers(stream.next().catch(() => {}))
      return value + running.join('')
    }
    expect(await runSequentially(5, readStream)).to.eql(['a10', 'a10', 'a10', 'b01', 'b01'])
  })

  const createEndpoints = (...ports) =>
    ports.flatMap((port) => [new URL(`http://replica:${port}`), { port, host: 'replica' }])

  it('keeps the statistics of endpoints that remain after an update', async () => {
    const balancer = R.makeBalancer({ endpoints: createEndpoints(1, 2) })
    await runSequentially(
      500,
      R.balance(balancer, ({ port }) => (Number(port) === 1 ? rejectWithError : resolveOk)),
    )
    const before = balancer.metrics().endpoints
    balancer.update({ endpoints: createEndpoints(3, 1, 1) })
    expect(balancer.metrics().endpoints.slice(2)).to.eql(before.slice(0, 2))
  })

  it('completes a running call whose endpoint is removed', async () => {
    const balancer = R.makeBalancer({ endpoints: createEndpoints(1, 2) })
    const call = trackResult(R.balance(balancer, () => createDelayedSource(5, rejectWithError))())
    balancer.update({ endpoints: [] })
    await clock.tick(5)
    expect([call.tag, balancer.metrics().endpoints]).to.eql(['Failed', []])
  })

  it('fails with NoEndpoint, which is not retried, once all endpoints are removed', async () => {
    const balancer = R.makeBalancer({ name: 'shop', endpoints: createEndpoints(1, 2) })
    balancer.update({ endpoints: [] })
    const result = await R.withRetry()(R.balance(balancer, () => resolveOk))()
    expect(result.left).to.eql({
      _tag: 'NoEndpoint',
      message: 'Balancer "shop" has no endpoints',
      name: 'shop',
    })
    expect(balancer.metrics()).to.eql({ endpoints: [], refused: 1 })
  })

  it('omits potential secrets from default labels', async () => {
    const endpoints = [
      'https://user:secret@api/secret?key=secret',
      'https://api/v2',
      new URL('redis://:secret@cache:6379'),
      'db:5432',
      'secret',
      'postgres://user:12/secret@db',
      { apiKey: 'secret' },
    ]
    const balancer = R.makeBalancer({ endpoints })
    const events = recordEvents(balancer)
    await runSequentially(
      50,
      R.balance(balancer, () => rejectWithError),
    )
    expect(balancer.metrics().endpoints.map(({ label }) => label)).to.eql([
      'https://api',
      'https://api #1',
      'redis://cache:6379',
      'db:5432',
      '#2',
      '#3',
      '#4',
    ])
    expect(inspect(events, { depth: 9, maxArrayLength: null })).to.not.match(/secret/)
  })

  it('throws for invalid arguments', () => {
    expect(() => R.makeBalancer({ endpoints: 'a' })).to.throw('Balancer: endpoints must be an array')
    expect(() => R.balance({}, resolveOk)).to.throw('the result of makeBalancer()')
  })

  it('keeps its endpoints if an update has an invalid label', () => {
    const { balancer } = setUp({ a: resolveOk })
    expect(() => balancer.update({ endpoints: ['b'], label: () => 1 })).to.throw(
      'the result of label must be',
    )
    expect(balancer.metrics().endpoints.map(({ label }) => label)).to.eql(['a'])
  })

  it('does not count an exception from createSource against the endpoint', async () => {
    const { balancer, task } = setUp({ a: resolveOk })
    expect([getTag(await R.balance(balancer, throwError)()), await task()]).to.eql(['Failed', right('ok')])
    expect(balancer.metrics().endpoints[0]).to.include({ label: 'a', calls: 1, failed: 0 })
  })
})
