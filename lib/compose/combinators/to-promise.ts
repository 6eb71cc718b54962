import type { Either } from 'fp-ts/lib/Either.js'
import { runCall, getStep } from '../../core/execution/task.ts'
import type { CallOptions, Source } from '../../core/types.ts'
import { toError } from '../../core/classification/to-error.ts'

/** Returns the value of `result`, or throws its error. */
export const unwrapResult = <A>(result: Either<unknown, A>): A => {
  if (result._tag === 'Left') throw toError(result.left)
  return result.right
}

/**
 * Runs a task, and returns its value or throws its error. An `Error` is rethrown unchanged. Any other error is
 * wrapped in an `Error` with its `_tag` as `name` and the error as `cause`.
 * @param source The task to run.
 * @param options The signal, timeout and priority of the call.
 */
export const toPromise = async <E = never, A = never>(
  source: Source<E, A>,
  options?: CallOptions,
): Promise<A> => unwrapResult(await runCall<E, A>(getStep(source), options))
