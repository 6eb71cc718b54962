import { performance } from 'node:perf_hooks'
import { PRIORITIES } from '../../core/concurrency/priority.ts'
import { now } from '../../core/time/clock.ts'
import { runAfterMicrotasks } from '../../core/time/timer.ts'
import { RequestQueue } from './request-queue.ts'
import type { GuardSettings } from './options.ts'
import { AdmissionPacer } from './admission-pacer.ts'
import { TimeSlicer } from './time-slicer.ts'
import type { QueuedRequest } from './queued-request.ts'

export type AdmissionResult = 'admitted' | 'refused' | 'expired' | 'abandoned'

/** A client that closes its side sooner than this after its request has not timed out. */
const MIN_CLIENT_TIMEOUT_MS = 100

interface SchedulerOwner {
  readonly options: GuardSettings
  applyAdmissionResult(request: QueuedRequest, result: AdmissionResult): void
}

/**
 * A priority scheduler with adaptive LIFO. It admits one batch of requests per event-loop iteration, limited by
 * `TimeSlicer` and `AdmissionPacer`, from the highest-priority queue that is not empty.
 *
 * A queue is FIFO until it detects overload. While shedding it is LIFO, and requests of that priority or lower are
 * rejected once they have been queued for longer than `maxWaitMs`.
 */
export class Scheduler {
  readonly #slicer = new TimeSlicer()
  readonly #pacer = new AdmissionPacer()
  readonly #queues = PRIORITIES.map(() => new RequestQueue())
  readonly #owner: SchedulerOwner
  #isActive = false
  #wakeTimer: NodeJS.Timeout | undefined
  /** The current batch, or else the last one. `idleTime` is the total idle time of the event loop before it. */
  readonly #batch = {
    startedAt: now(),
    endedAt: now(),
    sliceMs: 0,
    hasLeftBacklog: false,
    idleTime: performance.nodeTiming.idleTime,
  }
  #admittedCount = 0
  /** The number of queued requests of all priorities. */
  size = 0

  constructor(owner: SchedulerOwner) {
    this.#owner = owner
  }

  isShedding(time: number): boolean {
    return this.#queues.some((queue) => queue.isShedding(time))
  }

  /** Queues `request`. Above `maxQueueSize`, rejects a request of the lowest queued priority. */
  enqueueRequest(request: QueuedRequest): void {
    this.#getQueue(request).addRequest(request, this.#owner.options)
    request.pipeline.push(request)
    if (++this.size > this.#owner.options.maxQueueSize) {
      const lowestQueue = this.#queues.findLast(({ size }) => size > 0)!
      this.#dequeueRequest(lowestQueue.selectRejection(request.arrivedAt), 'refused', request.arrivedAt)
    }
    this.#resumeScheduling()
  }

  recordConnection(): void {
    this.#slicer.recordConnection()
  }

  /**
   * Records that the response of an admitted request has closed. A batch follows in the same iteration: one iteration
   * later, the handlers that it admits would resume together with the next ones.
   */
  recordCompletion(): void {
    this.#pacer.recordCompletion()
    this.#resumeScheduling()
  }

  #getQueue({ priority }: QueuedRequest): RequestQueue {
    return this.#queues[PRIORITIES.indexOf(priority)]!
  }

  readonly #resumeScheduling = (): void => {
    if (this.#isActive) return
    clearTimeout(this.#wakeTimer)
    this.#isActive = true
    setImmediate(this.#startBatch)
  }

  readonly #startBatch = (): void => {
    const batch = this.#batch
    const time = now()
    const { idleTime } = performance.nodeTiming
    const idleMs = idleTime - batch.idleTime
    const workMs = Math.max(0, time - batch.endedAt - idleMs)
    this.#pacer.refillTokens(time, workMs, idleMs, batch.hasLeftBacklog, this.isShedding(time))
    batch.sliceMs = this.#slicer.startSlice(batch.endedAt - batch.startedAt, workMs)
    batch.startedAt = time
    batch.idleTime = idleTime
    this.#continueBatch(time)
  }

  readonly #continueBatch = (time = now()): void => {
    const { startedAt, sliceMs } = this.#batch
    const queue = this.#queues.find(({ size }) => size > 0)
    if (!queue || time - startedAt >= sliceMs || this.#pacer.waitMs > 0) return this.#finishBatch()
    // The slice includes the handler's microtasks. This call comes first, because the handler may throw.
    runAfterMicrotasks(this.#continueBatch)
    this.#dequeueRequest(queue.selectAdmission(time), 'admitted', time)
  }

  #finishBatch(): void {
    // Shed after admitting. Otherwise an iteration longer than `maxWaitMs` would leave no request to admit.
    this.#shedRequests(this.#batch.startedAt)
    this.#batch.endedAt = now()
    this.#batch.hasLeftBacklog = this.size > 0
    this.#isActive = false
    if (this.size === 0) return
    const { waitMs } = this.#pacer
    if (waitMs > 0) this.#wakeTimer = setTimeout(this.#resumeScheduling, waitMs)
    else this.#resumeScheduling()
  }

  #shedRequests(time: number): void {
    const { burstMs, maxWaitMs } = this.#owner.options
    let backlog = 0
    let isShedding = false
    for (const queue of this.#queues) {
      queue.detectOverload(time, (backlog += queue.size), this.#admittedCount, burstMs)
      // When one queue sheds, all queues of lower priority shed too.
      isShedding ||= queue.isShedding(time)
      if (!isShedding) continue
      for (const request of queue.selectOverdueRequests(time, maxWaitMs)) {
        queue.extendShedding(time)
        this.#dequeueRequest(request, 'refused', time)
      }
    }
  }

  /** Settles a request with `intendedResult`, unless its client has disconnected or its deadline has passed. */
  #dequeueRequest(candidate: QueuedRequest, intendedResult: AdmissionResult, time: number): void {
    const { pipeline } = candidate
    // Pipelined requests start in arrival order, so admit the oldest request of the candidate's connection.
    const request = intendedResult === 'admitted' ? pipeline[0]! : candidate
    pipeline.splice(pipeline.indexOf(request), 1)
    const queue = this.#getQueue(request)
    const { halfClosedAt } = request
    const result =
      request.isDisconnected || (halfClosedAt !== undefined && queue.isShedding(time))
        ? 'abandoned'
        : time >= request.deadline
          ? 'expired'
          : intendedResult
    queue.deleteRequest(request, result === 'admitted')
    this.size--
    if (result === 'admitted') {
      this.#admittedCount++
      this.#pacer.recordAdmission()
    }
    const hasClientTimedOut = (halfClosedAt ?? 0) - request.arrivedAt > MIN_CLIENT_TIMEOUT_MS
    if (result === 'abandoned' || result === 'expired' || hasClientTimedOut) queue.droppedCount++
    this.#owner.applyAdmissionResult(request, result)
  }
}
