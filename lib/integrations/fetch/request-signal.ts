import { getCallStart, measureTimeout, timeoutTimings } from '../../core/classification/call-timing.ts'
import { failed, getPropertySafely } from '../../core/errors.ts'
import { runWithSignal } from '../../core/execution/abort-signal.ts'
import { bindAsyncContext } from '../../core/execution/async-context.ts'
import { ATTEMPT, type AttemptCarrier } from '../../core/execution/attempt.ts'
import type { Step } from '../../core/execution/scope.ts'
import { left } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'

/**
 * Runs `inner` under `signal`, which comes from the request's `init` or `Request`. An `AbortSignal.timeout` is treated
 * as the request's own timeout, measured from `createdAt`, and results in `Failed`. Any other abort cancels the call.
 */
export const applyRequestSignal = (signal: AbortSignal & AttemptCarrier, inner: Step): Step => {
  const createdAt = now()
  return (scope, done) => {
    const complete = bindAsyncContext(done)
    const canBeRequestTimeout = !signal.aborted && !signal[ATTEMPT]
    const start = getCallStart(scope)
    runWithSignal(signal, inner, scope.fork(), (result) => {
      scope.resume()
      if (
        !canBeRequestTimeout ||
        scope.interruption ||
        getPropertySafely(signal.reason, 'name') !== 'TimeoutError'
      )
        return complete(result)
      // `signal` has aborted, so a retry would only replace this failure with `Cancelled`.
      const failure = { ...failed(signal.reason), repeatable: false }
      timeoutTimings.set(failure, {
        ...measureTimeout(scope, start),
        timeoutMs: scope.now() - createdAt,
        isTimeoutEstimated: true,
      })
      complete(left(failure))
    })
  }
}
