// Run with --expose-gc.
import { setTimeout as sleep } from 'node:timers/promises'
import * as R from '../dist/esm/index.js'
import { cases } from './calls/peers.js'
import { MACHINE_DESCRIPTION, median, printTable } from './report.js'

const resolveOne = async () => 1
const createArray = (count, f) => Array.from({ length: count }, (_, index) => f(index))

const measureUsedBytes = async () => {
  for (let round = 0; round < 3; round++) await sleep(5, globalThis.gc())
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

const retained = []

/** Returns the bytes retained by the result of `build`. A warm-up run excludes compiled code from the measurement. */
const measureRetainedBytes = async (build) => {
  retained.push(await build())
  const before = await measureUsedBytes()
  retained.push(await build())
  return (await measureUsedBytes()) - before
}

const breakerBytes = await measureRetainedBytes(async () => {
  const breakers = createArray(10_000, () => R.makeCircuitBreaker())
  for (const breaker of breakers) await R.withCircuitBreaker(breaker)(resolveOne)()
  return breakers
})

const stack = cases['retry + breaker + time limiter + bulkhead']
const measureInFlightBytes = async (variant) => {
  const resolvers = []
  const work = () => new Promise((resolve) => resolvers.push(resolve))
  const calls = [await variant(work), await variant(work)]
  const bytes = await measureRetainedBytes(() => ((call) => createArray(2000, () => call()))(calls.pop()))
  for (const resolve of resolvers) resolve()
  return bytes / 2000
}
const unprotectedBytes = await measureInFlightBytes((work) => work)

const task = stack.library(resolveOne)
const bytesAfterCalls = await measureRetainedBytes(async () => {
  for (let call = 0; call < 1e6; call++) await task()
})
let timeoutMs = 1e6
const bytesAfterTimeouts = await measureRetainedBytes(async () => {
  for (let call = 0; call < 1e5; call++) await R.withTimeLimiter(timeoutMs++)(resolveOne)()
})

const measureWaiterNs = async (count) => {
  const controller = new AbortController()
  const queued = R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0, maxQueueSize: count }))(resolveOne)
  await measureUsedBytes()
  const startedAt = performance.now()
  const calls = createArray(count, () => queued(controller))
  controller.abort()
  await Promise.all(calls)
  return ((performance.now() - startedAt) * 1e6) / count
}
const measureMedianWaiterTime = async (count) => {
  const samples = []
  for (let round = 0; round < 5; round++) samples.push(await measureWaiterNs(count))
  return `${median(samples).toFixed(0)} ns`
}

const formatBytes = (value) => `${value.toFixed(0)} B`
console.log(`\n${MACHINE_DESCRIPTION}\n`)
printTable(
  ['Measurement', 'Result'],
  [
    ['A default breaker', formatBytes(breakerBytes / 10_000)],
    [
      'A call in flight through the four-decorator stack',
      formatBytes((await measureInFlightBytes(stack.library)) - unprotectedBytes),
    ],
    [
      'The same through cockatiel',
      formatBytes((await measureInFlightBytes(stack.cockatiel)) - unprotectedBytes),
    ],
    ['Total retained after 1,000,000 calls', formatBytes(bytesAfterCalls)],
    ['Total retained after 100,000 different timeouts', formatBytes(bytesAfterTimeouts)],
    ['To queue and abort one of 20,000 waiters on a signal', await measureMedianWaiterTime(20_000)],
    ['To queue and abort one of 200,000 waiters on a signal', await measureMedianWaiterTime(200_000)],
  ],
)
