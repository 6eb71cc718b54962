// Queueing models of a dependency. Each takes `getPhase()`, which returns the current settings, and returns
// `accept(job)`. Without a job, `accept` only applies changed settings. A job has `serviceMs`, `respond()`, `fail()`
// and `isAbandoned`, which is set when its caller cancels.
import Heap from 'tinyqueue'
import { schedule, now } from './clock.js'

const sampleNormal = (random) => Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random())
const createLogNormalSampler = (sigma) => (random) => Math.exp(sigma * sampleNormal(random) - sigma ** 2 / 2)

/** Samplers of service time, normalized to a mean of 1. */
export const LATENCY_DISTRIBUTIONS = {
  constant: (random) => 0.98 + 0.04 * random(),
  uniform: (random) => 0.5 + random(),
  narrowLogNormal: createLogNormalSampler(0.25),
  wideLogNormal: createLogNormalSampler(0.5),
  exponential: (random) => -Math.log(1 - random()),
  heavyTailed: createLogNormalSampler(1),
  bimodal: (random) => (0.5 + random()) * (random() < 0.8 ? 0.1 : 4.6),
}

/** Workers behind a queue. The options are `isLifo`, `skipsAbandoned` and `maxQueueSize`, above which jobs fail fast. */
export const createWorkerPoolServer = (getPhase) => {
  const queue = []
  let headIndex = 0
  let busyWorkers = 0
  const dispatchJobs = () => {
    while (busyWorkers < getPhase().workers && headIndex < queue.length) {
      const job = getPhase().isLifo ? queue.pop() : queue[headIndex++]
      if (job.isAbandoned && getPhase().skipsAbandoned) continue
      busyWorkers++
      schedule(job.serviceMs, () => {
        busyWorkers--
        job.respond()
        dispatchJobs()
      })
    }
  }
  return (job) => {
    if (job && queue.length - headIndex >= getPhase().maxQueueSize)
      schedule(getPhase().serviceMs / 50, job.fail)
    else if (job) queue.push(job)
    dispatchJobs()
  }
}

/** Processor sharing, as in a database. Each job above `workers` reduces total throughput according to `contention`. */
export const createProcessorSharingServer = (getPhase) => {
  const jobs = new Heap([], (a, b) => a.doneAt - b.doneAt)
  let progress = 0
  let speed = 0
  let updatedAt = 0
  let timer
  const accept = (job) => {
    progress += speed * (now() - updatedAt)
    updatedAt = now()
    while (jobs.peek()?.doneAt <= progress + 1e-6) jobs.pop().respond()
    if (job) jobs.push(Object.assign(job, { doneAt: progress + job.serviceMs }))
    const { workers, contention } = getPhase()
    const loadFactor = Math.max(1, jobs.length / workers)
    speed = 1 / loadFactor / (1 + contention * (loadFactor - 1))
    clearTimeout(timer)
    if (jobs.length > 0) timer = schedule((jobs.peek().doneAt - progress) / speed, () => accept())
  }
  return accept
}

/** Like processor sharing, but the concurrency at the arrival of a job fixes its whole latency. */
export const createLoadDependentServer = (getPhase) => {
  let running = 0
  return (job) => {
    if (!job) return
    const { workers, contention } = getPhase()
    const loadFactor = Math.max(1, ++running / workers)
    schedule(
      job.serviceMs * loadFactor * (1 + contention * (loadFactor - 1)),
      () => (running--, job.respond()),
    )
  }
}

/**
 * No queue. Jobs fail at `failureRatio` and hang at `hangRatio`. The server pauses for `pauseMs` in every
 * `pauseEveryMs`.
 */
export const createInfiniteServer = (getPhase, random) => (job) => {
  const { failureRatio = 0, hangRatio = 0, pauseMs = 0, pauseEveryMs = Infinity, startedAt } = getPhase()
  if (!job || random() < hangRatio) return
  const untilResumedMs = pauseEveryMs - ((now() + job.serviceMs - startedAt) % pauseEveryMs)
  schedule(
    job.serviceMs + (untilResumedMs < pauseMs ? untilResumedMs : 0),
    random() < failureRatio ? job.fail : job.respond,
  )
}
