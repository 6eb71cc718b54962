import type { Either } from 'fp-ts/lib/Either.js'
import type { Cancelled, Failed } from '../../core/errors.ts'
import { getAsyncContext, runWithContext } from '../../core/execution/async-context.ts'
import { createAttemptStep, type Attempt } from '../../core/execution/attempt.ts'
import { DEFAULT_DISPOSER, isAcquiring, type ResultCallback, type Step } from '../../core/execution/scope.ts'
import { createTask, getStep, runCall } from '../../core/execution/task.ts'
import {
  getOwnedResources,
  isUnread,
  transferOwnership,
  type Resource,
} from '../../core/lifetime/resource-ownership.ts'
import { right, toResult, type Result } from '../../core/result.ts'
import type { CallOptions, Guarded } from '../../core/types.ts'
import { recordFallback } from '../../decorators/cache/fallback.ts'
import { createContinuingDisposer } from './acquisition.ts'
import { getHooks, replaceHooks } from './interceptor.ts'
import { rethrowsDefects, throwIfDefect } from './rethrowing-task.ts'

/**
 * Creates an fp-ts ReaderTaskEither, whose task runs with the `callOptions` of its environment, or else its `signal`.
 * @param createTaskFromEnv Returns the task for an environment.
 */
export const toReaderTaskEither =
  <Env extends Pick<CallOptions, 'signal'> & { readonly callOptions?: CallOptions }, E, A>(
    createTaskFromEnv: (env: Env) => Guarded<E, A>,
  ) =>
  (env: Env) =>
  (): Promise<Either<E, A>> =>
    createTaskFromEnv(env)(env.callOptions ?? { signal: env.signal })

type Combinator = (task: () => Promise<Result>) => () => Promise<Result>

const createCombinatorStep =
  (combinator: Combinator, inner: Step, transform: (result: Result) => Result): Step =>
  (scope, done) => {
    const outerCall = getHooks(scope.context).parentCall
    const parentCall: { runAsChild: ((step: Step, done: ResultCallback) => void) | undefined } = {
      runAsChild: undefined,
    }
    let resources: Resource[] = []
    const collectResources =
      (step: Step): Step =>
      (childScope, complete) =>
        step(childScope, (result) => {
          if (result._tag === 'Right')
            resources = [...resources.filter(isUnread), ...getOwnedResources(result.right)]
          complete(result)
        })
    // In a bracket's `acquire`, the combinator is applied again to a late value of `inner`.
    const disposer = isAcquiring(scope)
      ? createContinuingDisposer(scope, (value) =>
          createCombinatorStep(combinator, (_scope, complete) => complete(right(value)), transform),
        )
      : DEFAULT_DISPOSER
    let innerResult: Result | undefined
    const innerCall: Step = (childScope, complete) => {
      childScope.context = replaceHooks(childScope.context, { parentCall: outerCall })
      childScope.disposer = disposer
      collectResources(inner)(childScope, (result) => complete((innerResult = result)))
    }

    const runCombinator = async (attempt: Attempt): Promise<unknown> => {
      parentCall.runAsChild = (step, complete) =>
        attempt.runChildCall(collectResources(step), getAsyncContext(), complete)
      try {
        return await combinator(() => runCall(innerCall, attempt).then(transform))()
      } finally {
        // Calls that start later are independent, unless this call was interrupted.
        if (!scope.interruption) parentCall.runAsChild = undefined
      }
    }
    const context = replaceHooks(scope.context, { parentCall })
    runWithContext(context, createAttemptStep(runCombinator, toResult), scope, (result) => {
      transferOwnership(resources, result)
      if (result._tag === 'Right' && innerResult?._tag === 'Left') recordFallback(scope, innerResult.left)
      done(result)
    })
  }

/**
 * Applies an fp-ts TaskEither combinator to a task. Each task that starts inside it is a child call of this call.
 * @param combinator Any function from a TaskEither to a TaskEither.
 */
export const through =
  <E = never, A = never, E2 = never, B = never>(
    combinator: (task: () => Promise<Either<E, A>>) => () => Promise<Either<E2, B>>,
  ) =>
  (task: Guarded<E, A>): Guarded<E2 | Failed | Cancelled, B> =>
    createTask(
      createCombinatorStep(
        combinator as Combinator,
        getStep(task),
        rethrowsDefects(task) ? throwIfDefect : (result) => result,
      ),
    )
