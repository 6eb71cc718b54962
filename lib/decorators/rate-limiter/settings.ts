import type { TenantWeightsOption } from '../../core/concurrency/tenant.ts'
import type { Store } from '../../core/instance/backend.ts'
import type { NameOption } from '../../core/instance/instance.ts'
import { integer, number, type OptionsInput, type Rule } from '../../core/instance/options.ts'

/** The limit of one dimension of a quota. */
export interface RateLimit {
  /** The maximum number of permits whose calls start in any interval of `periodMs`. */
  readonly limitForPeriod: number
  readonly periodMs: number
}

export interface QuotaSettings extends TenantWeightsOption {
  /** Whether to learn the provider's quotas from its headers and throttled responses. Default `false`. */
  readonly adaptive: boolean | undefined
  /** The limits of dimensions other than `requests`, by their keys in a call's `cost`. */
  readonly limits: Readonly<Record<string, RateLimit>> | undefined
  /** Applies the limits to all replicas together. Requires `name`. */
  readonly store: Store | undefined
}

export interface RateSettings extends NameOption, RateLimit, QuotaSettings {
  /** How long a call may wait for its permits. Default 0, or 30 000 if `adaptive`. */
  readonly maxWaitMs: number
  /** How many calls may wait. Default 10 000. */
  readonly maxQueueSize: number
}

/** The options of `makeRateLimiter`. The limit on requests is required, unless it has `adaptive` or `limits`. */
export type RateLimiterOptions = OptionsInput<RateSettings> &
  (RateLimit | { readonly adaptive: true } | { readonly limits: Readonly<Record<string, RateLimit>> })

/** The `limitForPeriod` of a limiter that has no limit on requests. */
export const NO_LIMIT = 1e15

export const limitRule: Rule = /* @__PURE__ */ integer(1, NO_LIMIT)
export const periodRule: Rule = /* @__PURE__ */ number(1e-9, 1e15, 'a finite number above 0')
