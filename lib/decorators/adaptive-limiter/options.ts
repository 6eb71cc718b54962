import type { ConcurrencyLimiterSettings } from '../../core/concurrency/concurrency-limiter.ts'
import { tenantWeights, type TenantWeightsOption } from '../../core/concurrency/tenant.ts'
import { store, type Store } from '../../core/instance/backend.ts'
import {
  duration,
  integer,
  name,
  positiveDuration,
  validateOption,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'

export interface AdaptiveSettings extends ConcurrencyLimiterSettings, TenantWeightsOption {
  /** The lower bound of the limit. Default 0, which allows a fractional limit below 1. */
  readonly minLimit: number
  /** The upper bound and initial value of the limit. Default 100 000. */
  readonly maxLimit: number
  /** The maximum number of calls that wait for a permit. Default 10 000. */
  readonly maxQueueSize: number
  /** The maximum wait for a permit. By default, derived from the call's deadline and the measured latency. */
  readonly maxWaitMs: number | undefined
  /** The deadline to assume for a call that has no enclosing time limiter. Default 1000. */
  readonly deadlineMs: number
  /** How long work that ignores a timeout or abort counts against `maxLimit`. Default 10 000. */
  readonly orphanTimeoutMs: number
  /** Pools the samples of all replicas. Requires `name`. */
  readonly store: Store | undefined
}

/** The options of `makeAdaptiveLimiter`. */
export type AdaptiveLimiterOptions = OptionsInput<AdaptiveSettings>

export const adaptiveLimiterSchema: Schema<AdaptiveSettings> = {
  kind: 'AdaptiveLimiter',
  fields: {
    name,
    minLimit: { rule: integer(0, 1e9), byDefault: 0 },
    maxLimit: { rule: integer(0), byDefault: 100_000 },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 10_000 },
    maxWaitMs: { rule: duration },
    deadlineMs: { rule: positiveDuration, byDefault: 1000 },
    orphanTimeoutMs: { rule: duration, byDefault: 10_000 },
    store,
    tenantWeights,
  },
  validate: ({ minLimit, maxLimit }) =>
    validateOption('AdaptiveLimiter', 'minLimit', minLimit, integer(0, maxLimit)),
}
