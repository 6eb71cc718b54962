import { now } from '../../core/time/clock.ts'
import type { CircuitState, CircuitStateMachine } from './state-machine.ts'
import type { WindowEntry } from './sliding-window.ts'

/** A breaker's state as plain JSON. `origin` is Unix time in ms, and the other times are in ms after `origin`. */
export interface CircuitBreakerSnapshot {
  readonly version: 1
  readonly origin: number
  readonly state: CircuitState
  readonly since: number
  readonly openings: number
  readonly backoffMs: number
  readonly runs: readonly WindowEntry[]
}

/** The argument of `restoreState`. Its times are values of `now()`. */
export type StoredState = { readonly state: CircuitState } & Partial<
  Pick<CircuitBreakerSnapshot, 'since' | 'openings' | 'backoffMs' | 'runs'>
>

export const createSnapshot = ({
  epoch: { state, since, window },
  openings,
  backoffMs,
}: CircuitStateMachine): CircuitBreakerSnapshot => {
  const time = now()
  return {
    version: 1,
    origin: Date.now() - time,
    state,
    since,
    openings,
    backoffMs,
    runs: window.getEntries(time),
  }
}
