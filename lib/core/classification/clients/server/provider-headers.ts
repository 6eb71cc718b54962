import { parseQuotaReset } from '../../quota/quota-headers.ts'
import { getHeader } from '../../retry-after.ts'
import type { ClassificationRule } from '../rule.ts'

/** Reads the pushback headers that only servers receive: quota resets, and Finagle's nack. */
export const readProviderHeaders: ClassificationRule = (_error, { headers }, outcomeClass) =>
  headers && {
    retryAfterMs: outcomeClass === 'throttled' ? parseQuotaReset(headers) : undefined,
    repeatable: getHeader(headers, 'finagle-http-nonretryable-nack') ? false : undefined,
  }
