import { AsyncLocalStorage } from 'node:async_hooks'
import type { Step } from '../../core/execution/scope.ts'
import { taskHooks } from '../../core/execution/task.ts'
import { sequence } from '../../core/sequence.ts'

interface RequestState {
  readonly id: number
  readonly values: Map<unknown, unknown>
  /** False once the request has ended, and inside a task that another request created. */
  canShare: boolean
}

const requests = new AsyncLocalStorage<RequestState>()

/** A job queue may run a task in the async context of another request, with which it must then share nothing. */
const bindToCurrentRequest = (step: Step): Step => {
  const creatorId = requests.getStore()?.id
  if (!creatorId) return step
  return (scope, done) => {
    const request = requests.getStore()
    if (!request?.canShare || request.id === creatorId) step(scope, done)
    else requests.run({ ...request, canShare: false }, step, scope, done)
  }
}

/**
 * Runs a function, and all the async work that it starts, in a new request.
 * @param f If it returns a promise, the request ends when that promise settles.
 */
export const runInRequest = <A>(f: () => A): A => {
  const request: RequestState = { id: ++sequence.last, values: new Map(), canShare: true }
  taskHooks.onCreate = bindToCurrentRequest
  const value = requests.run(request, f)
  if (!(value instanceof Promise)) return value
  // A handler on `value` itself would hide an unhandled rejection. The new promise keeps methods such as `abort`.
  const promise = value.finally(() => (request.canShare = false))
  return Object.assign(promise, Object.fromEntries(Object.entries(value))) as A
}

/** Whether a task that runs now may use the cache and the batches of the current request. */
export const canShareInRequest = (): boolean => requests.getStore()?.canShare ?? false

/** Returns a getter for the current request's value, which `create` makes on first use. */
export const createRequestLocal =
  <A>(create: () => A): (() => A | undefined) =>
  () =>
    requests.getStore()?.values.getOrInsertComputed(create, () => create()) as A | undefined
