import type { Either, Left, Right } from 'fp-ts/lib/Either.js'
import { isObject, getPropertySafely, getTag, type ErrorHints, type Failed } from './errors.ts'

export type Result = Either<unknown, unknown>

export const left = <E>(error: E): Left<E> => ({ _tag: 'Left', left: error })

export const right = <A>(value: A): Right<A> => ({ _tag: 'Right', right: value })

/** Replaces a successful result while its outcome is deferred, so that an unused stream can be garbage collected. */
export const STREAMED: Result = /* @__PURE__ */ right(undefined)

/** Whether `value` has exactly the two keys of an Either. An object with more keys is data. */
export const isEither = (value: unknown): value is Result => {
  if (!isObject(value)) return false
  const tag = getTag(value)
  const hasContent = tag === 'Right' ? 'right' in value : tag === 'Left' && 'left' in value
  return hasContent && Object.keys(value).length === 2
}

/** Returns an Either unchanged, and wraps any other value in a `Right`. */
export const toResult = (value: unknown): Result => (isEither(value) ? value : right(value))

const defects = new WeakSet<Result>()

/**
 * Wraps `failure` in a result that error handlers skip, for a handler that threw or an invalid call option. It rejects
 * the call, unless an enclosing layer whose type includes `Failed` converts it to an ordinary error.
 */
export const defect = (failure: Failed & ErrorHints): Result => {
  const result = left(failure)
  defects.add(result)
  return result
}

export const isDefect = (result: Result): result is Left<Failed> => defects.has(result)

/** Returns the error of `result`, or `undefined` if it is a `Right`. */
export const getError = (result: Result): unknown => (result._tag === 'Left' ? result.left : undefined)

/** Returns the error of a `Left`, or the value of a `Right`. */
export const getContent = (result: Result): unknown => (result._tag === 'Left' ? result.left : result.right)

/** Whether `value` is a Response of any `fetch` implementation. The `text` method distinguishes it from data. */
export const isResponse = (value: unknown): value is Response => {
  try {
    // Test with `in` first: a proxy that throws on reading an unknown key rarely traps `in`.
    return isObject(value) && 'bodyUsed' in value && typeof getPropertySafely(value, 'text') === 'function'
  } catch {
    return false
  }
}

export const isIterable = (value: unknown): value is Iterable<unknown> =>
  typeof getPropertySafely(value, Symbol.iterator) === 'function'

export const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> =>
  typeof getPropertySafely(value, Symbol.asyncIterator) === 'function'
