import { now } from '../../core/time/clock.ts'
import { CallQueue } from '../../core/concurrency/call-queue.ts'
import { Semaphore } from '../../core/concurrency/semaphore.ts'
import type { LimiterState } from './limiter-state.ts'
import type { AdaptiveSettings } from './options.ts'

/** The source of the adaptive limit. */
export interface AdmissionControl {
  readonly state: LimiterState
  /** `Infinity` while no call is rejected. */
  readonly limit: number
  /** Records that `state` denied a permit. */
  recordThrottle(time: number): void
}

/**
 * A semaphore with two limits. `maxLimit` is fixed and counts orphans and streams, as a bulkhead does. The adaptive
 * limit does not count them, because a few calls that never settle would exhaust it permanently.
 */
export class AdaptiveSemaphore extends Semaphore {
  readonly #owner: { readonly options: AdaptiveSettings }
  readonly #controller: AdmissionControl

  constructor(owner: { readonly options: AdaptiveSettings }, controller: AdmissionControl) {
    super(
      {
        get limit() {
          return owner.options.maxLimit
        },
        get options() {
          return owner.options
        },
      },
      // Under a limit some calls are rejected, and the newest have the most time until their deadline.
      new CallQueue(owner, () => controller.limit < Infinity),
    )
    this.#owner = owner
    this.#controller = controller
  }

  override tryAcquire(): boolean {
    const availableAt = this.#getAdaptiveAvailableTime()
    if (availableAt > 0 && availableAt > now()) {
      this.#controller.recordThrottle(now())
      return false
    }
    if (!super.tryAcquire()) return false
    this.#controller.state.recordAcquire?.(this.acquiredCount, now())
    return true
  }

  override getNextAvailableTime(): number {
    return Math.max(
      this.running < this.#owner.options.maxLimit ? 0 : super.getNextAvailableTime(),
      this.#getAdaptiveAvailableTime(),
    )
  }

  #getAdaptiveAvailableTime(): number {
    return this.acquiredCount < this.#owner.options.minLimit
      ? 0
      : this.#controller.state.getNextAvailableTime(this.acquiredCount)
  }
}
