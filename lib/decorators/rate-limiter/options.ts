import { deriveQuotaDefaults, QUOTA_FIELDS } from '#quota'
import { duration, integer, name, type Schema } from '../../core/instance/options.ts'
import { limitRule, periodRule, type RateSettings } from './settings.ts'

export type { RateLimiterOptions, RateSettings } from './settings.ts'

export const rateLimiterSchema: Schema<RateSettings> = {
  kind: 'RateLimiter',
  fields: {
    name,
    limitForPeriod: { rule: limitRule, isNeeded: true },
    periodMs: { rule: periodRule, isNeeded: true },
    maxWaitMs: { rule: duration, byDefault: 0 },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 10_000 },
    ...QUOTA_FIELDS,
  },
  derive: deriveQuotaDefaults,
}
