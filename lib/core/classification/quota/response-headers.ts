import { getCauseChain, getPropertySafely, isObject } from '../../errors.ts'
import type { Result } from '../../result.ts'
import { readServerHttpFields } from '../clients/server/http-fields.ts'
import type { ThirdPartyError } from '../types.ts'

/**
 * Returns the response headers that `result` shows: those of an error or its causes, of a `Response` or another
 * client's response, or of a value's `response` field. A getter of an error may throw.
 */
export const findResponseHeaders = (result: Result): ThirdPartyError | undefined =>
  (result._tag === 'Left'
    ? getCauseChain(result.left).map((cause) => isObject(cause) && readServerHttpFields(cause).headers)
    : [result.right, getPropertySafely(result.right, 'response')].map((value) =>
        getPropertySafely(value, 'headers'),
      )
  ).find(isObject)
