import { sleepAsQueueTime } from '../../../core/execution/suspend.ts'
import type { ResultCallback, Scope } from '../../../core/execution/scope.ts'
import type { AdjustPermits } from '../permit-source.ts'
import type { Demand, WindowQuota } from './window-quota.ts'

/** A call that a store has denied asks again at this interval, because a refund can free permits at any time. */
const POLL_INTERVAL_MS = 50

export interface Grant {
  readonly quota: WindowQuota
  readonly permits: number
  readonly adjustPermits: AdjustPermits
}

/** Exactly one of `onCommit`, `onReject` and `onInterrupt` is called. */
export interface TransactionCallbacks {
  onCommit(grants: readonly Grant[]): void
  onReject(waitMs: number): void
  /** Whether a refund may shorten a wait. */
  isRefundExpected(): boolean
  readonly onInterrupt: ResultCallback
}

/**
 * Acquires the permits of `demand` in all of `quotas`, or in none. Local sources grant them synchronously, because the
 * scheduler has checked them. A store may deny one. The others are then refunded, so that no permit is held during a
 * wait, and the next try starts with the quota that was denied.
 * @param quotas The first is that of `requests`.
 * @param waitDeadline The time at which the call stops waiting.
 */
export const acquireAllPermits = (
  demand: Demand & { readonly scope: Scope },
  quotas: readonly WindowQuota[],
  waitDeadline: number,
  callbacks: TransactionCallbacks,
): void => {
  const { scope } = demand
  const startedAt = scope.now()
  const grants: Grant[] = []
  const rollBack = (): void => {
    for (const { permits, adjustPermits } of grants.splice(0)) adjustPermits(-permits)
  }
  const done: ResultCallback = (result) => {
    rollBack()
    callbacks.onInterrupt(result)
  }
  const getRemainingMs = (): number => Math.max(0, Math.floor(waitDeadline - scope.now()))
  // A reservation cannot move forward after a refund. It keeps the smaller calls of other replicas from starving this one.
  const canReserve = ({ dimension, owner }: WindowQuota): boolean =>
    grants.length === 0 && (dimension === 'requests' || scope.now() - startedAt >= owner.options.periodMs)

  const acquireNext = (order: readonly WindowQuota[]): void => {
    const quota = order[grants.length]
    if (!quota) return callbacks.onCommit(grants)
    const permits = quota.getPermits(demand)
    const isReserving = canReserve(quota)
    quota.source.acquire({
      scope,
      done,
      permits,
      maxWaitMs: isReserving ? getRemainingMs() : 0,
      admit(adjustPermits) {
        grants.push({ quota, permits, adjustPermits })
        acquireNext(order)
      },
      reject(waitMs) {
        rollBack()
        const canWait = waitMs <= getRemainingMs() || (getRemainingMs() > 0 && callbacks.isRefundExpected())
        if (isReserving || waitMs === Infinity || !canWait || scope.interruption)
          return callbacks.onReject(waitMs)
        scope.settings.batchItem?.onDelay(waitMs)
        sleepAsQueueTime(scope, Math.min(waitMs, POLL_INTERVAL_MS, getRemainingMs()), done, () =>
          acquireNext([quota, ...order.filter((other) => other !== quota)]),
        )
      },
    })
  }
  acquireNext(quotas.filter((quota) => quota.getPermits(demand) > 0))
}
