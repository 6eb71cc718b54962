import type { Either } from 'fp-ts/lib/Either.js'
import type { Failed } from '../../core/errors.ts'
import { left, right } from '../../core/result.ts'
import { createInvalidRequestFailure } from './errors.ts'
import { parseUrl, PreparedRequest, type FetchInit, type FetchInput } from './prepare-request.ts'

/** Reads the global for each attempt, so that a task uses a `fetch` that is installed after its creation. */
const callGlobalFetch: typeof fetch = (input, init) => fetch(input, init)

const createBasicAuthorization = ({ username, password }: URL): string => {
  const bytes = new TextEncoder().encode(decodeURIComponent(`${username}:${password}`))
  return `Basic ${btoa(String.fromCodePoint(...bytes))}`
}

/**
 * Prepares a request for `fetch` and `fetchJson`: moves the URL's credentials to an Authorization header, defaults
 * the Accept header to `accept` and uppercases the method. The platform's errors quote the invalid value, which may
 * be a secret, so each is replaced by a fixed `invalidReason`.
 */
export const normalizeRequest = (
  input: FetchInput,
  init: FetchInit,
  accept?: string,
): Either<Failed, PreparedRequest> => {
  const request = input instanceof Request ? input : undefined
  let invalidReason = 'the URL is not valid'
  try {
    const url = parseUrl(input)
    const credentials = url.username || url.password ? createBasicAuthorization(url) : undefined
    if (credentials) url.username = url.password = ''
    invalidReason = 'the URL scheme must be http or https'
    if (url.protocol !== 'https:' && url.protocol !== 'http:')
      return left(createInvalidRequestFailure(invalidReason))

    invalidReason = 'a header has a name or value that is not valid'
    const headers = new Headers(init.headers ?? request?.headers)
    if (credentials && !headers.has('authorization')) headers.set('authorization', credentials)
    if (accept && !headers.has('accept')) headers.set('accept', accept)

    invalidReason = request?.bodyUsed
      ? 'the request body has already been consumed'
      : 'a request option is not valid'
    // The platform does not uppercase "patch", and servers reject it in lower case.
    const method = (init.method ?? request?.method ?? 'GET').toUpperCase()
    return right(new PreparedRequest(request ?? url, url, { ...init, method, headers }, callGlobalFetch))
  } catch {
    return left(createInvalidRequestFailure(invalidReason))
  }
}
