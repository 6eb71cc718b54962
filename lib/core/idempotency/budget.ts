import type { Scope } from '../execution/scope.ts'
import type { AttemptGroup } from './attempt-group.ts'

/** Calls `next` once an authorized retry may start, or the call in `scope` is interrupted. */
export type RetryGate = (scope: Scope, next: () => void) => void

export const OPEN_GATE: RetryGate = (_scope, next) => next()

/** Limits the extra attempts of retries and hedges. Made by `makeRetryBudget`. */
export interface Budget {
  readonly kind: 'RetryBudget'
  /** @internal Called when the call of `group` succeeds. */
  depositTokens(group: AttemptGroup, time: number): void
  /** @internal Returns whether one more attempt is permitted after `error`, and charges for it. */
  tryWithdrawToken(error?: unknown): boolean
  /** @internal Returns `undefined` if it rejects a retry after `error`. With `canWait`, it charges only when the gate runs. */
  authorizeRetry(error: unknown, canWait: boolean): RetryGate | undefined
}
