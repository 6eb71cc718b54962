import { backoffRule, type Backoff } from '../../core/time/backoff.ts'
import type { Budget } from '../../core/idempotency/budget.ts'
import { createInterfaceRule, type NameOption } from '../../core/instance/instance.ts'
import {
  callback,
  duration,
  integer,
  name,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import type { AnyError, Callback, UnsafeAny } from '../../core/types.ts'
import { isRetryable } from '../../core/classification/classify-result.ts'

export interface RetrySettings<E, A> extends NameOption {
  /** The maximum number of attempts, including the first. Default 3. `Infinity` implies `waitForReady`. */
  readonly maxAttempts: number
  /** The delay between attempts. By default it doubles from 100 ms, with ±50% jitter. */
  readonly backoff: number | Backoff<E>
  /** The maximum delay. An error with a larger `retryAfterMs` is not retried. Default 30 000. */
  readonly maxDelayMs: number
  /** Whether to retry `error`. By default, dependency failures and contention are retried. */
  readonly retryOn: (error: E) => boolean
  /** Whether to retry `value`. The last value is returned. By default, a Response that asks for a retry is. */
  readonly retryOnResult: ((value: A) => boolean) | undefined
  /** The retry budget. If it rejects a retry, the call returns its last result. `false` disables a policy's own. */
  readonly budget: Budget | false | undefined
}

/** The options of `makeRetry` and `withRetry`, for errors `E` and values `A`. */
export type RetryOptions<E = unknown, A = unknown> = OptionsInput<RetrySettings<E, A>>

/** The options of a retry that is shared by tasks of different types. */
export type SharedRetryOptions = Omit<RetryOptions<AnyError, UnsafeAny>, 'retryOn' | 'backoff'> & {
  readonly retryOn?: Callback<[error: AnyError], boolean> | undefined
  readonly backoff?: number | Callback<Parameters<Backoff<AnyError>>, number> | undefined
}

const budgetRule = /* @__PURE__ */ createInterfaceRule<Budget>('RetryBudget', 'authorizeRetry')

export const retrySchema: Schema<RetrySettings<unknown, unknown>> = {
  kind: 'Retry',
  fields: {
    name,
    maxAttempts: { rule: integer(1), byDefault: 3 },
    // Equals `jitter(exponentialBackoff(100))`, without adding those functions to the bundle.
    backoff: {
      rule: backoffRule,
      byDefault: (attempt) => 50 * 2 ** attempt * (0.5 + Math.random()),
    },
    maxDelayMs: { rule: duration, byDefault: 30_000 },
    retryOn: { rule: callback, byDefault: isRetryable },
    retryOnResult: { rule: callback },
    budget: {
      rule: {
        allowed: `false or ${budgetRule.allowed}`,
        test: (value) => value === false || budgetRule.test(value),
      },
    },
  },
}
