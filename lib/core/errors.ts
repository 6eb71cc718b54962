/** The source threw or rejected. `cause` is the thrown value, unchanged. */
export interface Failed {
  readonly _tag: 'Failed'
  readonly message: string
  readonly cause: unknown
}

/** The caller's `signal` aborted, or the caller's timeout (`timeoutMs`) expired. */
export interface Cancelled {
  readonly _tag: 'Cancelled'
  readonly message: string
  readonly reason: unknown
}

/** A time limiter expired. */
export interface TimedOut {
  readonly _tag: 'TimedOut'
  readonly message: string
  readonly name: string
  readonly timeoutMs: number
}

/** A circuit breaker rejected the call. */
export interface CircuitOpen {
  readonly _tag: 'CircuitOpen'
  readonly message: string
  readonly name: string
  readonly retryAfterMs: number
}

/** A rate limiter rejected the call. */
export interface RateLimited {
  readonly _tag: 'RateLimited'
  readonly message: string
  readonly name: string
  /** `Infinity` if the cost of the call exceeds a limit, so that it can never be admitted. */
  readonly retryAfterMs: number
}

/** A bulkhead, adaptive limiter or worker pool had no capacity for the call. */
export interface BulkheadFull {
  readonly _tag: 'BulkheadFull'
  readonly message: string
  readonly name: string
}

/** A balancer had no endpoint and no fallback. */
export interface NoEndpoint {
  readonly _tag: 'NoEndpoint'
  readonly message: string
  readonly name: string
}

/** Fields of a `Left` or thrown error that override its classification by structural match. */
export interface ErrorHints {
  readonly _tag?: string
  /** `true`: a dependency failure. `false`: a client error, which is neither retried nor counted. */
  readonly transient?: boolean | undefined
  /** `true`: a conflict with concurrent work, such as a deadlock. It is retried, and not counted. */
  readonly contention?: boolean | undefined
  /** `true`: the dependency's rate limit was exceeded. `transient: false` overrides it. */
  readonly throttled?: boolean | undefined
  /** `true`: the endpoint refuses the credentials or the account. `transient: true` overrides it. */
  readonly endpointError?: boolean | undefined
  /** The minimum delay before a retry. */
  readonly retryAfterMs?: number | undefined
  /** `false`: the request may have had an effect, so it is never retried. `true`: it is safe to repeat, even as a POST. */
  readonly repeatable?: boolean | undefined
}

/** Returns `value[key]`, or `undefined` if `value` is nullish or the read throws, as a strict proxy's does. */
export const getPropertySafely = (value: unknown, key: PropertyKey): unknown => {
  try {
    return (value as Record<PropertyKey, unknown> | undefined)?.[key]
  } catch {
    return undefined
  }
}

/** Returns the values of the own fields of `value`, without calling its getters. */
export const getFieldValues = (value: object): unknown[] => {
  try {
    return Object.values(Object.getOwnPropertyDescriptors(value)).map((field) => field.value)
  } catch {
    // The `ownKeys` trap of a proxy threw.
    return []
  }
}

export const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null

const MAX_CAUSE_CHAIN_LENGTH = 10

/** The names for `cause` in Sequelize, TypeORM, the Vercel AI SDK and Stripe. */
const CAUSE_ALIASES = ['original', 'driverError', 'lastError', 'detail']

/** Returns `error` and its nested causes. */
export const getCauseChain = (error: unknown): unknown[] => {
  const chain = [error]
  for (let cause = error; chain.length < MAX_CAUSE_CHAIN_LENGTH; chain.push(cause)) {
    cause =
      getPropertySafely(cause, 'cause') ??
      CAUSE_ALIASES.map((key) => getPropertySafely(cause, key)).find(isObject)
    if (cause === undefined) break
  }
  return chain
}

export const getTag = (error: unknown): string | undefined => {
  const tag = getPropertySafely(error, '_tag')
  return typeof tag === 'string' ? tag : undefined
}

const REJECTION_TAGS: readonly unknown[] = ['CircuitOpen', 'BulkheadFull', 'RateLimited', 'NoEndpoint']

export const isRejection = (error: unknown): boolean => REJECTION_TAGS.includes(getTag(error))

/** Whether a rate limiter has rejected a call whose cost exceeds its limit. */
export const isPermanentRejection = (error: unknown): boolean =>
  getTag(error) === 'RateLimited' && getPropertySafely(error, 'retryAfterMs') === Infinity

/** Whether an abort's `reason` is from a time limiter, the caller's timeout or `AbortSignal.timeout`. */
export const isTimeout = (reason: unknown): boolean =>
  getTag(reason) === 'TimedOut' || getPropertySafely(reason, 'name') === 'TimeoutError'

export const getMessage = (value: unknown): string => {
  try {
    return String(getPropertySafely(value, 'message') || value)
  } catch {
    return typeof value
  }
}

export const failed = (cause: unknown): Failed => ({ _tag: 'Failed', message: getMessage(cause), cause })

/** Creates the error for incorrect use of this library. It is neither retried nor counted against a dependency. */
export const createUsageFailure = (cause: Error): Failed & { readonly transient: false } => ({
  ...failed(cause),
  transient: false,
})

export const cancelled = (reason: unknown): Cancelled => ({
  _tag: 'Cancelled',
  message: 'The call was cancelled',
  reason,
})

export const bulkheadFull = (name: string): BulkheadFull => ({
  _tag: 'BulkheadFull',
  message: `Bulkhead "${name}" is full`,
  name,
})
