import { cancelled, type Cancelled, type TimedOut } from '../errors.ts'
import { left, type Result } from '../result.ts'

/** The cancellation that ends a call when its own `timeoutMs` option expires. */
export interface CallTimeout extends Cancelled {
  readonly timeoutMs: number
}

/** The cause of an early end of a scope. */
export type Interruption = Cancelled | CallTimeout | TimedOut

/** An operation that a call waits for. `interrupt` completes its step without waiting for the operation. */
export interface Interruptible {
  interrupt(interruption: Interruption): void
}

/** Whether the caller's `timeoutMs` expired. Unlike a caller that aborted, that caller still waits for a result. */
export const isCallTimeout = (interruption: Interruption | undefined): interruption is CallTimeout =>
  interruption?._tag === 'Cancelled' && 'timeoutMs' in interruption

/** Returns the `reason` for an `AbortSignal`. */
export const getAbortReason = (interruption: Interruption): unknown =>
  interruption._tag === 'Cancelled' ? interruption.reason : interruption

/** An interrupted step returns `Cancelled`, which every task's type allows. Only a time limiter returns `TimedOut`. */
export const toCancelledResult = (interruption: Interruption): Result =>
  left(cancelled(getAbortReason(interruption)))
