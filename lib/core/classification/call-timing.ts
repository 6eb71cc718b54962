import { getCauseChain } from '../errors.ts'
import { getDeadline, getExecutionTime, getInnermostTimeoutMs } from '../execution/scope-timing.ts'
import type { CallStart, Scope } from '../execution/scope.ts'
import { sequence } from '../sequence.ts'

/** The timing of a call that timed out. */
export interface TimeoutTiming {
  readonly executionMs: number
  readonly queueMs: number
  /** The time from the deadline to the end of the call, which measures event-loop delay. */
  readonly lateMs: number
  /** The option of the innermost time limiter. */
  readonly timeoutMs: number | undefined
  /** Set if `timeoutMs` is only the remaining time of an `AbortSignal.timeout`, which may be a caller's. */
  readonly isTimeoutEstimated?: boolean
}

export const getCallStart = (scope: Scope): CallStart => ({
  time: scope.now(),
  executionTime: getExecutionTime(scope),
  sequenceNumber: sequence.last,
})

/** Returns the duration of a call since `start`, without its queue time. */
export const getExecutionMs = (scope: Scope, start: CallStart): number =>
  getExecutionTime(scope) - start.executionTime

export const measureTimeout = (scope: Scope, start: CallStart): TimeoutTiming => {
  const executionMs = getExecutionMs(scope, start)
  return {
    executionMs,
    queueMs: scope.now() - start.time - executionMs,
    lateMs: scope.now() - getDeadline(scope),
    timeoutMs: getInnermostTimeoutMs(scope),
  }
}

/** The timing of each timeout error. It is keyed by the error, so that it reaches outer layers across user code. */
export const timeoutTimings: WeakMap<object, TimeoutTiming> = /* @__PURE__ */ new WeakMap()

/** Returns the timing of the outermost timeout in the cause chain of `error`. */
export const findTimeoutTiming = (error: unknown): TimeoutTiming | undefined =>
  getCauseChain(error)
    .map((cause) => timeoutTimings.get(cause as object))
    .find(Boolean)
