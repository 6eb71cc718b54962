// Replaces server.ts in a browser bundle.
import { serverOnlyField } from '../../../core/platform/browser.ts'
import type * as Server from './server.ts'

export { RateLimiter as PlatformRateLimiter } from '../fixed-rate-limiter.ts'

export const QUOTA_FIELDS: typeof Server.QUOTA_FIELDS = {
  store: serverOnlyField,
  adaptive: serverOnlyField,
  limits: serverOnlyField,
  tenantWeights: serverOnlyField,
}

export const deriveQuotaDefaults: typeof Server.deriveQuotaDefaults = () => false
