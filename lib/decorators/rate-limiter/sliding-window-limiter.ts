import { now } from '../../core/time/clock.ts'
import { getQueueLimits, WaitQueue } from '../../core/concurrency/wait-queue.ts'
import { PermitLog, type LogEntry } from './permit-log.ts'
import type { PermitRequest, PermitSourceOwner } from './permit-source.ts'

/**
 * A sliding-window log rate limiter with a FIFO queue. A request is admitted if
 *
 *     permits <= limitForPeriod - (permits started in the last periodMs) - reservedPermits
 *
 * A permit is reserved on admission and timestamped after its call has started, so that event-loop delay between the
 * two cannot put the calls of two periods into one.
 */
export class SlidingWindowLimiter extends WaitQueue<PermitRequest> {
  declare protected readonly owner: PermitSourceOwner
  protected readonly log: PermitLog = new PermitLog()
  #reservedPermits = 0
  #queuedPermits = 0
  pausedUntil = 0

  constructor(owner: PermitSourceOwner) {
    super()
    this.owner = owner
  }

  get queued(): number {
    return this.queue.size
  }

  acquire(request: PermitRequest): void {
    const { scope, permits, maxWaitMs } = request
    // The timer of the queue may be due, and must not cost this request its permits.
    if (maxWaitMs === 0) this.drain()
    if (!this.queue.first && this.tryAcquire(request)) return this.#admit(request)
    const waitMs = this.#getWaitOrInfinity(permits)
    const { maxQueueSize } = getQueueLimits(scope, this.owner.options)
    if (waitMs === Infinity || waitMs > maxWaitMs || !this.canEnqueue(scope, request, maxQueueSize))
      return request.reject(waitMs)
    scope.settings.batchItem?.onDelay(waitMs)
    this.#queuedPermits += permits
    this.enqueueCall(scope, request, (isAdmitted) =>
      isAdmitted ? this.#admit(request) : request.reject(this.#getWaitOrInfinity(permits)),
    )
    this.owner.emit?.({ _tag: 'Queued', permits })
  }

  getWaitMs(permits: number): number {
    const time = now()
    return this.getStartTime(this.#queuedPermits + permits, time) - time
  }

  pause(durationMs: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, now() + durationMs)
    this.owner.emit?.({ _tag: 'Paused', durationMs })
  }

  tryAcquire({ permits }: PermitRequest): boolean {
    // Expired entries can only overstate the usage, so the clock is read only near the limit or after a pause.
    const isOverLimit =
      (this.pausedUntil > 0 || permits > this.#getFreePermits()) && permits > this.getAvailable()
    // A request above `limitForPeriod` must not block the queue. It is dequeued, and `#admit` rejects it.
    if (isOverLimit && permits <= this.owner.options.limitForPeriod) return false
    this.#reservedPermits += permits
    return true
  }

  releasePermits({ permits }: PermitRequest): void {
    this.#reservedPermits -= permits
    this.drain()
  }

  getAvailable(): number {
    const time = now()
    this.log.expire(time - this.owner.options.periodMs)
    if (time < this.pausedUntil) return 0
    this.pausedUntil = 0
    return Math.max(0, this.#getFreePermits())
  }

  getNextAvailableTime({ permits }: PermitRequest): number {
    return this.getStartTime(permits, now())
  }

  /** Returns the earliest time from `time` on by which `permits` more permits can have started. */
  protected getStartTime(permits: number, time: number): number {
    const { limitForPeriod, periodMs } = this.owner.options
    const wholePeriods = Math.ceil(permits / limitForPeriod) - 1
    const permitsToExpire = permits - wholePeriods * limitForPeriod - this.#getFreePermits()
    const freedAt = permitsToExpire > 0 ? (this.log.getStartTime(permitsToExpire) ?? time) + periodMs : time
    return Math.max(freedAt, time, this.pausedUntil) + wholePeriods * periodMs
  }

  protected override onLeave({ permits }: PermitRequest): void {
    this.#queuedPermits -= permits
  }

  /** Logs `permits` as started now. */
  protected recordStart(permits: number): LogEntry {
    const { limitForPeriod, periodMs } = this.owner.options
    return this.log.add(now(), permits, limitForPeriod, periodMs)
  }

  protected startCall(request: PermitRequest): void {
    request.admit(() => {})
    this.recordStart(request.permits)
  }

  #admit(request: PermitRequest): void {
    const isWithinLimit = request.permits <= this.owner.options.limitForPeriod
    if (isWithinLimit) this.startCall(request)
    this.releasePermits(request)
    if (!isWithinLimit) request.reject(Infinity)
  }

  #getWaitOrInfinity(permits: number): number {
    return permits > this.owner.options.limitForPeriod ? Infinity : this.getWaitMs(permits)
  }

  #getFreePermits(): number {
    return this.owner.options.limitForPeriod - this.log.size - this.#reservedPermits
  }
}
