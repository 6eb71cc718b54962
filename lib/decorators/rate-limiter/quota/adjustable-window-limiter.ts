import { now } from '../../../core/time/clock.ts'
import type { AdjustPermits, AdjustableSource, PermitRequest } from '../permit-source.ts'
import { SlidingWindowLimiter } from '../sliding-window-limiter.ts'

/** A sliding window whose permits can be refunded or increased after their call has started. */
export class AdjustableWindowLimiter extends SlidingWindowLimiter implements AdjustableSource {
  /** Logs `permits` as started now. Once they have expired, a further charge is logged anew, and a refund is void. */
  charge(permits: number): AdjustPermits {
    const entry = this.recordStart(permits)
    return (change) => {
      const { log } = this
      log.expire(now() - this.owner.options.periodMs)
      if (entry.firstTime >= (log.entries[0]?.firstTime ?? Infinity)) {
        entry.permits += change
        log.size += change
      } else if (change > 0) this.recordStart(change)
      this.drain()
    }
  }

  protected override startCall(request: PermitRequest): void {
    let { permits } = request
    // The call may settle before its permits are logged.
    let adjustPermits: AdjustPermits = (change) => (permits += change)
    request.admit((change) => adjustPermits(change))
    adjustPermits = this.charge(permits)
  }
}
