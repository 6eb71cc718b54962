import { isRecord, tenantWeights } from '../../../core/concurrency/tenant.ts'
import { store } from '../../../core/instance/backend.ts'
import { flag, type Fields, type OptionsInput } from '../../../core/instance/options.ts'
import { limitRule, NO_LIMIT, periodRule, type QuotaSettings, type RateSettings } from '../settings.ts'

/** Whether `dimension` is valid as a key of `limits`. */
export const isDimensionName = (dimension: string): boolean => /^(?!requests$)[a-z]\w*$/i.test(dimension)

const isLimitEntry = ([dimension, limit]: [string, unknown]): boolean =>
  isDimensionName(dimension) &&
  isRecord(limit) &&
  Object.keys(limit).length === 2 &&
  limitRule.test(limit.limitForPeriod) &&
  periodRule.test(limit.periodMs)

export const QUOTA_FIELDS: Fields<QuotaSettings> = {
  store,
  adaptive: { rule: flag, byDefault: false },
  limits: {
    rule: {
      allowed:
        'an object that maps identifiers other than "requests" to { limitForPeriod, periodMs }, where limitForPeriod is a whole number from 1 and periodMs is above 0',
      test: (value) => isRecord(value) && Object.entries(value).every(isLimitEntry),
    },
  },
  tenantWeights,
}

/** An adaptive limiter sets its own delays, so a call waits for them by default, as long as a retry would. */
const ADAPTIVE_MAX_WAIT_MS = 30_000

/** With `adaptive` or `limits`, the limit on requests is optional. */
export const deriveQuotaDefaults = ({
  adaptive,
  limits,
  limitForPeriod,
  periodMs,
}: OptionsInput<RateSettings>): Partial<RateSettings> | false => ({
  ...(adaptive && { maxWaitMs: ADAPTIVE_MAX_WAIT_MS }),
  ...((adaptive || limits) && !limitForPeriod && !periodMs && { limitForPeriod: NO_LIMIT, periodMs: 1000 }),
})
