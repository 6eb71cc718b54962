import { isTimeout } from '../../errors.ts'
import type { ClassificationRule } from './rule.ts'

/** The messages of `fetch` for a request that cannot be constructed. */
const CONSTRUCTION_ERROR_MESSAGE =
  /^(Headers\.|Request (constructor|with GET)|Failed to (construct|parse URL))/

/** Classifies a request that is invalid, or that the client aborted. */
export const classifyRequestError: ClassificationRule = (error) => {
  const { name, code } = error
  if (code === 'ERR_INVALID_URL' || (name === 'TypeError' && CONSTRUCTION_ERROR_MESSAGE.test(error.message)))
    return { outcomeClass: 'clientError' }
  // Many clients report their own timeout, or an `AbortSignal.timeout`, with the same error as any other abort.
  if (!error.response && isTimeout(error.config?.signal?.reason)) return { outcomeClass: 'dependencyFailure' }
  if (name !== 'AbortError' && code !== 'ERR_CANCELED' && error.constructor?.name !== 'APIUserAbortError')
    return undefined
  return isTimeout(error.cause)
    ? { outcomeClass: 'dependencyFailure' }
    : { outcomeClass: 'local', mayBeTimeout: true }
}
