import { isTimeout } from '../errors.ts'
import { now } from '../time/clock.ts'
import { getAbortReason } from './interruption.ts'
import { findAncestor, type Scope } from './scope.ts'

/** A client that is sent the deadline times out by its own clock, up to this much earlier. */
const DEADLINE_MARGIN_MS = 5

/** Increases when a detachment or a queue wait may change a cached deadline. */
let deadlineVersion = 0

/** Returns the parent that shares its deadline and queue time with `scope`. */
const getTimingParent = (scope: Scope): Scope | undefined => (scope.isDetached ? undefined : scope.parent)

/** Returns the time up to `time` in which `scope` had a waiter. */
const getQueueMs = ({ queueBalanceMs, waiterCount }: Scope, time: number): number =>
  queueBalanceMs + (waiterCount && time)

/** Returns the expiry of the own time limit of `scope`, or `Infinity`. */
export const getExpiry = (scope: Scope): number =>
  (scope.timeLimit?.expiresAt ?? Infinity) +
  (scope.timeLimit?.excludesQueueTime ? getQueueMs(scope, now()) : 0)

const hasCachedDeadline = (scope: Scope): boolean => scope.cachedDeadline?.version === deadlineVersion

/** Returns the earliest expiry of the time limits around `scope`, or `Infinity`. */
export const getDeadline = (scope: Scope): number => {
  let deadline = Infinity
  for (let node: Scope | undefined = scope; node; node = getTimingParent(node)) {
    deadline = Math.min(deadline, getExpiry(node))
    if (hasCachedDeadline(node)) return Math.min(deadline, node.cachedDeadline!.time)
  }
  return deadline
}

/** Caches the deadline of a child call, unless a queue wait is postponing it, so that nested calls take linear time. */
export const cacheDeadline = (scope: Scope): void => {
  if (!findAncestor(scope, (node) => node.waiterCount || hasCachedDeadline(node))?.waiterCount)
    scope.cachedDeadline = { time: getDeadline(scope), version: deadlineVersion }
}

/** Returns the `timeoutMs` of the innermost time limiter around `scope`. */
export const getInnermostTimeoutMs = (scope: Scope): number | undefined =>
  findAncestor(scope, ({ timeLimit }) => timeLimit?.timeoutMs)?.timeLimit?.timeoutMs

/** Whether a call that ends now in `scope` has timed out. */
export const isDeadlineExceeded = (scope: Scope): boolean => {
  if (scope.interruption) return isTimeout(getAbortReason(scope.interruption))
  const deadline = getDeadline(scope)
  return deadline < Infinity && scope.now() > deadline - DEADLINE_MARGIN_MS
}

/** Copies the time limit of `inner` to `scope` and its ancestors that have timed out, for timeout attribution. */
export const propagateTimeout = (scope: Scope, inner: Scope): void => {
  const timeLimit = { expiresAt: getDeadline(inner), timeoutMs: inner.timeLimit?.timeoutMs }
  for (let node: Scope | undefined = scope; node && isDeadlineExceeded(node); node = getTimingParent(node)) {
    // An inner time limiter has already passed this limit on.
    if (node.timeLimit?.expiresAt === timeLimit.expiresAt && node.timeLimit.timeoutMs === timeLimit.timeoutMs)
      return
    node.timeLimit = timeLimit
  }
}

/** Reads a clock that stops while `scope` is in a queue wait. Only differences between readings have a meaning. */
export const getExecutionTime = (scope: Scope, time: number = scope.now()): number =>
  time - getQueueMs(scope, time)

/** Starts a wait that this library imposes, and that is therefore not attributed to the dependency. */
export const beginQueueWait = (scope: Scope, time: number = scope.now()): void => {
  deadlineVersion++
  for (let node: Scope | undefined = scope; node; node = getTimingParent(node))
    if (node.waiterCount++ === 0) node.queueBalanceMs -= time
}

export const endQueueWait = (scope: Scope, time: number = now()): void => {
  for (let node: Scope | undefined = scope; node; node = getTimingParent(node))
    if (--node.waiterCount === 0) node.queueBalanceMs += time
}

/** Lets `scope` outlive its parent, and ends the parent's share of its current queue waits. */
export const detachScope = (scope: Scope): Scope => {
  const parent = getTimingParent(scope)
  scope.isDetached = true
  deadlineVersion++
  if (parent) for (let count = scope.waiterCount; count > 0; count--) endQueueWait(parent)
  return scope
}
