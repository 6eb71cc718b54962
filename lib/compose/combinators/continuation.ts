import type { Either } from 'fp-ts/lib/Either.js'
import { invalidateClassification } from '../../core/classification/classification-cache.ts'
import { failed, getPropertySafely, type Cancelled, type Failed } from '../../core/errors.ts'
import { runInContext } from '../../core/execution/async-context.ts'
import { createAttemptStep } from '../../core/execution/attempt.ts'
import { isAcquiring, type ResultCallback, type Scope, type Step } from '../../core/execution/scope.ts'
import { runStackSafe } from '../../core/execution/stack-depth.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import {
  adjustBorrowCount,
  getOwnedResources,
  transferOwnership,
} from '../../core/lifetime/resource-ownership.ts'
import { left, right, toResult, type Result } from '../../core/result.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { createContinuingDisposer } from './acquisition.ts'
import { makeUninterruptible } from './uninterruptible.ts'

/** Maps a result to another result, or to the step that runs next. */
type Continuation = (result: Result) => Result | Step

/** Bounds the stack while a recursion through `flatMap` returns. A tail call reuses its `done`, so loops use no memory. */
const makeStackSafe = (done: ResultCallback & { isStackSafe?: true }): ResultCallback => {
  if (done.isStackSafe) return done
  const stackSafeDone = (result: Result): void => runStackSafe(() => done(result))
  stackSafeDone.isStackSafe = true
  return stackSafeDone
}

/** Borrows the resources of `input` until `done` is called, and then transfers them to its result. */
const withOwnershipTransfer = (input: Result, done: ResultCallback): ResultCallback => {
  const resources = input._tag === 'Right' ? getOwnedResources(input.right) : []
  if (resources.length === 0) return done
  adjustBorrowCount(resources, 1)
  return (result) => {
    adjustBorrowCount(resources, -1)
    transferOwnership(resources, result)
    done(result)
  }
}

/** Calls `continuation`, which contains user code, with `input`, and runs the step that it may return. */
export const runContinuation = (
  continuation: Continuation,
  input: Result,
  scope: Scope,
  done: ResultCallback,
): void => {
  const complete = withOwnershipTransfer(input, done)
  let next: Result | Step
  try {
    next = runInContext(scope.context, continuation, input)
  } catch (cause) {
    next = left(failed(cause))
  }
  scope.resume()
  if (typeof next === 'function') return next(scope, makeStackSafe(complete))
  if (next !== input) invalidateClassification(next)
  complete(next)
}

/** In a bracket's `acquire`, every value of `inner`, however late, is continued into a resource that can be released. */
const runAcquireContinuation = (
  inner: Step,
  continuation: Continuation,
  scope: Scope,
  done: ResultCallback,
): void => {
  const createRest =
    (input: Result): Step =>
    (restScope, complete) =>
      runContinuation(continuation, input, restScope, complete)
  const disposer = createContinuingDisposer(scope, (value) => createRest(right(value)))
  inner(Object.assign(scope.fork(), { disposer }), (result) =>
    (result._tag === 'Right' ? makeUninterruptible(createRest(result)) : createRest(result))(scope, done),
  )
}

export const createSequenceStep =
  (inner: Step, continuation: Continuation): Step =>
  (scope, done) =>
    runStackSafe(() =>
      isAcquiring(scope)
        ? runAcquireContinuation(inner, continuation, scope, done)
        : inner(scope, (result) => runStackSafe(() => runContinuation(continuation, result, scope, done))),
    )

/** Creates a task that runs `source` and then `continuation`. */
export const continueWith = <E, A, E2, B>(
  source: Source<E, A>,
  continuation: (result: Either<E | Failed | Cancelled, A>) => Result | Step,
): Guarded<E2, B> => createTask(createSequenceStep(getStep(source), continuation as Continuation))

/** Converts a value to a result, and a promise to the step that awaits it. */
export const toResultOrStep = (value: unknown): Result | Step => {
  if (typeof getPropertySafely(value, 'then') !== 'function') return toResult(value)
  const promise = Promise.resolve(value)
  // The step does not run if the call is interrupted, and a rejection would then be unhandled.
  promise.catch(() => {})
  return createAttemptStep(() => promise, toResult)
}
