import { getHeader, parseServerDelay } from '../retry-after.ts'
import { isNonIdempotentRequest, isRefusal } from './http-idempotency.ts'
import { findClass, type ClassificationRule, type ClassTable } from './rule.ts'

const CLASSES_BY_STATUS: ClassTable = {
  throttled: /429/,
  dependencyFailure: /408|^5/,
  endpointError: /40[12]/,
  contention: /425/,
}

/** Classifies the errors of HTTP clients and SDKs by their status and headers. */
export const classifyHttpError: ClassificationRule = (error, { status, headers, request }, outcomeClass) => {
  const retryAfterMs = headers && parseServerDelay(headers)
  const shouldRetry = getHeader(headers, 'x-should-retry')
  // OpenAI's 429 for a spent account.
  if (error.code === 'insufficient_quota') outcomeClass ??= 'endpointError'
  if (status)
    outcomeClass ??=
      findClass(CLASSES_BY_STATUS, status) ??
      // GitHub throttles with 403.
      (status === 403 && (retryAfterMs !== undefined || getHeader(headers, 'x-ratelimit-remaining') === '0')
        ? 'throttled'
        : shouldRetry === 'true' ||
            (status === 409 && getHeader(request?.headers ?? headers, 'idempotency-key'))
          ? 'contention'
          : 'clientError')
  const mayHaveHadEffect =
    isNonIdempotentRequest(request) && (!isRefusal(outcomeClass) || error.response?.redirected)
  return {
    outcomeClass,
    retryAfterMs,
    // A server that forbids a retry speaks only for itself, and an endpoint error is retried only elsewhere.
    repeatable:
      (shouldRetry === 'false' && outcomeClass !== 'endpointError') || mayHaveHadEffect ? false : undefined,
  }
}
