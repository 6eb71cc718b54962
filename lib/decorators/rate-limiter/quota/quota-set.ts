import { createBackend, type StoreBacked } from '../../../core/instance/backend.ts'
import { now } from '../../../core/time/clock.ts'
import { QuotaLearner } from '../adaptive/quota-learner.ts'
import type { CallOwner } from '../limited-call.ts'
import type { AdjustableSource, PermitSourceOwner } from '../permit-source.ts'
import { NO_LIMIT, type RateLimit, type RateSettings } from '../settings.ts'
import { AdjustableWindowLimiter } from './adjustable-window-limiter.ts'
import { WindowQuota, type Demand } from './window-quota.ts'

/** The owner of a permit source. `dimension` is undefined for `requests`. */
export interface DimensionOwner extends PermitSourceOwner, StoreBacked {
  readonly options: PermitSourceOwner['options']
  readonly dimension?: string
}

export const createSource = (owner: DimensionOwner): AdjustableSource =>
  createBackend<DimensionOwner, AdjustableSource>(owner) ?? new AdjustableWindowLimiter(owner)

/** A rate limiter that settles costs. */
export type QuotaOwner = CallOwner & { readonly source: AdjustableSource }

/** The quotas that the options of a rate limiter define. */
export class QuotaSet {
  /** One for each dimension, with `requests` first. An update replaces the array. */
  windows: readonly WindowQuota[]
  learner: QuotaLearner | undefined
  /** The calls that have started, and may still report a lower cost. */
  runningCount = 0
  /** The calls that have left the queue, and wait for a store. */
  pendingCount = 0
  readonly limiter: QuotaOwner
  /** Called when a wait may have become shorter. */
  readonly onChange: () => void

  constructor(limiter: QuotaOwner, onChange: () => void) {
    this.limiter = limiter
    this.onChange = onChange
    this.windows = [new WindowQuota('requests', limiter, limiter.source)]
  }

  /** Keeps the state of each quota that the options still have. */
  applyOptions(): void {
    const { adaptive, limits = {} } = this.limiter.options
    this.windows = [this.windows[0]!, ...Object.entries(limits).map((entry) => this.#getWindow(...entry))]
    this.learner = adaptive ? (this.learner ?? new QuotaLearner(this.limiter, this.onChange)) : undefined
    this.onChange()
  }

  get options(): RateSettings {
    return this.limiter.options
  }

  hasQueuedCalls(): boolean {
    return this.windows[0]!.hasQueuedCalls()
  }

  recordArrival(demand: Demand, time: number): void {
    for (const window of this.windows) window.recordArrival(demand, time)
    this.learner?.recordArrival(demand, this, time)
  }

  getMetrics(queueSize: number): { available: number; queued: number; remaining?: Record<string, number> } {
    const { options, source } = this.limiter
    const counts = this.windows
      .filter(({ limit }) => limit < NO_LIMIT)
      .map((window) => [window.dimension, window.source.getAvailable()] as const)
      .concat(this.learner?.getRemaining(now()) ?? [])
    // The lowest count of a dimension is last, and so overrides the others.
    const remaining = Object.fromEntries(counts.toSorted((a, b) => b[1] - a[1]))
    const isHeld = source.getAvailable() === 0 || this.learner?.isHeld(now())
    return {
      available: isHeld ? 0 : (remaining.requests ?? Infinity),
      // A call from before the scheduler is only in the queue of `source`, and a pending call may be there too.
      queued: queueSize + Math.max(this.pendingCount, source.queued),
      ...((options.adaptive || options.limits) && { remaining }),
    }
  }

  /** Whether a new rate limiter would admit no more calls. */
  isAtRest(): boolean {
    return (
      this.runningCount === 0 &&
      this.windows.every(({ limit, source }) => source.getAvailable() >= limit) &&
      (this.learner?.isAtRest(now()) ?? true)
    )
  }

  #getWindow(dimension: string, limit: RateLimit): WindowQuota {
    const { kind, name, options } = this.limiter
    const owner: DimensionOwner = {
      kind,
      name,
      dimension,
      options: { ...options, ...limit },
      emit: undefined,
    }
    const window = this.windows.find((other) => other.dimension === dimension)
    if (!window) return new WindowQuota(dimension, owner, createSource(owner))
    Object.assign(window.owner, owner)
    window.source.drain()
    return window
  }
}
