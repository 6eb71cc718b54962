import type { Either } from 'fp-ts/lib/Either.js'
import { failed, type Cancelled, type ErrorHints, type Failed } from '../../core/errors.ts'
import { createAttemptStep } from '../../core/execution/attempt.ts'
import { createTask, validateSource } from '../../core/execution/task.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { callback, resolveOptions, validateOption, type Schema } from '../../core/instance/options.ts'
import { adjustBorrowCount, getOwnedResources, isBorrowed } from '../../core/lifetime/resource-ownership.ts'
import { isEither, right } from '../../core/result.ts'
import type { Context, Guarded } from '../../core/types.ts'
import { createRethrowingTask } from './rethrowing-task.ts'

/** The options of `fromPromise`. */
export interface FromPromiseOptions {
  /** Returns classification hints for the thrown `cause`. A hint that it omits is derived from `cause`. */
  readonly classify?: ((cause: unknown) => ErrorHints | undefined) | undefined
}

const fromPromiseSchema: Schema<Required<FromPromiseOptions>> = {
  kind: 'fromPromise',
  fields: { classify: { rule: callback } },
}

const createFailureMapper =
  (classify: (cause: unknown) => ErrorHints | undefined) =>
  (cause: unknown): Failed => {
    try {
      return { ...classify(cause), ...failed(cause) }
    } catch (error) {
      // If `classify` throws on an unexpected `cause`, log that error and return the original failure.
      logCallbackError(error)
      return failed(cause)
    }
  }

/**
 * Creates a task from an async function. The resolved value is always a success, even if it is an Either.
 * @param f The function to run for each attempt.
 * @param options The classifier of the errors that `f` throws.
 */
export const fromPromise = <A>(
  f: (context: Context) => PromiseLike<A>,
  options?: FromPromiseOptions,
): Guarded<Failed | Cancelled, A> => {
  validateSource(f)
  // `options` is an index when called as `array.map(fromPromise)`.
  const classify =
    typeof options === 'object' ? resolveOptions(fromPromiseSchema, options).classify : undefined
  return createTask(createAttemptStep(f, right, classify && createFailureMapper(classify)))
}

/**
 * Creates a task with a constant result.
 * @param result The Either that every call returns.
 */
export const fromEither = <E = never, A = never>(result: Either<E, A>): Guarded<E, A> => {
  validateOption('fromEither', 'result', result, { allowed: 'an Either', test: isEither })
  // The caller owns the resources in `result` and may reuse them. Mark them as borrowed, so that no call closes them.
  if (result._tag === 'Right')
    adjustBorrowCount(
      getOwnedResources(result.right).filter((resource) => !isBorrowed(resource)),
      1,
    )
  return createRethrowingTask((_scope, done) => done(result))
}

/**
 * Creates a task that always succeeds.
 * @param value The value that every call returns.
 */
export const of = <E = never, A = never>(value: A): Guarded<E, A> => fromEither(right(value))
