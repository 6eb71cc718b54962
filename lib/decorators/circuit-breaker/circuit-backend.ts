import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import type { CircuitState } from './state-machine.ts'

/** Shares the state of a breaker with other replicas. A store provides it. */
export interface CircuitBackend {
  /** Called after every transition. */
  onTransition(to: CircuitState): void
  /** Called after `onTransition` if `transitionTo` caused the transition. */
  onManualTransition(): void
  /** Has the breaker run or reject a call, after a round trip if it needs a probe permit or the state may be stale. */
  admitOrReject(inner: Step, scope: Scope, done: ResultCallback): void
}
