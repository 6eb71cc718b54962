import type { CircuitState } from './state-machine.ts'

/** An event of a circuit breaker. `error` is undefined if the call returned a value. */
export type CircuitBreakerEvent =
  | {
      readonly _tag: 'Succeeded' | 'Failed' | 'Ignored'
      readonly durationMs: number
      readonly error: unknown
    }
  | { readonly _tag: 'Refused'; readonly retryAfterMs: number }
  | { readonly _tag: 'StateChanged'; readonly from: CircuitState; readonly to: CircuitState }
  | { readonly _tag: 'Reset' }

/** The state of a circuit breaker, the statistics of its window, and its cumulative call counts. */
export interface CircuitBreakerMetrics {
  readonly state: CircuitState
  /** In percent, or -1 while the window has too few calls. */
  readonly failureRate: number
  readonly slowCallRate: number
  readonly bufferedCalls: number
  readonly failedCalls: number
  readonly slowCalls: number
  readonly slowFailedCalls: number
  readonly running: number
  /** The calls that wait for the circuit to admit them. */
  readonly queued: number
  readonly succeeded: number
  readonly failed: number
  readonly ignored: number
  readonly refused: number
}
