import { annotateError } from '../../core/classification/classify-result.ts'
import { isNonIdempotentRequestError } from '../../core/classification/error-status.ts'
import { type Cancelled, type Failed } from '../../core/errors.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { callback, resolveOptions, type Schema } from '../../core/instance/options.ts'
import { runAtMostOnce } from '../../core/idempotency/at-most-once.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import type { AnyError, Callback, Guarded, Source } from '../../core/types.ts'

/** The options of `unrepeatable`. */
export interface UnrepeatableOptions {
  /** Whether `error` proves that the operation had no effect, so that it may start again. By default, no error does. */
  readonly hadNoEffect?: Callback<[error: AnyError], boolean> | undefined
}

const unrepeatableSchema: Schema<Required<UnrepeatableOptions>> = {
  kind: 'unrepeatable',
  fields: { hadNoEffect: { rule: callback } },
}

/**
 * Marks a non-idempotent operation. After it starts, no enclosing retry or hedge makes another attempt, regardless of
 * the layers between them.
 * @param source The operation.
 * @param options The predicate for errors after which it may start again.
 */
export const unrepeatable = <E = never, A = never>(
  source: Source<E, A>,
  options?: UnrepeatableOptions,
): Guarded<E | Failed | Cancelled, A> => {
  // `options` is an index when called as `array.map(unrepeatable)`.
  const hadNoEffect =
    typeof options === 'object' ? resolveOptions(unrepeatableSchema, options).hadNoEffect : undefined
  return createTask(
    runAtMostOnce(getStep(source), (result) => {
      try {
        if (result._tag === 'Right' || hadNoEffect?.(result.left as AnyError) !== true) return false
        // The predicate overrides the default rule for the error of a POST.
        if (isNonIdempotentRequestError(result.left)) annotateError(result.left, { repeatable: true })
        return true
      } catch (error) {
        logCallbackError(error)
        return false
      }
    }),
  )
}
