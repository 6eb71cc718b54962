// OpenAI, Anthropic, the Vercel AI SDK, and providers that use their error formats.
import { findClass, type ClassificationRule, type ClassTable } from '../rule.ts'

/** A spent account, which usually has status 429. */
const BILLING_CODE = /insufficient_quota|billing_error|credit_balance|(spend|usage)_limit_/

/** An error inside a stream has a type or a code in place of a status. */
const CLASSES_BY_CODE: ClassTable = {
  throttled: /rate_limit/,
  endpointError: /authentication_|api_key/,
  clientError: /invalid_|not_found|permission_|too_large|context_length|image|_policy|content_filter/,
}

/** The timeout error of OpenAI's SDK has an `AbortError` as its cause, which would otherwise decide the class. */
export const classifyLlmTimeout: ClassificationRule = (error) =>
  error.constructor?.name === 'APIConnectionTimeoutError' ? { outcomeClass: 'dependencyFailure' } : undefined

export const classifyLlmError: ClassificationRule = (error, { status, body }) => ({
  outcomeClass: BILLING_CODE.test([error.code, body?.type, body?.code, body?.details?.error_code].join())
    ? 'endpointError'
    : body?.message && !status
      ? findClass(CLASSES_BY_CODE, [body.type, body.code])
      : undefined,
})
