import { parseQuotaHeaders } from '../../../core/classification/quota/quota-headers.ts'
import type { QuotaReport } from '../../../core/classification/quota/quota-report.ts'
import { getHeader, parseServerDelay } from '../../../core/classification/retry-after.ts'
import type { ThirdPartyError } from '../../../core/classification/types.ts'

/** What the headers of one response report about the quotas and the delay. */
export interface Feedback {
  readonly reports: readonly QuotaReport[]
  readonly hasRetryAfter: boolean
}

export const NO_FEEDBACK: Feedback = { reports: [], hasRetryAfter: false }

/** Ignores a response from an HTTP cache, whose counts are old, and headers whose getters throw. */
export const readFeedback = (findHeaders: () => ThirdPartyError | undefined): Feedback => {
  try {
    const headers = findHeaders()
    if (!headers || Number(getHeader(headers, 'age')) > 0) return NO_FEEDBACK
    return {
      reports: parseQuotaHeaders(headers).filter(({ remaining }) => remaining !== undefined),
      hasRetryAfter: parseServerDelay(headers) !== undefined,
    }
  } catch {
    return NO_FEEDBACK
  }
}
