// Tunes the adaptive limiter's constants by coordinate descent, on different seeds than run.js uses for evaluation.
import { TUNING } from '../../dist/esm/decorators/adaptive-limiter/tuning.js'
import { mean } from '../report.js'
import { createPolicyClient, createUnprotectedClient } from './clients.js'
import { installVirtualClock } from './clock.js'
import { computeRelativeGoodput, simulate } from './simulate.js'
import { generateScenarios } from './scenarios.js'

const scenarios = generateScenarios(Number(process.env.SEED ?? 100_000), Number(process.env.COUNT ?? 8))
const STEP_FACTORS = [1.3, 1.15]
/** Smaller gains are noise. */
const MIN_IMPROVEMENT = 0.001

installVirtualClock()
const unprotectedRuns = []
for (const scenario of scenarios) unprotectedRuns.push(await simulate(scenario, createUnprotectedClient))

/** Returns the mean goodput of the worst phase, minus twice any shortfall below 97% of unprotected goodput. */
const computeScore = async () => {
  const scores = []
  for (const [index, scenario] of scenarios.entries()) {
    const run = await simulate(scenario, createPolicyClient)
    scores.push(run.minGoodput - 2 * Math.max(0, 0.97 - computeRelativeGoodput(run, unprotectedRuns[index])))
  }
  return mean(scores)
}

let bestScore = await computeScore()
console.log('initial score', bestScore.toFixed(4))
for (const step of STEP_FACTORS) {
  for (const name of Object.keys(TUNING)) {
    let bestValue = TUNING[name]
    for (const value of [bestValue * step, bestValue / step]) {
      TUNING[name] = Number(value.toPrecision(2))
      const score = await computeScore()
      console.log(name, TUNING[name], score.toFixed(4))
      if (score > bestScore + MIN_IMPROVEMENT) [bestScore, bestValue] = [score, TUNING[name]]
    }
    TUNING[name] = bestValue
  }
}
console.log(TUNING)
