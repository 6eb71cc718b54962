import { findTimeoutTiming } from '../../core/classification/call-timing.ts'
import { store, type Store } from '../../core/instance/backend.ts'
import type { NameOption } from '../../core/instance/instance.ts'
import {
  callback,
  duration,
  integer,
  name,
  number,
  oneOf,
  positiveDuration,
  type OptionsInput,
  type Rule,
  type Schema,
} from '../../core/instance/options.ts'
import { backoffRule, type Backoff } from '../../core/time/backoff.ts'
import type { AnyError, Callback, UnsafeAny } from '../../core/types.ts'

export interface BreakerSettings extends NameOption {
  /**
   * `'rate'`, the default, opens at the thresholds below. `'outage'`, a policy's default, opens only when every call
   * fails, and probes sooner. Setting any threshold or window option selects `'rate'`.
   */
  readonly opensOn: 'rate' | 'outage'
  /** The percentage of failed calls at which the circuit opens. Default 50. */
  readonly failureRateThreshold: number
  /** The percentage of slow calls at which the circuit opens. Default 100. */
  readonly slowCallRateThreshold: number
  /** A call that takes longer than this is slow. Default 60 000. */
  readonly slowCallDurationThresholdMs: number
  /** Whether the window holds the last calls or the last seconds. Default `'count'`. */
  readonly slidingWindowType: 'count' | 'time'
  /** Default 100 calls, or 10 seconds. */
  readonly slidingWindowSize: number
  /** How many calls the window needs before the circuit can open. Default 20. */
  readonly minimumNumberOfCalls: number
  /** How long the circuit stays open: ms, or a backoff on the opening count since it last closed. Default 5000. */
  readonly waitDurationInOpenStateMs: number | Callback<Parameters<Backoff<AnyError>>, number>
  /** How many probes decide whether the circuit closes. Default 3. */
  readonly permittedNumberOfCallsInHalfOpenState: number
  /** A probe that is still running after this long releases its permit. Default 30 000. */
  readonly probeTimeoutMs: number
  /** Selects errors that are not recorded, in addition to those that are not dependency failures. */
  readonly ignoreError: Callback<[error: AnyError], boolean> | undefined
  /** Selects the errors that are failures; the rest are successes. Default: dependency failures. */
  readonly failOnError: Callback<[error: AnyError], boolean> | undefined
  /** Selects values that are failures; the caller still receives them. Default: a Response of 5xx, 408 or 429. */
  readonly failOnResult: ((value: UnsafeAny) => boolean) | undefined
  /** Shares the state between replicas. Requires `name`. */
  readonly store: Store | undefined
}

/** The options of `makeCircuitBreaker`. */
export type CircuitBreakerOptions = OptionsInput<BreakerSettings>

export const DEFAULT_OPEN_WAIT_MS = 5000

const percentageRule: Rule = number(1, 100, 'a percentage from 1 to 100')

/** Setting any of these options selects `opensOn: 'rate'`. */
const rateFields = {
  failureRateThreshold: { rule: percentageRule, byDefault: 50 },
  slowCallRateThreshold: { rule: percentageRule, byDefault: 100 },
  slowCallDurationThresholdMs: { rule: duration, byDefault: 60_000 },
  slidingWindowType: { rule: oneOf('count', 'time'), byDefault: 'count' },
  slidingWindowSize: { rule: integer(1, 1e6), byDefault: 100 },
  minimumNumberOfCalls: { rule: integer(1, 1e9), byDefault: 20 },
} as const

export const isOutageMode = (options: CircuitBreakerOptions): boolean =>
  options.opensOn === 'outage' &&
  Object.keys(rateFields).every((option) => options[option as keyof typeof rateFields] === undefined)

const MAX_PROBE_INTERVAL_MS = 1000
const BASE_OPEN_WAIT_MS = 100

/** A probe starts at least every `MAX_PROBE_INTERVAL_MS`, even if the previous one is still running. */
const OUTAGE_DEFAULTS: Partial<BreakerSettings> = {
  failureRateThreshold: 100,
  permittedNumberOfCallsInHalfOpenState: 1,
  probeTimeoutMs: MAX_PROBE_INTERVAL_MS,
  waitDurationInOpenStateMs: (openings, error) =>
    Math.max(
      0,
      Math.min(
        BASE_OPEN_WAIT_MS * 2 ** openings,
        MAX_PROBE_INTERVAL_MS - (findTimeoutTiming(error)?.executionMs ?? 0),
      ),
    ),
}

export const breakerSchema: Schema<BreakerSettings> = {
  kind: 'CircuitBreaker',
  fields: {
    name,
    opensOn: { rule: oneOf('rate', 'outage'), byDefault: 'rate' },
    ...rateFields,
    waitDurationInOpenStateMs: { rule: backoffRule, byDefault: DEFAULT_OPEN_WAIT_MS },
    permittedNumberOfCallsInHalfOpenState: { rule: integer(1, 1e6), byDefault: 3 },
    probeTimeoutMs: { rule: positiveDuration, byDefault: 30_000 },
    ignoreError: { rule: callback },
    failOnError: { rule: callback },
    failOnResult: { rule: callback },
    store,
  },
  derive: (options) =>
    isOutageMode(options)
      ? OUTAGE_DEFAULTS
      : options.slidingWindowType === 'time' && { slidingWindowSize: 10 },
}
