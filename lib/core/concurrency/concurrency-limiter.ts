import { bulkheadFull } from '../errors.ts'
import { toCancelledResult } from '../execution/interruption.ts'
import type { ResultCallback, Scope, Step } from '../execution/scope.ts'
import { Instance, type NameOption } from '../instance/instance.ts'
import { left } from '../result.ts'
import { lendPermit } from './nested-calls.ts'
import type { Priority } from './priority.ts'
import type { Semaphore } from './semaphore.ts'
import { getQueueLimits, type QueueLimits } from './wait-queue.ts'

export { enableFairQueuing, tenantWeights } from '#platform'

export interface ConcurrencyLimiterSettings extends NameOption {
  readonly maxQueueSize: number
  /** How long work that ignores a timeout or abort keeps its permit. Default 60 000. */
  readonly orphanTimeoutMs: number
}

/** An event of a call at a bulkhead or adaptive limiter. */
export interface BulkheadEvent {
  readonly _tag: 'Admitted' | 'Queued' | 'Refused' | 'Finished'
}

/** The load on a bulkhead or adaptive limiter, and counts of its calls. */
export interface BulkheadMetrics {
  readonly limit: number
  /** The permits in use, including `orphaned`. */
  readonly running: number
  /** The permits held by work whose call has already returned. */
  readonly orphaned: number
  readonly available: number
  readonly queued: number
  readonly admitted: number
  readonly refused: number
}

/** The base of the bulkhead, the adaptive limiter and the worker pool. A subclass defines `limit`. */
export abstract class ConcurrencyLimiter<
  Settings extends ConcurrencyLimiterSettings,
  Event = never,
> extends Instance<Settings, BulkheadEvent | Event> {
  /** @internal */
  protected abstract readonly semaphore: Semaphore
  readonly #counts = { admitted: 0, refused: 0 }

  /** The maximum number of concurrent calls. */
  abstract get limit(): number

  metrics(): BulkheadMetrics {
    const { limit } = this
    const { running, orphans, queue } = this.semaphore
    const available = Math.max(0, limit - running)
    return { limit, running, orphaned: orphans.size, available, queued: queue.size, ...this.#counts }
  }

  /** @internal */
  protected override onUpdate(): void {
    this.semaphore.drain()
  }

  /** @internal */
  protected runWithPermit(
    inner: Step,
    scope: Scope,
    done: ResultCallback,
    limits: QueueLimits,
    priority?: Priority,
  ): void {
    const { semaphore } = this
    this.counters.calls++
    if (!semaphore.queue.first && semaphore.tryAcquire()) return this.#runAdmitted(inner, scope, done)
    const { maxWaitMs, maxQueueSize } = getQueueLimits(scope, limits)
    const request = { maxWaitMs, priority }
    if (!semaphore.canEnqueue(scope, request, maxQueueSize)) return this.#rejectCall(scope, done)
    semaphore.enqueueCall(scope, request, (isAdmitted) =>
      isAdmitted ? this.#runAdmitted(inner, scope, done) : this.#rejectCall(scope, done),
    )
    this.emit?.({ _tag: 'Queued' })
    scope.context.permits?.get(semaphore)?.()
  }

  #runAdmitted(inner: Step, scope: Scope, done: ResultCallback): void {
    this.#counts.admitted++
    this.emit?.({ _tag: 'Admitted' })
    // A fork has its own pending work, which excludes that of earlier attempts.
    const fork = scope.fork()
    if (scope.settings.waitForReady) inner = lendPermit(this.semaphore, inner)
    inner(fork, (result) => {
      scope.resume(fork)
      this.semaphore.releaseWhenSettled(fork)
      this.emit?.({ _tag: 'Finished' })
      done(result)
    })
  }

  #rejectCall(scope: Scope, done: ResultCallback): void {
    if (scope.interruption) return done(toCancelledResult(scope.interruption))
    this.#counts.refused++
    this.emit?.({ _tag: 'Refused' })
    done(left(bulkheadFull(this.name)))
  }
}
