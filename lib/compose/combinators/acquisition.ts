import { cancelled } from '../../core/errors.ts'
import { runWithContext } from '../../core/execution/async-context.ts'
import { Scope, type Disposer, type ResultCallback, type Step } from '../../core/execution/scope.ts'
import { AttemptGroup, AttemptToken } from '../../core/idempotency/attempt-group.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import { left, right, type Result } from '../../core/result.ts'
import { runAfterMicrotasks } from '../../core/time/timer.ts'
import { replaceHooks } from './interceptor.ts'
import { runDetached } from './uninterruptible.ts'

/**
 * In a bracket's `acquire`, a value can arrive after a time limiter or hedge has given up on it. Such a late value is
 * not necessarily the resource, so it is passed through the rest of `acquire`, whose result is then released.
 */

/** Creates a disposer that passes every undelivered value to `onValue`. */
export const createAcquireDisposer = (onValue: (value: unknown) => void): Disposer => ({
  dispose: (result) => (result._tag === 'Right' ? onValue(result.right) : closeResources(result)),
  runAcquisition,
})

/** The method, receiver and arguments of each call of a `@guarded` method, which creates a new step every time. */
type MethodStep = Step & { readonly invocation?: readonly unknown[] }

/** Returns a copy of `step` that a replay recognizes by `invocation`. */
export const createMethodStep = (step: Step, invocation: readonly unknown[]): MethodStep =>
  Object.assign<Step, object>((scope, done) => step(scope, done), { invocation })

const isSameCall = (first: MethodStep, second: MethodStep): boolean =>
  first === second ||
  (first.invocation !== undefined &&
    first.invocation.length === second.invocation?.length &&
    first.invocation.every((item, index) => Object.is(item, second.invocation![index])))

const reportUnreleasedValue = (value: unknown): void => {
  closeResources(right(value))
  logCallbackError(
    new Error(
      'bracket cannot release a value that arrived late, because acquire did not run the same task again. ' +
        'Pass the task itself as acquire, or put its time limiter or hedge around the bracket.',
    ),
  )
}

/** Preserves the context and the disposer of `scope`, which a retry may have replaced when a late value arrives. */
const snapshotScope = (scope: Scope): Scope => Object.assign(new Scope(scope), { disposer: scope.disposer })

/** Runs `rest` in the background, and passes its result to the disposer of `owner`. */
const continueInBackground = (rest: Step, owner: Scope): void =>
  runDetached(rest, owner, (result) => owner.disposer.dispose(result))

/** Creates a disposer that continues each undelivered value with `createRest(value)`. */
export const createContinuingDisposer = (scope: Scope, createRest: (value: unknown) => Step): Disposer => {
  const owner = snapshotScope(scope)
  return createAcquireDisposer((value) => continueInBackground(createRest(value), owner))
}

/** Runs `attemptStep`, and lets `replace` wrap the first call that its function starts before any timer or I/O. */
const interceptFirstCall =
  (attemptStep: Step, replace: (step: Step) => Step): Step =>
  (scope, done) => {
    const acquisition: { interceptCall: ((step: Step) => Step) | undefined } = {
      interceptCall(step) {
        stopIntercepting()
        return replace(step)
      },
    }
    const stopIntercepting = (): void => (acquisition.interceptCall = undefined)
    const timer = runAfterMicrotasks(stopIntercepting)
    runWithContext(replaceHooks(scope.context, { acquisition }), attemptStep, scope, (result) => {
      stopIntercepting()
      timer?.cancel()
      done(result)
    })
  }

/**
 * The code between a user function and a task that it calls cannot be resumed. So for a late value of that task, the
 * function is replayed with the value as the task's result. So that the replay repeats no I/O, the task must be the
 * function's first call, and both must have failed. The replay has a revoked token. If its first call is another
 * one, the function may have taken another branch, in which the value is not the resource.
 */
function runAcquisition(attemptStep: Step, scope: Scope, done: ResultCallback): void {
  const createReplay =
    (firstStep: Step, value: unknown): Step =>
    (replayScope, onReplayed) => {
      const attemptToken = Object.assign(new AttemptToken(new AttemptGroup()), { isRevoked: true })
      let isDelivered = false
      const substitute =
        (step: Step): Step =>
        (_scope, complete) => {
          isDelivered = isSameCall(firstStep, step)
          complete(isDelivered ? right(value) : left(cancelled('The replay of acquire ran another task')))
        }
      runWithContext(
        { ...replayScope.context, attemptToken },
        interceptFirstCall(attemptStep, substitute),
        replayScope,
        (result) => {
          if (!isDelivered) reportUnreleasedValue(value)
          onReplayed(result)
        },
      )
    }
  const owner = snapshotScope(scope)
  const functionResult = Promise.withResolvers<Result>()
  const replayLateValues =
    (step: Step): Step =>
    (callScope, complete) => {
      const callResult = Promise.withResolvers<Result>()
      callScope.disposer = createAcquireDisposer(async (value) => {
        const results = await Promise.all([callResult.promise, functionResult.promise])
        if (results.every(({ _tag }) => _tag === 'Left'))
          continueInBackground(createReplay(step, value), owner)
        else closeResources(right(value))
      })
      step(callScope, (result) => {
        callResult.resolve(result)
        complete(result)
      })
    }
  interceptFirstCall(attemptStep, replayLateValues)(scope, (result) => {
    functionResult.resolve(result)
    done(result)
  })
}
