import type { CallStart, Scope } from '../../core/execution/scope.ts'
import { markReaders } from '../../core/result-marks.ts'
import { getError, type Result } from '../../core/result.ts'
import type { CircuitStateMachine } from './state-machine.ts'

/** The transitions that an `OutageDetector` adds to a state machine. Without a detector, each function has no effect. */

/** Records a failure, and opens the circuit at an outage, unless a balancer has an endpoint that is not down. */
export const detectOutage = (
  stateMachine: CircuitStateMachine,
  { time, sequenceNumber }: CallStart,
  endedAt: number,
  result: Result,
): void => {
  const { outageDetector, epoch } = stateMachine
  outageDetector?.recordFailure(time, endedAt)
  if (
    outageDetector?.isOutage &&
    epoch.state === 'closed' &&
    !markReaders.findFailover?.(result, sequenceNumber)?.hasLiveEndpoint
  )
    stateMachine.open(endedAt, getError(result))
}

/** Any response ends an outage, including a client error or a response to a call from before the opening. */
export const endOutage = (stateMachine: CircuitStateMachine, time: number): void => {
  const { outageDetector, epoch } = stateMachine
  if (!outageDetector) return
  const hasRecovered = epoch.state === 'half-open' || (epoch.state === 'open' && outageDetector.isOutage)
  outageDetector.recordResponse(time)
  if (hasRecovered) stateMachine.enter('closed', time)
}

/** Ends the open state before its wait has passed, if the call in `scope` cannot wait and is due to be a probe. */
export const startEarlyProbe = (stateMachine: CircuitStateMachine, scope: Scope): void => {
  const { outageDetector, epoch } = stateMachine
  if (
    epoch.state === 'open' &&
    !scope.settings.waitForReady &&
    outageDetector?.isProbeDue(scope.now() - epoch.since, stateMachine.openings)
  )
    stateMachine.enter('half-open', scope.now())
}
