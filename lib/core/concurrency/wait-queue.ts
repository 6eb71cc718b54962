import { LinkedList, type ListNode } from '../collections/linked-list.ts'
import { bindAsyncContext } from '../execution/async-context.ts'
import { beginQueueWait, endQueueWait } from '../execution/scope-timing.ts'
import type { Scope } from '../execution/scope.ts'
import { now } from '../time/clock.ts'
import { setDeadlineTimer } from '../time/deadline-timer.ts'
import { StarvationDetector } from '../time/starvation-detector.ts'
import { setTimer, type Timer } from '../time/timer.ts'
import type { Priority } from './priority.ts'
import { WAIT_FOR_READY_LIMITS, type QueueLimits } from './queue-limits.ts'
import type { Tenant } from './tenant.ts'

export { WAIT_FOR_READY_LIMITS, type QueueLimits }

/** Returns the limits that apply to the call in `scope`, in a queue whose options are `limits`. */
export const getQueueLimits = (scope: Scope, limits: QueueLimits): QueueLimits =>
  scope.settings.waitForReady
    ? { maxWaitMs: Infinity, maxQueueSize: Math.max(limits.maxQueueSize, WAIT_FOR_READY_LIMITS.maxQueueSize) }
    : limits

/** A request for permits. A subclass of `WaitQueue` may extend it. */
export interface AcquireOptions {
  readonly maxWaitMs: number
  /** Overrides the priority of the call, in a queue that has priorities. */
  readonly priority?: Priority | undefined
  /** The service that a fair queue charges to the tenant. By default, the `requests` of the call's cost. */
  readonly serviceCost?: number
}

export interface QueueEntry extends ListNode<QueueEntry> {
  readonly scope: Scope
  readonly request: AcquireOptions
  /** A fair queue sets these two. */
  tenant: Tenant
  weightedCost: number
  /** Set when the entry is removed from the queue. */
  isAdmitted: boolean | undefined
  /** When this entry, as the head of the queue, is to call `drain`. */
  wakeAt: number
  /** Makes the waiting call act on a change of `isAdmitted` or `wakeAt`, in its own async context. */
  notify: () => void
  /** Rejects the entry. */
  interrupt(): void
}

export interface Queue extends Pick<LinkedList<QueueEntry>, 'first' | 'last' | 'size' | 'push'> {
  delete(entry: QueueEntry, isAdmitted?: boolean): boolean
  /** Returns whether a call may enter although the queue is full, for which it may evict another. */
  tryEvict?(scope: Scope, request: AcquireOptions): boolean
}

/**
 * A queue of calls that wait for permits. A subclass defines when permits are available. Each timer is set by a
 * waiting call, because on Cloudflare Workers a timer ends with the request that set it.
 */
export abstract class WaitQueue<Request extends AcquireOptions = AcquireOptions> {
  declare queue: Queue
  readonly #starvationDetector = new StarvationDetector()

  constructor(queue: Queue = new LinkedList()) {
    this.queue = queue
  }

  abstract tryAcquire(request: Request): boolean
  abstract releasePermits(request: Request): void
  /** Returns when `request` can be admitted by time alone, or `Infinity`. Any other cause must call `drain`. */
  abstract getNextAvailableTime(request: Request): number
  /** Called as soon as `request` has left the queue. */
  protected onLeave?(request: Request): void

  /** Whether the call in `scope` may wait. It may evict another call from a full queue. */
  canEnqueue(scope: Scope, request: Request, maxQueueSize: number): boolean {
    return (
      request.maxWaitMs > 0 && (this.queue.size < maxQueueSize || !!this.queue.tryEvict?.(scope, request))
    )
  }

  /** Calls `onDequeue` with `true` once the call has its permits, or with `false` after a timeout or interruption. */
  enqueueCall(scope: Scope, request: Request, onDequeue: (isAdmitted: boolean) => void): void {
    beginQueueWait(scope)
    let wakeTimer: Timer | undefined
    const processEntry = (): void => {
      wakeTimer?.cancel()
      if (entry.isAdmitted === undefined) {
        entry.notify = bindAsyncContext(processEntry)
        wakeTimer = setTimer(Math.max(0, entry.wakeAt - now()), () => this.#onWakeTimer(entry))
        return
      }
      waitTimer?.cancel()
      scope.resume()
      endQueueWait(scope, scope.now())
      if (entry.isAdmitted && scope.interruption) this.releasePermits(request)
      onDequeue(entry.isAdmitted && !scope.interruption)
    }
    const entry: QueueEntry = {
      scope,
      request,
      tenant: undefined,
      weightedCost: 0,
      isAdmitted: undefined,
      wakeAt: Infinity,
      notify: bindAsyncContext(processEntry),
      interrupt: () => this.rejectEntry(entry),
      previous: undefined,
      next: undefined,
    }
    const waitTimer = setDeadlineTimer(request.maxWaitMs, scope.now(), () => {
      // A permit that becomes available at exactly `maxWaitMs` admits the call.
      this.drain()
      this.rejectEntry(entry)
    })
    this.queue.push(entry)
    scope.waitOn(entry)
    if (this.queue.size === 1) this.drain()
  }

  /** Admits calls from the head of the queue while permits are available. */
  drain(): void {
    for (let head; (head = this.queue.first); this.#dequeue(head, true)) {
      if (this.#starvationDetector.shouldYield()) return scheduleWake(head, 0)
      const request = head.request as Request
      if (!this.tryAcquire(request)) return scheduleWake(head, this.getNextAvailableTime(request))
    }
  }

  rejectEntry(entry: QueueEntry): void {
    this.#dequeue(entry, false)
    this.drain()
  }

  #dequeue(entry: QueueEntry, isAdmitted: boolean): void {
    if (!this.queue.delete(entry, isAdmitted)) return
    entry.isAdmitted = isAdmitted
    entry.notify()
    this.onLeave?.(entry.request as Request)
    if (!this.queue.first) this.#starvationDetector.cancel()
  }

  #onWakeTimer(entry: QueueEntry): void {
    entry.wakeAt = Infinity
    this.#starvationDetector.cancel()
    this.drain()
  }
}

const scheduleWake = (entry: QueueEntry, time: number): void => {
  if (time >= entry.wakeAt) return
  entry.wakeAt = time
  entry.notify()
}
