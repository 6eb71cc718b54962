// Measures one variant of one case under one load, in this process, and prints ns per call.
import { measure } from 'mitata'

const BATCH_SIZE = 1000
const [suite, name, variant, load] = process.argv.slice(2)
const { cases } = await import(`./${suite}.js`)

const resolved = Promise.resolve(1)
const loads = {
  sequential: {
    work: () => resolved,
    async runBatch(call) {
      for (let index = 0; index < BATCH_SIZE; index++) await call()
    },
  },
  concurrent: {
    work: () => new Promise((resolve) => setImmediate(resolve, 1)),
    runBatch(call) {
      const calls = []
      for (let index = 0; index < BATCH_SIZE; index++) calls.push(call())
      return Promise.all(calls)
    },
  },
}

const { work, runBatch } = loads[load]
const call = await cases[name][variant](work)
const measureBatches = (ms) =>
  measure(() => runBatch(call), { min_cpu_time: ms * 1e6, batch_threshold: 0, gc: false })
await measureBatches(200)
// The mean, because a median would exclude garbage collection.
console.log((await measureBatches(400)).avg / BATCH_SIZE)
process.exit()
