// The code that a browser bundle omits. Import it as `#quota`, which such a bundle resolves to browser.ts.
export { deriveQuotaDefaults, QUOTA_FIELDS } from '../quota/quota-options.ts'
export { QuotaRateLimiter as PlatformRateLimiter } from '../quota/quota-rate-limiter.ts'
