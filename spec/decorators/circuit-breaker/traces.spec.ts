import { readFileSync } from 'node:fs'
import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { left, useClock } from '../../support/tools.ts'

// Recorded from resilience4j 2.4.0 on a fake clock. A step is [waitBeforeMs, durationMs, outcome, permitted, stateAfter].
const traces = JSON.parse(readFileSync('spec/fixtures/breaker-traces.json', 'utf8'))

describe('circuit breaker against resilience4j', () => {
  const clock = useClock()

  for (const [index, { config, steps }] of traces.entries()) {
    it(`replays scenario ${index + 1}`, async () => {
      const breaker = R.makeCircuitBreaker({ ...config, ignoreError: (error) => error === 'ignored' })
      const replayed = []
      for (const [waitBeforeMs, durationMs, outcome] of steps) {
        clock.tickSync(waitBeforeMs)
        let permitted = false
        await R.withCircuitBreaker(breaker)(async () => {
          permitted = true
          clock.tickSync(durationMs)
          return outcome === 'ok' ? outcome : left(outcome)
        })()
        replayed.push([
          waitBeforeMs,
          durationMs,
          outcome,
          permitted,
          breaker.state.toUpperCase().replace('-', '_'),
        ])
      }
      expect(replayed).to.eql(steps)
    })
  }
})
