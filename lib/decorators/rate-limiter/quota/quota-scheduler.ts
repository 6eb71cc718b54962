import { CallQueue } from '../../../core/concurrency/call-queue.ts'
import { getQueueLimits, WaitQueue } from '../../../core/concurrency/wait-queue.ts'
import { createUsageFailure } from '../../../core/errors.ts'
import { getDeadline } from '../../../core/execution/scope-timing.ts'
import type { ResultCallback, Scope, Step } from '../../../core/execution/scope.ts'
import { left } from '../../../core/result.ts'
import { now } from '../../../core/time/clock.ts'
import { validateCost } from './cost.ts'
import { QuotaSet, type QuotaOwner } from './quota-set.ts'
import { ScheduledCall } from './scheduled-call.ts'

/**
 * One fair queue in front of all the quotas of a rate limiter: a window for each dimension, and those that it has
 * learned. The head of the queue starts when it fits all of them, and no call behind it starts earlier.
 */
export class QuotaScheduler extends WaitQueue<ScheduledCall> {
  declare queue: CallQueue
  readonly quotas: QuotaSet

  constructor(limiter: QuotaOwner) {
    super(new CallQueue(limiter))
    this.quotas = new QuotaSet(limiter, () => this.drain())
    this.quotas.applyOptions()
  }

  getMetrics(): ReturnType<QuotaSet['getMetrics']> {
    return this.quotas.getMetrics(this.queue.size)
  }

  run(inner: Step, scope: Scope, done: ResultCallback, permits: number): void {
    try {
      if (scope.settings.cost) validateCost('RateLimiter', scope.settings.cost)
    } catch (error) {
      return done(left(createUsageFailure(error as Error)))
    }
    const call = new ScheduledCall(this.quotas, inner, scope, done, permits)
    if (call.findExcess()) return call.reject(Infinity)
    this.quotas.recordArrival(call, scope.now())
    // The timer of the queue may be due, and must not cost this call its permits.
    if (call.maxWaitMs === 0) this.drain()
    if (this.#isNext(call) && this.#tryReserve(call, scope.now())) this.#startCall(call, false)
    else this.#enqueueOrReject(call)
  }

  /** A call that can no longer start, as after a long pause, leaves the queue with no reservation and is rejected. */
  tryAcquire(call: ScheduledCall): boolean {
    const time = now()
    return (
      !!call.findExcess() ||
      this.#tryReserve(call, time) ||
      time + call.getMinWaitMs(time) > call.waitDeadline
    )
  }

  releasePermits(call: ScheduledCall): void {
    call.cancelReservation()
  }

  getNextAvailableTime(call: ScheduledCall, time: number = now()): number {
    const waitMs = call.getWaitMs(time)
    if (waitMs > 0 || call.maxWaitMs === 0) return time + waitMs
    return this.quotas.learner?.isLoading || call.windows.some((window) => window.isBusy(call))
      ? Infinity
      : time
  }

  protected override onLeave(call: ScheduledCall): void {
    for (const window of call.windows) window.queuedPermits -= window.getPermits(call)
  }

  #tryReserve(call: ScheduledCall, time: number): boolean {
    if (this.getNextAvailableTime(call, time) <= time) call.reserve(time)
    return call.isReserved
  }

  /** A call that cannot wait passes the queue if that has no call of its own tenant, or of a higher priority. */
  #isNext(call: ScheduledCall): boolean {
    const { queue } = this
    return (
      queue.size === 0 ||
      (call.maxWaitMs === 0 &&
        queue.getBacklogRatio(call.scope, call) === 0 &&
        !queue.hasHigherPriority(call.scope, call))
    )
  }

  #enqueueOrReject(call: ScheduledCall): void {
    const { scope } = call
    const { options, emit } = this.quotas.limiter
    const time = now()
    // Only the calls of its own tenant and priority are certain to be ahead of a new call.
    const queuedRatio = this.queue.getBacklogRatio(scope, call)
    const deadline = Math.min(call.waitDeadline, scope.settings.waitForReady ? Infinity : getDeadline(scope))
    call.serviceCost = call.getServiceMs()
    if (
      time + call.getMinWaitMs(time, queuedRatio) > deadline ||
      !this.canEnqueue(scope, call, getQueueLimits(scope, options).maxQueueSize)
    )
      return this.#rejectCall(call)
    scope.settings.batchItem?.onDelay(call.getWaitMs(time, queuedRatio))
    for (const window of call.windows) window.queuedPermits += window.getPermits(call)
    this.enqueueCall(scope, call, () =>
      call.isReserved ? this.#startCall(call, true) : this.#rejectCall(call),
    )
    emit?.({ _tag: 'Queued', permits: call.permits })
    if (this.queue.first?.request === call) this.drain()
  }

  /** The queue has charged the estimate to the tenant only if the call `wasQueued`, and so refunds no other. */
  #startCall(call: ScheduledCall, wasQueued: boolean): void {
    call.start((serviceMs) => {
      if (wasQueued || serviceMs > 0) this.queue.chargeTenant(call.scope, call, serviceMs)
      this.drain()
    })
  }

  #rejectCall(call: ScheduledCall): void {
    call.reject(call.getWaitMs(now(), this.queue.getBacklogRatio(call.scope, call)))
  }
}
