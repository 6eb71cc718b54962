import { getMsUntil, parseDurationMs } from '../retry-after.ts'
import type { ThirdPartyError } from '../types.ts'
import type { QuotaReport } from './quota-report.ts'

/** A larger number is a Unix time in seconds, and 1000 times that a Unix time in ms. */
const MAX_DELAY_SECONDS = 1e9
const GO_DURATION = /^(?=.)(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?(?:([\d.]+)ms)?$/
const GO_UNITS_MS = [3_600_000, 60_000, 1000, 1]
/** With a time zone, because `Date.parse` would read any other time as local. */
const ISO_8601_TIME = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:?\d\d)$/

const parseGoDuration = (text: string): number | undefined =>
  GO_DURATION.exec(text)
    ?.slice(1)
    .reduce(
      (sum, amount: string | undefined, index) =>
        sum + (parseDurationMs(amount ?? '', GO_UNITS_MS[index]!) ?? 0),
      0,
    )

/** Parses a reset in delta seconds, a Unix time, an ISO 8601 time or a Go duration such as `6m0s`. */
export const parseResetTime = (
  text: string,
  headers: ThirdPartyError,
): Pick<QuotaReport, 'resetMs' | 'isResetAbsolute'> => {
  const value = parseDurationMs(text, 1)
  if (value === undefined)
    return ISO_8601_TIME.test(text)
      ? { resetMs: getMsUntil(Date.parse(text), headers), isResetAbsolute: true }
      : { resetMs: parseGoDuration(text) }
  if (value <= MAX_DELAY_SECONDS) return { resetMs: 1000 * value }
  const epochMs = value > 1000 * MAX_DELAY_SECONDS ? value : 1000 * value
  return { resetMs: getMsUntil(epochMs, headers), isResetAbsolute: true }
}
