import type { Either } from 'fp-ts/lib/Either.js'
import type { Cancelled, ErrorHints, Failed } from './errors.ts'
import type { Priority } from './concurrency/priority.ts'

/** An amount for each dimension of a quota, such as `{ tokens: 1200 }`. */
export type Cost = Readonly<Record<string, number | undefined>>

/** The options of one call of a task. */
export interface CallOptions {
  readonly signal?: AbortSignal | undefined
  /** The caller's timeout for the whole call. When it expires, the call returns `Cancelled`. */
  readonly timeoutMs?: number | undefined
  /** The priority of the call in the queues of adaptive limiters, and in any queue with tenants. Default `'normal'`. */
  readonly priority?: Priority | undefined
  /** Whether the call waits, until `signal` or `timeoutMs` ends it, where it would be rejected. Default `false`. */
  readonly waitForReady?: boolean | undefined
  /** The key by which rate limiters, bulkheads and adaptive limiters queue calls fairly. */
  readonly tenant?: string | number | undefined
  /** The estimate that rate limiters reserve for each attempt. `requests` defaults to 1, and any other to 0. */
  readonly cost?: Cost | undefined
}

/** The argument of a source. Pass it to another task to propagate cancellation and the deadline. */
export interface Context {
  /**
   * Aborts when this attempt is cancelled or times out. After the attempt settles, it aborts only to close its
   * stream.
   */
  readonly signal: AbortSignal
  /** The number of this attempt, from 1. */
  readonly attempt: number
  /** Returns the time until the earliest deadline, or `Infinity` if there is none. */
  remainingMs(this: void): number
  /** Reports the actual cost of this attempt so far. Rate limiters refund or charge the difference from `cost`. */
  reportCost(this: void, cost: Cost): void
}

/** The input of a decorator: any `() => Promise<A>`, TaskEither or guarded task. */
export type Source<E, A> = (context: Context) => Promise<Either<E, A> | A>

/**
 * The output of a decorator: a cancellable TaskEither. It rejects only if an error handler throws and `E`
 * excludes `Failed`.
 */
export type Guarded<E, A> = (options?: CallOptions) => Promise<Either<E, A>>

/** The value of any task that uses a shared instance. Annotate the parameter to narrow it. */
// oxlint-disable-next-line no-explicit-any
export type UnsafeAny = any

/** The error of any task that uses a shared instance. Annotate the parameter to narrow it. */
export interface AnyError extends ErrorHints {
  readonly message?: string
  /** The value that the source threw, if `_tag` is `'Failed'`. */
  readonly cause?: UnsafeAny
  toString(): string
}

/** A callback with bivariant parameters: like those of a method, they may be annotated with narrower types. */
export type Callback<Args extends unknown[], A> = { method(...args: Args): A }['method']

/** Wraps a source, and adds `X` to its error type. */
export type Decorator<X> = <E = never, A = never>(
  source: Source<E, A>,
) => Guarded<E | Failed | Cancelled | X, A>

export interface ValidationError {
  readonly value: unknown
  readonly message?: string | undefined
  readonly context: readonly { readonly key: string; readonly type: { readonly name: string } }[]
}

/** The decoding interface of an io-ts codec. */
export interface Decoder<A> {
  decode(input: unknown): Either<readonly ValidationError[], A>
}

export interface Issue {
  readonly path?: readonly (PropertyKey | { readonly key: unknown })[] | undefined
}

export type Validated<A> =
  | { readonly value: A; readonly issues?: undefined }
  | { readonly issues: readonly Issue[] }

/** The validation interface of a Standard Schema, such as a zod or valibot schema. */
export interface StandardSchema<A> {
  readonly '~standard': { validate(input: unknown): Validated<A> | Promise<Validated<A>> }
}
