import { classifyResult } from '../../core/classification/classify-result.ts'
import { isRefusal } from '../../core/classification/clients/http-idempotency.ts'
import { createAttemptStep, type Attempt } from '../../core/execution/attempt.ts'
import { runAtMostOnce } from '../../core/idempotency/at-most-once.ts'
import { UNPROCESSED_HEADER } from '../../core/idempotency/unprocessed-header.ts'
import { getError, left, type Result } from '../../core/result.ts'
import type { Step } from '../../core/execution/scope.ts'
import {
  createInvalidRequestFailure,
  createNetworkFailure,
  isErrorStatus,
  platformOutcomes,
} from './errors.ts'
import { Exchange } from './exchange.ts'
import { createUnsentPredicate } from './unsent-predicate.ts'
import type { PreparedRequest } from './prepare-request.ts'

/** Converts `response` to the result of `exchange`. */
export type ResponseHandler = (response: Response, exchange: Exchange) => Promise<Result>

const resultsWithoutEffect = new WeakSet<Result>()

/** Whether the server refused the request before it had an effect. A request that was redirected may have had one. */
const isRefused = ({ status, headers, redirected }: Response, result: Result): boolean =>
  isErrorStatus(status) &&
  !redirected &&
  (status === 429 ||
    headers.get(UNPROCESSED_HEADER) === 'true' ||
    isRefusal(classifyResult(result).outcomeClass))

/** Creates the step that sends `request`. If not `request.isRepeatable`, it is resent only if it had no effect. */
export const createRequestStep = (request: PreparedRequest, handleResponse: ResponseHandler): Step => {
  const sendRequest = async (attempt: Attempt): Promise<[Result, hadNoEffect: boolean]> => {
    const isUnsent = request.isRepeatable ? undefined : createUnsentPredicate()
    const exchange = new Exchange(request, attempt)
    const { usageMeter } = attempt.scope.settings
    let response: Response
    try {
      response = await exchange.send()
    } catch (thrown) {
      const invalidReason = request.getInvalidReason(thrown)
      const error =
        invalidReason === undefined
          ? createNetworkFailure(request.target, thrown)
          : createInvalidRequestFailure(invalidReason)
      platformOutcomes.set(error, thrown)
      return [left(error), isUnsent?.(thrown) ?? false]
    }
    usageMeter?.reportHeaders(response.headers)
    const result = await handleResponse(response, exchange)
    return [result, isRefused(response, result)]
  }

  const sendStep = createAttemptStep(sendRequest, (outcome) => {
    const [result, hadNoEffect] = outcome as [Result, boolean]
    if (hadNoEffect && !request.hasStreamBody) resultsWithoutEffect.add(result)
    // The hint stops a retry that is not linked to this call and receives only the error.
    else if (!request.isRepeatable && result._tag === 'Left')
      Object.assign(getError(result) as object, { repeatable: false })
    return result
  })
  return request.isRepeatable
    ? sendStep
    : runAtMostOnce(sendStep, (result) => resultsWithoutEffect.has(result))
}
