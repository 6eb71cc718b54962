import { readHttpFields } from '#platform'
import { getCauseChain, getPropertySafely, getTag, isObject } from '../errors.ts'
import { isNonIdempotentRequest } from './clients/http-idempotency.ts'
import type { ThirdPartyError } from './types.ts'

/** Returns the HTTP status of an error of the guarded fetch or of another client. */
export const getErrorStatus = (error: unknown): number | undefined => {
  if (getTag(error) === 'HttpError') return Number(getPropertySafely(error, 'status'))
  try {
    return readHttpFields(error as ThirdPartyError).status
  } catch {
    // `error` is nullish, or a getter threw.
    return undefined
  }
}

/** Whether `error`, or one of its causes, shows a request that is not safe to send twice. */
export const isNonIdempotentRequestError = (error: unknown): boolean =>
  getCauseChain(error)
    .filter(isObject)
    .some((cause) => isNonIdempotentRequest(readHttpFields(cause).request))
