import { annotateError } from '../../core/classification/classify-result.ts'
import { getPropertySafely } from '../../core/errors.ts'
import type { Attempt } from '../../core/execution/attempt.ts'
import { applyCallOptions } from '../../core/execution/call-options.ts'
import type { Step } from '../../core/execution/scope.ts'
import { sleep, sleepAsQueueTime } from '../../core/execution/suspend.ts'
import { runCall } from '../../core/execution/task.ts'
import { customRejections } from '../../core/instance/custom-part.ts'
import { finiteDuration, validateOption } from '../../core/instance/options.ts'
import { getError, right, toResult, type Result } from '../../core/result.ts'
import type { AnyError } from '../../core/types.ts'
import type { DecoratorImplementation, DecoratedCall, Inner } from './definition.ts'

const createSleepStep =
  (delayMs: number, isWork: boolean): Step =>
  (scope, done) =>
    (isWork ? sleep : sleepAsQueueTime)(scope, delayMs, done, () => done(right(undefined)))

/**
 * Runs one call through `implementation`. An error with `transient: false` that did not come from `inner` is a
 * local rejection, not a response of the dependency, and is reported to `onRejection`.
 */
export const runImplementation = async (
  implementation: DecoratorImplementation<string, unknown>,
  attempt: Attempt,
  inner: Step,
  onRejection: () => void,
): Promise<Result> => {
  const innerErrors: unknown[] = []
  const call: DecoratedCall = {
    context: attempt,
    async next(options) {
      const step = options ? applyCallOptions(inner, options, options.signal) : inner
      const result = await runCall<AnyError & Inner, Inner>(step, attempt)
      innerErrors.push(getError(result))
      return result
    },
    async sleep(delayMs, { isWork = false } = {}) {
      validateOption('sleep', 'delayMs', delayMs, finiteDuration)
      const result = await runCall(createSleepStep(delayMs, isWork), attempt)
      if (result._tag === 'Left') throw attempt.signal.reason
    },
  }
  const result = toResult(await implementation.run(call))
  const error = getError(result)
  if (getPropertySafely(error, 'transient') === false && !innerErrors.includes(error)) {
    annotateError(error, { outcomeClass: 'local' })
    customRejections.add(error as object)
    onRejection()
  }
  return result
}
