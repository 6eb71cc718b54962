import { performance as nodePerformance } from 'node:perf_hooks'
import { resolveOptions } from '../../../lib/core/instance/options.ts'
import { now } from '../../../lib/core/time/clock.ts'
import { serverGuardSchema } from '../../../lib/integrations/server/options.ts'
import { Scheduler } from '../../../lib/integrations/server/scheduler.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'

/** The CPU time of an empty event-loop iteration, of reading or rejecting a request, and of accepting a connection. */
const ITERATION_MS = 0.005
const REQUEST_MS = 0.015
const ACCEPT_MS = 0.05

const waitForMicrotasks = () => new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)))

/** Replaces properties of `target` until the result is disposed. Unlike sinon's fakes, these record no calls. */
const replaceProperties = (target, fakes) => {
  const originals = Object.getOwnPropertyDescriptors(target)
  const stack = new DisposableStack()
  for (const [name, value] of Object.entries(fakes)) {
    Object.defineProperty(target, name, { value, configurable: true, writable: true })
    stack.defer(() =>
      originals[name] ? Object.defineProperty(target, name, originals[name]) : delete target[name],
    )
  }
  return stack
}

/**
 * Runs a `Scheduler` in a simulated event loop, and returns the outcome of each request.
 *
 * `arrivals` are `{ at, priority, tenant }` in time order, and `onResponse` may append more. A handler uses `costMs` of CPU,
 * of which `beforeIoRatio` precedes `ioCount` waits of `ioMs`; an arrival may have its own `costMs` and `ioMs`.
 * Successive iterations cycle through `backgroundWorkMs` for their unrelated CPU time. With `opensConnections`, each
 * request has its own connection. A client closes its side after `clientTimeoutMs`.
 */
export const simulateServer = async ({
  arrivals,
  costMs,
  ioMs = 0,
  ioCount = 1,
  beforeIoRatio = 0,
  backgroundWorkMs = [0],
  opensConnections = false,
  clientTimeoutMs = 1000,
  options = {},
  onResponse,
}) => {
  let [time, iterationCount, arrivalIndex, immediate, timer, acceptedArrival] = [0, 0, 0]
  const nodeTiming = { idleTime: 0 }
  const outcomes = []
  const pendingIo = []
  using _clock = replaceProperties(nodePerformance, { now: () => time, nodeTiming })
  using _timers = replaceProperties(globalThis, {
    setImmediate: (callback) => (immediate = callback),
    setTimeout: (callback, delayMs) => (timer = { callback, at: time + Math.max(1, Math.floor(delayMs)) }),
    clearTimeout: () => (timer = undefined),
  })
  const recordOutcome = ({ at, priority, tenant, costMs: workMs }, result) => {
    outcomes.push({ at, priority, tenant, workMs, result, latencyMs: time - at })
    onResponse?.(time, arrivals)
  }
  const startIo = (request) => {
    const at = time + request.ioMs
    pendingIo.splice(pendingIo.findLastIndex((other) => other.at <= at) + 1, 0, { request, at })
  }
  const continueHandler = (request) => {
    time += ((1 - beforeIoRatio) * request.costMs) / ioCount
    if (++request.completedIoCount < ioCount) return startIo(request)
    recordOutcome(request, 'admitted')
    scheduler.recordCompletion()
  }
  let dequeuedCount = 0
  const scheduler = new Scheduler({
    options: resolveOptions(serverGuardSchema, options),
    applyAdmissionResult(request, result) {
      dequeuedCount++
      time += result === 'admitted' ? beforeIoRatio * request.costMs : REQUEST_MS
      if (result !== 'admitted') return recordOutcome(request, result)
      if (request.ioMs === 0) continueHandler(request)
      else startIo(request)
    },
  })
  const readRequest = (arrival) => {
    time += REQUEST_MS
    const closesAt = now() - time + arrival.at + clientTimeoutMs
    scheduler.enqueueRequest({
      priority: 'normal',
      costMs,
      ioMs,
      ...arrival,
      completedIoCount: 0,
      arrivedAt: now(),
      pipeline: [],
      deadline: Infinity,
      get halfClosedAt() {
        return now() > closesAt ? closesAt : undefined
      },
    })
  }
  while (arrivalIndex < arrivals.length || pendingIo.length > 0 || acceptedArrival || immediate || timer) {
    const nextEventAt = Math.min(
      ...[arrivals[arrivalIndex], pendingIo[0], timer].map((event) => event?.at ?? Infinity),
    )
    const idleMs =
      immediate || acceptedArrival || backgroundWorkMs[0] > 0 ? 0 : Math.max(0, nextEventAt - time)
    nodeTiming.idleTime += idleMs
    time += idleMs + backgroundWorkMs[iterationCount++ % backgroundWorkMs.length] + ITERATION_MS

    const polledAt = time
    if (acceptedArrival) readRequest(acceptedArrival)
    acceptedArrival = undefined
    while (!acceptedArrival && arrivals[arrivalIndex]?.at <= polledAt)
      if (opensConnections) {
        time += ACCEPT_MS
        acceptedArrival = arrivals[arrivalIndex++]
        scheduler.recordConnection()
      } else readRequest(arrivals[arrivalIndex++])
    while (pendingIo[0]?.at <= polledAt) continueHandler(pendingIo.shift().request)

    const dueImmediate = immediate
    immediate = undefined
    dequeuedCount = 0
    dueImmediate?.()
    while (dequeuedCount > 0) {
      dequeuedCount = 0
      await waitForMicrotasks()
    }
    if (timer?.at <= time) timer.callback()
  }
  return outcomes
}

/** `describeRequest` receives a seeded random number, and returns further fields of an arrival. */
export const createPoissonArrivals = (perSecond, fromMs, toMs, describeRequest = (_draw) => ({})) => {
  const [random, arrivals] = [createSeededRandom(fromMs + perSecond), []]
  for (let at = fromMs; at < toMs; at -= (1000 * Math.log(1 - random())) / perSecond)
    arrivals.push({ at, ...describeRequest(random()) })
  return arrivals
}
