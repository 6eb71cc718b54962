import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import {
  createArray,
  createDeferredSource,
  delay,
  getTag,
  neverSettle,
  rejectWithError,
  resolveOk,
  runSequentially,
  useClock,
} from '../../support/tools.ts'

const nestings = {
  'a child call': (protect, source) => protect((context) => R.toPromise(protect(source), context)),
  'a call that is passed no context': (protect, source) =>
    protect(async () => {
      await delay(1)
      return R.toPromise(protect(source))
    }),
  'a cache load': (protect, source) =>
    protect((context) =>
      R.toPromise(R.withCache(R.makeCache({ ttlMs: 0 }), 'key')(protect(source)), context),
    ),
  'a second decorator': (protect, source) => protect(protect(source)),
}

describe('a call inside another call through the same instance', () => {
  const clock = useClock()

  const createHalfOpenBreaker = async (options) => {
    const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 50, ...options })
    breaker.transitionTo('open')
    await clock.tick(51)
    return breaker
  }

  for (const [name, nest] of Object.entries(nestings)) {
    it(`closes a half-open circuit, as ${name}`, async () => {
      const breaker = await createHalfOpenBreaker()
      const task = nest(R.withCircuitBreaker(breaker), resolveOk)
      const results = await clock.runAllTimers(runSequentially(4, task))
      expect([results.map(getTag), breaker.state]).to.eql([createArray(4, () => 'Right'), 'closed'])
      expect(breaker.metrics()).to.include({ succeeded: 8, refused: 0, running: 0 })
    })

    for (const [outage, fail] of Object.entries({ errors: rejectWithError, hangs: neverSettle }))
      it(`lets a policy recover from an outage with ${outage}, as ${name}`, async () => {
        let isDown = false
        const protect = R.withPolicy(R.makePolicy({ timeLimiter: { timeoutMs: 200 } }))
        const task = nest(protect, () => delay(5).then(isDown ? fail : resolveOk))
        const sendCalls = async (count) => {
          const calls = []
          while (calls.length < count) await (calls.push(task()), clock.tick(10))
          return calls
        }
        await sendCalls(50)
        isDown = true
        const callsInOutage = await sendCalls(100)
        isDown = false
        await sendCalls(200)
        const results = await clock.runAllTimers(Promise.all(await sendCalls(50)))
        expect(getTag(await callsInOutage[80])).not.to.equal('Right')
        expect(results.map(getTag)).to.eql(createArray(50, () => 'Right'))
      })

    it(`does not deadlock a bulkhead with waitForReady, as ${name}`, async () => {
      const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 3 })
      let [runningCount, maxRunningCount] = [0, 0]
      const source = async () => {
        maxRunningCount = Math.max(maxRunningCount, ++runningCount)
        await delay(5)
        runningCount--
      }
      const protect = (inner) => {
        const task = R.withBulkhead(bulkhead)(inner)
        return (context) => task({ ...context, waitForReady: true })
      }
      const task = nest(protect, source)
      const results = await clock.runAllTimers(Promise.all(createArray(20, () => task())))
      expect([results.map(getTag), maxRunningCount]).to.eql([createArray(20, () => 'Right'), 3])
      expect(bulkhead.metrics()).to.include({ running: 0, available: 3, queued: 0, admitted: 40 })
    })
  }

  it('is rejected if the circuit has opened since the probe started', async () => {
    const breaker = await createHalfOpenBreaker()
    const protect = R.withCircuitBreaker(breaker)
    const result = await protect(() => (breaker.transitionTo('forced-open'), protect(resolveOk)()))()
    expect(getTag(result)).to.equal('CircuitOpen')
  })

  it('is rejected if it starts after its probe has ended, or inside the probe of another breaker', async () => {
    const options = { permittedNumberOfCallsInHalfOpenState: 2 }
    const [breaker, otherBreaker] = [await createHalfOpenBreaker(options), await createHalfOpenBreaker()]
    const protect = R.withCircuitBreaker(breaker)
    let lateCall
    await protect(async () => void (lateCall = delay(5).then(protect(resolveOk))))()
    void protect(neverSettle)()
    const otherCall = R.withCircuitBreaker(otherBreaker)(protect(resolveOk))()
    await clock.tick(5)
    expect([getTag(await lateCall), getTag(await otherCall)]).to.eql(['CircuitOpen', 'CircuitOpen'])
  })

  it('releases the enclosing permit once, and only if it has to wait', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 2 })
    const protect = R.withBulkhead(bulkhead)
    const source = createDeferredSource()
    const task = protect(async (context) => {
      const first = protect(source)(context)
      await delay(1)
      return Promise.all([first, ...createArray(3, () => protect(source)(context))])
    })
    void task({ waitForReady: true })
    expect(bulkhead.metrics()).to.include({ admitted: 2, running: 2, queued: 0 })
    await clock.tick(1)
    expect(bulkhead.metrics()).to.include({ admitted: 3, running: 2, queued: 2 })
  })

  it('releases no permit for an enclosing call that has ended', async () => {
    const [bulkhead, otherBulkhead] = [R.makeBulkhead({ maxConcurrentCalls: 1 }), R.makeBulkhead()]
    const protect = R.withBulkhead(bulkhead)
    const background = R.withBulkhead(otherBulkhead)((context) =>
      delay(5).then(() => protect(resolveOk)(context)),
    )
    await protect(async (context) => void background(context))({ waitForReady: true })
    void protect(neverSettle)()
    await clock.tick(5)
    expect(bulkhead.metrics()).to.include({ admitted: 2, running: 1, queued: 1 })
  })
})
