import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { testError, rejectWithError, resolveOk, right, throwError } from '../../support/tools.ts'

const kinds = {
  TimeLimiter: [R.makeTimeLimiter, R.withTimeLimiter, {}, { timeoutMs: 1000 }],
  Retry: [R.makeRetry, R.withRetry, {}, { maxAttempts: 3, maxDelayMs: 30_000 }],
  CircuitBreaker: [
    R.makeCircuitBreaker,
    R.withCircuitBreaker,
    {},
    {
      failureRateThreshold: 50,
      slowCallRateThreshold: 100,
      slowCallDurationThresholdMs: 60_000,
      slidingWindowSize: 100,
      minimumNumberOfCalls: 20,
      waitDurationInOpenStateMs: 5000,
      permittedNumberOfCallsInHalfOpenState: 3,
      probeTimeoutMs: 30_000,
    },
  ],
  Bulkhead: [
    R.makeBulkhead,
    R.withBulkhead,
    {},
    { maxConcurrentCalls: 25, maxQueueSize: 0, maxWaitMs: Infinity, orphanTimeoutMs: 60_000 },
  ],
  RateLimiter: [
    R.makeRateLimiter,
    R.withRateLimiter,
    { limitForPeriod: 5, periodMs: 1000 },
    { maxWaitMs: 0, maxQueueSize: 10_000 },
  ],
  Cache: [
    R.makeCache,
    (cache) => R.withCache(cache, 'key'),
    { ttlMs: 1000 },
    { maxEntries: 10_000, ttlJitter: 0, staleWhileRevalidateMs: 0, staleIfErrorMs: 0, maxLoadAgeMs: 10_000 },
  ],
}

for (const [kind, [make, decorate, required, defaults]] of Object.entries(kinds)) {
  describe(`an instance of ${kind}`, () => {
    const [option] = Object.keys(defaults)

    it('has its name and read-only defaults', () => {
      expect(make(required)).to.include({ kind, name: 'default' })
      const { name, options } = make({ ...required, name: 'stock', [option]: undefined })
      expect(name).to.equal('stock')
      expect(options).to.include({ ...defaults, ...required }).and.to.be.frozen
    })

    it('reports the option, the allowed values and the received value', () => {
      for (const key of Object.keys({ ...defaults, ...required })) {
        for (const [value, formatted] of [
          [-1, '-1'],
          [NaN, 'NaN'],
          ['5', '"5"'],
          [null, 'null'],
          [[], '.object Array.'],
          [{}, '.object Object.'],
        ]) {
          const message = new RegExp(`^${kind}: ${key} must be a .+, but got ${formatted}$`)
          expect(() => make({ ...required, [key]: value })).to.throw(RangeError, message)
          expect(() => make(required).update({ [key]: value })).to.throw(RangeError, message)
        }
      }
      for (const key of Object.keys(required))
        expect(() => make({ ...required, [key]: undefined })).to.throw(`${key} must be`)
      expect(() => make({ ...required, name: '' })).to.throw('name must be a non-empty string')
      expect(() => make(null)).to.throw('options must be an object, but got null')
      expect(() => make(required).update(5)).to.throw('options must be an object, but got 5')
    })

    it('lists the known options for an unknown option', () => {
      expect(() => make({ ...required, toString: resolveOk })).to.throw(
        /an option must be "name" or .*, but got "toString"/,
      )
      expect(() => make(required).update({ speed: 1 })).to.throw('but got "speed"')
    })

    it('applies nothing from an invalid update', () => {
      const input = { ...required }
      const instance = make(input)
      input.name = 'mutated after creation'
      expect(() => instance.update({ [option]: 7, name: 'other' })).to.throw(
        'name must be "default", but got "other"',
      )
      expect(instance.options[option]).to.equal(defaults[option])
    })

    it('restores a default for an update to undefined', () => {
      const instance = make(required)
      instance.update({ [option]: 7 })
      instance.update({})
      expect(instance.options).to.include({ ...required, [option]: 7 })
      instance.update({ [option]: undefined })
      expect(instance.options[option]).to.equal(defaults[option])
    })

    it('isolates the error of one listener from the others', async () => {
      const logError = sinon.stub(console, 'error')
      const instance = make(required)
      const lastListener = sinon.spy()
      for (const listener of [throwError, rejectWithError, lastListener]) instance.subscribe(listener)
      expect(await decorate(instance)(resolveOk)()).to.eql(right('ok'))
      expect(lastListener.called).to.equal(true)
      expect(logError.args.map(([, error]) => error)).to.eql(
        lastListener.args.flatMap(() => [testError, testError]),
      )
    })

    it('unsubscribes only one subscription of a listener', async () => {
      const instance = make(required)
      const [twice, once] = [sinon.spy(), sinon.spy()]
      const unsubscribe = instance.subscribe(twice)
      instance.subscribe(twice)
      instance.subscribe(once)
      unsubscribe()
      unsubscribe()
      await decorate(instance)(resolveOk)()
      expect(twice.callCount).to.equal(once.callCount).and.to.be.above(0)
      expect(() => instance.subscribe('log')).to.throw('listener must be a function')
    })

    it('cannot be replaced by an instance of another kind', () => {
      const other = kind === 'Bulkhead' ? R.makeRetry() : R.makeBulkhead()
      expect(() => decorate(other)).to.throw(`must be the result of make${kind}()`)
    })
  })
}

describe('an invalid argument', () => {
  it('is reported with the allowed values', () => {
    const INVALID_CALLS = {
      'Bulkhead: the instance must be the result of makeBulkhead() from this copy of resilience-ts': () =>
        R.withBulkhead({}),
      'resilience-ts: a task must be a function': () => R.withRetry()(Promise.resolve()),
      'resilience-ts: concurrency must be a whole number': () => R.traverse([], R.of, { concurrency: 0 }),
      'store must be the result of makeRedisStore()': () => R.makeCircuitBreaker({ store: {} }),
      'codec must be an object': () => R.makeCache({ ttlMs: 1, codec: 'text' }),
      'name must be a non-empty string': () => R.makeRetry({ name: 1 }),
    }
    for (const [message, make] of Object.entries(INVALID_CALLS)) expect(make).to.throw(message)
  })

  it('is not transient if it is timeoutMs', async () => {
    const task = R.withRetry()(R.of(1))
    expect((await task({ timeoutMs: '5' })).left.transient).to.equal(false)
  })
})

describe('an expired timeoutMs', () => {
  it('is named in the reason', async () => {
    const result = await R.withRetry()(R.of(1))({ timeoutMs: 0 })
    expect(result.left.reason.message).to.equal("The call's timeoutMs of 0 expired")
  })
})
