import { isDeadlineExceeded } from '../execution/scope-timing.ts'
import type { CallStart, Scope } from '../execution/scope.ts'
import { getError, type Result } from '../result.ts'
import { findTimeoutTiming, getExecutionMs, measureTimeout } from './call-timing.ts'
import { classifyResult } from './classify-result.ts'
import { TimeoutAttribution } from './timeout-attribution.ts'
import type { Classification, OutcomeClass } from './types.ts'

const DEPENDENCY_FAILURE: Classification = { outcomeClass: 'dependencyFailure' }

/** Receives each classified call. `isTimeout` is whether it timed out, which is `local` unless the dependency caused it. */
export interface OutcomeObserver {
  recordOutcome(outcomeClass: OutcomeClass, result: Result, isTimeout: boolean): void
}

/** Classifies the calls to one dependency by combining `classifyResult` with timeout attribution. */
export class OutcomeClassifier {
  observer: OutcomeObserver | undefined
  readonly #attribution = new TimeoutAttribution()

  /** Without `start`, the timing of a timeout is known only if an inner time limiter attached it to the error. */
  classifyCall(scope: Scope, result: Result, start?: CallStart): OutcomeClass {
    if (scope.interruption && !isDeadlineExceeded(scope)) return 'local'
    let { outcomeClass, mayBeTimeout } = scope.interruption ? DEPENDENCY_FAILURE : classifyResult(result)
    let timing
    if (outcomeClass === 'dependencyFailure' || (outcomeClass === 'local' && mayBeTimeout && start)) {
      timing = scope.interruption ? undefined : findTimeoutTiming(getError(result))
      if (start && (isDeadlineExceeded(scope) || (outcomeClass === 'local' && !timing)))
        timing = measureTimeout(scope, start)
      if (timing)
        outcomeClass = this.#attribution.recordTimeout(timing, scope.now()) ? 'dependencyFailure' : 'local'
    } else if (start && outcomeClass !== 'local' && outcomeClass !== 'throttled')
      this.#attribution.recordResponse(getExecutionMs(scope, start), scope.now())
    this.observer?.recordOutcome(outcomeClass, result, !!timing)
    return outcomeClass
  }
}
