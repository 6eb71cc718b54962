import type { Either } from 'fp-ts/lib/Either.js'
import { cancelled, type Cancelled, type Failed } from '../../core/errors.ts'
import { bindAsyncContext } from '../../core/execution/async-context.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import {
  DEFAULT_DISPOSER,
  type AsyncContext,
  type ResultCallback,
  type Scope,
  type Step,
} from '../../core/execution/scope.ts'
import { runStackSafe } from '../../core/execution/stack-depth.ts'
import { createTask, getStep, validateSource } from '../../core/execution/task.ts'
import { AttemptToken } from '../../core/idempotency/attempt-group.ts'
import { FinalizerAttemptGroup } from '../../core/idempotency/finalizer-attempt-group.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { callback, validateOption } from '../../core/instance/options.ts'
import {
  addOrphan,
  hasPendingWork,
  onPendingWorkSettled,
  settleOrphan,
} from '../../core/lifetime/pending-work.ts'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import { right, type Result } from '../../core/result.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { createAcquireDisposer } from './acquisition.ts'
import { runContinuation } from './continuation.ts'
import { replaceHooks } from './interceptor.ts'
import { ResourceScope } from './resource-scope.ts'
import { makeUninterruptible, runDetached } from './uninterruptible.ts'

type Use = (resource: unknown) => Source<unknown, unknown>
type Release = (resource: unknown, result: Result) => Source<unknown, unknown>

/** Receives the result of a release that no caller waits for. */
const logFailure: ResultCallback = (result) => result._tag === 'Left' && logCallbackError(result.left)

/** Creates a step that calls `createSource`, which is user code, and runs the source. */
const createLazyStep =
  (createSource: () => Source<unknown, unknown>): Step =>
  (scope, done) =>
    runContinuation(() => getStep(createSource()), right(undefined), scope, done)

/** A release is no child call of a `through`, and can start a non-idempotent operation even in a replaced attempt. */
const createReleaseStep =
  (context: AsyncContext, createSource: () => Source<unknown, unknown>): Step =>
  (scope, done) => {
    const group = new FinalizerAttemptGroup(context.attemptToken)
    scope.context = replaceHooks(
      { ...context, attemptToken: new AttemptToken(group) },
      { parentCall: undefined },
    )
    scope.disposer = DEFAULT_DISPOSER
    createLazyStep(createSource)(scope, (result) => {
      group.end()
      if (result._tag === 'Right') closeResources(result)
      done(result)
    })
  }

const useAndRelease = (
  use: Use,
  release: Release,
  resource: unknown,
  scope: Scope,
  done: ResultCallback,
): void => {
  const { context } = scope
  const useScope = scope.fork()
  const resourceScope = new ResourceScope(useScope)
  useScope.context = replaceHooks(context, { resourceScope })
  const startRelease = (result: Result): Step => {
    resourceScope.close()
    return createReleaseStep(context, () => release(resource, result))
  }
  const releaseInBackground = bindAsyncContext((result: Result) => {
    runDetached(startRelease(result), scope, logFailure)
    settleOrphan(scope)
  })
  createLazyStep(() => use(resource))(useScope, (result) => {
    scope.resume()
    if (result._tag === 'Left') resourceScope.waitForRunningCalls()
    if (scope.interruption || hasPendingWork(useScope)) {
      addOrphan(scope)
      onPendingWorkSettled(useScope, () => releaseInBackground(result))
      return done(result)
    }
    makeUninterruptible(startRelease(result), logFailure)(scope, (releaseResult) => {
      if (releaseResult._tag === 'Left') scope.disposer.dispose(result)
      done(releaseResult._tag === 'Left' ? releaseResult : result)
    })
  })
}

const createBracketStep =
  (acquire: Step, use: Use, release: Release): Step =>
  (scope, done) => {
    if (scope.interruption) return done(toCancelledResult(scope.interruption))
    const { context } = scope
    const acquireScope = scope.fork()
    acquireScope.context = replaceHooks(context, { parentCall: undefined })
    acquireScope.disposer = createAcquireDisposer((resource) => {
      const result = toCancelledResult(scope.interruption ?? cancelled('The resource was not used'))
      runDetached(
        createReleaseStep(context, () => release(resource, result)),
        scope,
        logFailure,
      )
    })
    // The microtask bounds the stack of nested brackets.
    const onAcquired = bindAsyncContext((result: Result) => {
      scope.resume()
      if (result._tag === 'Left') return done(result)
      if (!scope.interruption) return useAndRelease(use, release, result.right, scope, done)
      acquireScope.disposer.dispose(result)
      done(toCancelledResult(scope.interruption))
    })
    runStackSafe(() => acquire(acquireScope, onAcquired))
  }

/**
 * Acquires a resource, uses it and releases it. Each acquired resource is released once, even if it arrives after a
 * timeout, and not before the work of `use` has settled.
 * @param acquire The source of the resource.
 * @param use Returns the source that uses the resource. Its result is the result of the call.
 * @param release Returns the source that releases the resource. It also receives the result of `use`.
 */
export const bracket = <E = never, A = never, E2 = never, B = never, E3 = never, C = never>(
  acquire: Source<E, A>,
  use: (resource: A) => Source<E2, B>,
  release: (resource: A, result: Either<NoInfer<E2> | Failed | Cancelled, NoInfer<B>>) => Source<E3, C>,
): Guarded<E | E2 | E3 | Failed | Cancelled, B> => {
  validateOption('bracket', 'use', use, callback)
  validateOption('bracket', 'release', release, callback)
  return createTask(createBracketStep(getStep(acquire), use as Use, release as Release))
}

/**
 * Runs a finalizer once the work of a task has settled, with any result, even if the call was cancelled before it started.
 * @param finalizer The source to run. If it fails, the call fails.
 */
export const ensuring = <E2 = never, B = never>(
  finalizer: Source<E2, B>,
): (<E = never, A = never>(source: Source<E, A>) => Guarded<E | E2 | Failed | Cancelled, A>) => {
  validateSource(finalizer)
  return (source) => {
    validateSource(source)
    return createTask((scope, done) =>
      runStackSafe(() =>
        useAndRelease(
          () => source,
          () => finalizer,
          undefined,
          scope,
          done,
        ),
      ),
    )
  }
}
