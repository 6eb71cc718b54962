import { getPropertySafely } from '../../core/errors.ts'
import { STREAMED, type Result } from '../../core/result.ts'
import type { AnyError } from '../../core/types.ts'
import { isFailureClass, type OutcomeClass } from '../../core/classification/types.ts'
import type { BreakerSettings } from './options.ts'
import { FAILED, SLOW } from './sliding-window.ts'

/** A member of the `failOnError` of a config's error list. */
export interface HintOverride {
  /** Whether `failOnError` applies to `error` despite its `transient: false`. */
  overrides?(error: AnyError): boolean
}

/** Returns the `FAILED` and `SLOW` flags of a call, or `undefined` if it is ignored. `executionMs` excludes queue time. */
export const getOutcomeFlags = (
  options: BreakerSettings,
  result: Result,
  outcomeClass: OutcomeClass,
  executionMs: number,
): number | undefined => {
  let isFailure = isFailureClass(outcomeClass)
  if (result._tag === 'Right') {
    if (options.failOnResult && result !== STREAMED) isFailure = options.failOnResult(result.right)
    else if (outcomeClass === 'local') return undefined
  } else {
    const error = result.left as AnyError
    // `failOnError` overrides the classification, except for a local outcome or an explicit `transient: false`.
    const isCounted = options.failOnError
      ? outcomeClass !== 'local' &&
        (getPropertySafely(error, 'transient') !== false ||
          (options.failOnError as HintOverride).overrides?.(error))
      : isFailure
    if (!isCounted || options.ignoreError?.(error)) return undefined
    if (options.failOnError) isFailure = options.failOnError(error)
  }
  return (isFailure ? FAILED : 0) + (executionMs > options.slowCallDurationThresholdMs ? SLOW : 0)
}
