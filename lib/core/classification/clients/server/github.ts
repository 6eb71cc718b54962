import { parseServerDelay } from '../../retry-after.ts'
import type { ClassificationRule } from '../rule.ts'
import { parseQuotaReset } from '../../quota/quota-headers.ts'

/** GitHub asks for this delay after a secondary rate limit, if no header gives one. */
const SECONDARY_LIMIT_DELAY_MS = 60_000

/** Classifies GitHub's secondary rate limit, which only the message of the body identifies. */
export const classifyGitHubError: ClassificationRule = (_error, { status, headers, body }) => {
  if ((status !== 403 && status !== 429) || !/\bsecondary rate\b/i.test(body?.message)) return undefined
  return {
    outcomeClass: 'throttled',
    retryAfterMs: parseServerDelay(headers) ?? parseQuotaReset(headers) ?? SECONDARY_LIMIT_DELAY_MS,
  }
}
