import { expect } from 'chai'
import * as TE from 'fp-ts/lib/TaskEither.js'
import * as R from '../../../lib/index.ts'
import {
  createArray,
  neverSettle,
  resolveOk,
  right,
  startCancellable,
  useClock,
} from '../../support/tools.ts'

const nest = (depth, decorate, source = resolveOk) =>
  createArray(depth, () => decorate).reduce((task, apply) => apply(task), source)

describe('nested tasks', () => {
  const clock = useClock()
  const decorators = {
    'time limiters': () => R.withTimeLimiter(1000),
    policies: () => R.withPolicy(R.makePolicy({ retry: {} })),
    hedges: () => R.withHedge(R.makeHedge()),
    caches: () => (source) => R.withCache(R.makeCache({ ttlMs: 0 }), 1)(source),
    'unrepeatable tasks': () => R.unrepeatable,
    'functions that pass their context on': () => (source) => R.withRetry()((context) => source(context)),
  }
  for (const [name, createDecorator] of Object.entries(decorators)) {
    it(`run 256 ${name} deep`, async () => expect(await nest(256, createDecorator())()).to.eql(right('ok')))

    it(`fail with a RangeError at 10,000 ${name}`, async () => {
      const { left } = await nest(10_000, createDecorator())()
      expect([left.cause.name, left.message, left.transient, clock.countTimers()]).to.eql([
        'RangeError',
        'resilience-ts: tasks are nested more than 256 deep; recurse through flatMap',
        false,
        0,
      ])
    })
  }

  it('release every permit when a function runs its own task without end', async () => {
    const bulkhead = R.makeBulkhead({ maxConcurrentCalls: 100_000 })
    const task = R.withBulkhead(bulkhead)(() => task())
    expect([(await task()).left.message, bulkhead.metrics().running]).to.eql([
      'resilience-ts: tasks are nested more than 256 deep; recurse through flatMap',
      0,
    ])
  })

  const combinators = {
    map: R.map((value) => value),
    ensuring: R.ensuring(resolveOk),
    bracket: (source) =>
      R.bracket(
        resolveOk,
        () => source,
        () => resolveOk,
      ),
    "a bracket's acquire": (source) =>
      R.bracket(
        source,
        (resource) => R.of(resource),
        () => resolveOk,
      ),
    through: (source) => R.through(TE.map((value) => value))(R.map((value) => value)(source)),
  }
  for (const [name, combinator] of Object.entries(combinators))
    it(`have no depth limit in ${name}`, async () =>
      expect(await nest(5000, combinator)()).to.eql(right('ok')))

  for (const [name, combinator] of Object.entries({
    ...combinators,
    'time limiters joined by flatMap': (source) =>
      R.withTimeLimiter(Infinity)(R.flatMap(() => source)(R.of(1))),
  }))
    it(`can be cancelled 10,000 deep in ${name}`, async () => {
      const call = startCancellable(nest(10_000, combinator, neverSettle))
      await clock.tick()
      call.abort()
      await clock.tick()
      expect(call.tag).to.equal('Cancelled')
    })
})
