import { createFallbackStorage } from '../idempotency/context-fallback.ts'
import { ROOT_CONTEXT, type AsyncContext, type ResultCallback, type Scope, type Step } from './scope.ts'

type Storage = ReturnType<typeof createFallbackStorage<AsyncContext>>

const createStorage = (): Storage => {
  const hooks = globalThis.process?.getBuiltinModule?.('node:async_hooks')
  return hooks ? new hooks.AsyncLocalStorage<AsyncContext>() : createFallbackStorage()
}

const storage = /* @__PURE__ */ createStorage()

/** Returns the record of the user function that is running. */
export const getAsyncContext = (): AsyncContext => storage.getStore() ?? ROOT_CONTEXT

/**
 * Calls user code with `context` as its record. A step keeps the record in `scope.context` and never enters it, because
 * entering a new record costs about as much as the rest of a call.
 */
export const runInContext = <A, B>(context: AsyncContext, f: (argument: A) => B, argument: A): B =>
  context === getAsyncContext() ? f(argument) : storage.run(context, f, argument)

/** Runs `step` with `context` as the record of `scope`, and restores the previous record when it completes. */
export const runWithContext = (
  context: AsyncContext,
  step: Step,
  scope: Scope,
  done: ResultCallback,
): void => {
  const previous = scope.context
  scope.context = context
  step(scope, (result) => {
    scope.context = previous
    done(result)
  })
}

/**
 * Returns a one-shot trigger for `callback`, which runs a microtask later with the values that every
 * `AsyncLocalStorage` has now. A promise reaction captures them on all runtimes.
 */
export const bindAsyncContext = <A = void>(callback: (value: A) => void): ((value: A) => void) => {
  const { promise, resolve } = Promise.withResolvers<A>()
  void promise.then(callback)
  return resolve
}
