import { readFileSync } from 'node:fs'
import { expect } from 'chai'
import * as fc from 'fast-check'
import * as R from '../../../lib/index.ts'
import { restoreCircuitBreaker } from '../../../lib/integrations/snapshot/index.ts'
import { runCommand } from '../../support/consumer.ts'
import { rejectWithError, runSequentially, resolveOk, useClock } from '../../support/tools.ts'

const takeSnapshot = (breaker) => JSON.parse(JSON.stringify(breaker.snapshot()))

describe('circuit breaker snapshot', () => {
  it('restores in another process', async () => {
    const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 60_000 })
    await runSequentially(20, R.withCircuitBreaker(breaker)(rejectWithError))
    const script = `
      const breaker = require('resilience-ts').makeCircuitBreaker({ waitDurationInOpenStateMs: 60000 })
      require('resilience-ts/snapshot').restoreCircuitBreaker(breaker, JSON.parse(process.argv[1]))
      console.log(breaker.state, breaker.metrics().failedCalls)`
    expect(
      runCommand(process.execPath, [
        '--input-type=commonjs',
        '-e',
        script,
        JSON.stringify(breaker.snapshot()),
      ]),
    ).to.equal('open 20')
  })

  describe('on fake time', () => {
    const clock = useClock()
    const getRetryAfterMs = async (breaker) =>
      (await R.withCircuitBreaker(breaker)(resolveOk)()).left.retryAfterMs

    for (const slidingWindowType of ['count', 'time']) {
      it(`accumulates a ${slidingWindowType} window across restarts`, async () => {
        let breaker = R.makeCircuitBreaker({ slidingWindowType })
        for (let restartCount = 0; restartCount < 20; restartCount++) {
          breaker = restoreCircuitBreaker(
            R.makeCircuitBreaker({ slidingWindowType }),
            takeSnapshot(breaker),
          ).right
          await R.withCircuitBreaker(breaker)(restartCount % 2 ? rejectWithError : resolveOk)()
          await clock.tick(300)
        }
        expect(breaker.metrics()).to.include({ state: 'open', bufferedCalls: 20, failedCalls: 10 })
      })
    }

    for (const [title, clockSkewMs, expectedMs] of [
      ['counts the time since it was taken', 0, 1500],
      ['clamps the times of a wall clock that is ahead', 1e9, 2000],
    ])
      it(title, async () => {
        const options = { waitDurationInOpenStateMs: R.linearBackoff(1000) }
        const breaker = R.makeCircuitBreaker(options)
        for (const state of ['open', 'open']) breaker.transitionTo(state)
        const snapshot = takeSnapshot(breaker)
        snapshot.origin += clockSkewMs
        await clock.tick(500)
        for (const target of [R.makeCircuitBreaker(options), breaker])
          expect(await getRetryAfterMs(restoreCircuitBreaker(target, snapshot).right)).to.equal(expectedMs)
      })

    it('restores from format 1', async () => {
      await clock.tick(Date.UTC(2027, 0, 1, 0, 0, 2))
      const { right: breaker } = restoreCircuitBreaker(
        R.makeCircuitBreaker(),
        JSON.parse(readFileSync('spec/fixtures/snapshot-1.json', 'utf8')),
      )
      expect([
        await getRetryAfterMs(breaker),
        breaker.metrics().failedCalls,
        breaker.metrics().slowCalls,
      ]).to.eql([4000, 3, 1])
    })

    it('is rejected as a whole, with the path of each invalid field', () => {
      const breaker = R.makeCircuitBreaker()
      const { left: error } = restoreCircuitBreaker(breaker, {
        ...takeSnapshot(breaker),
        state: 'open',
        version: 2,
        runs: [[0, 9, 1]],
      })
      expect([error.problems.map(({ path }) => path), breaker.state]).to.eql([
        ['version', 'runs.0.1'],
        'closed',
      ])
    })

    it('leaves the breaker valid after arbitrary corruption', () => {
      const validSnapshot = JSON.parse(readFileSync('spec/fixtures/snapshot-1.json', 'utf8'))
      const runs = fc.array(fc.tuple(fc.double(), fc.nat(4), fc.maxSafeNat()))
      const corruptFields = fc.dictionary(
        fc.constantFrom(...Object.keys(validSnapshot)),
        fc.oneof(fc.jsonValue(), fc.double(), runs, fc.constantFrom('closed', 'half-open')),
        { maxKeys: 2 },
      )
      const property = fc.property(
        corruptFields,
        fc.constantFrom('count', 'time'),
        (fields, slidingWindowType) => {
          const breaker = R.makeCircuitBreaker({ slidingWindowType })
          restoreCircuitBreaker(breaker, { ...validSnapshot, ...fields })
          expect(breaker.metrics().failureRate).to.be.within(-1, 100)
          expect(restoreCircuitBreaker(breaker, takeSnapshot(breaker))._tag).to.equal('Right')
        },
      )
      fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 500) })
    })
  })
})
