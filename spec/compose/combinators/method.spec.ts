import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import {
  testError,
  startCancellable,
  neverSettle,
  createDeferredSource,
  right,
  useClock,
} from '../../support/tools.ts'

describe('method decorators', () => {
  const clock = useClock()

  class Shop {
    #callCount = 0
    cache = R.makeCache({ ttlMs: 1000 })
    source = createDeferredSource()

    @R.guarded(R.withRetry())
    async failTwice(a, b) {
      if (++this.#callCount < 3) throw testError
      return [a, b, this.#callCount]
    }

    @R.guarded((source, [key], self) => R.withCache(self.cache, key)(source))
    async loadCached(key) {
      return `${key} ${++this.#callCount}`
    }

    @R.guarded(R.withTimeLimiter(10))
    static waitForever() {
      return neverSettle()
    }

    @R.guardedTask(R.withTimeLimiter(10))
    createTask(value) {
      return value === undefined ? R.fromPromise(this.source) : async () => right(value)
    }
  }

  it('pass `this` and the arguments to the method', async () => {
    expect(await clock.runAllTimers(new Shop().failTwice('a', 'b'))).to.eql(['a', 'b', 3])
    expect(await new Shop().createTask(1)()).to.eql(right(1))
  })

  it('pass `this` and the arguments to decorate', async () => {
    const shop = new Shop()
    expect([await shop.loadCached('a'), await shop.loadCached('b'), await shop.loadCached('a')]).to.eql([
      'a 1',
      'b 2',
      'a 1',
    ])
  })

  it('make an async method reject with an Error', async () => {
    expect(await clock.runAllTimers(Shop.waitForever().catch((error) => error)))
      .to.be.instanceOf(Error)
      .and.to.include({ name: 'TimedOut' })
  })

  it('keep a task cancellable', () => {
    const shop = new Shop()
    startCancellable(shop.createTask()).abort()
    expect(shop.source.calls[0].context.signal.aborted).to.equal(true)
  })

  it('throw if the decorated member is not a method', () => {
    expect(() => R.guarded(R.withRetry())({}, 'legacy')).to.throw('the decorated member must be a method')
  })

  it('throw if decorate is not a function', () => {
    expect(() => R.guardedTask(R.makeRetry())(neverSettle, { kind: 'method' })).to.throw(
      '@guardedTask: decorate must be a function',
    )
  })
})
