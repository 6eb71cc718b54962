import type { Priority } from '../concurrency/priority.ts'
import type { AttemptToken } from '../idempotency/attempt-group.ts'
import { closeResources } from '../lifetime/resource-ownership.ts'
import { left, type Result } from '../result.ts'
import { now } from '../time/clock.ts'
import type { Cost } from '../types.ts'
import type { Interruptible, Interruption } from './interruption.ts'
import { runStackSafe } from './stack-depth.ts'
import type { WaitNode } from './wait-graph.ts'

export type ResultCallback = (result: Result) => void

/** One layer of a call. It calls `done` exactly once and never throws. */
export type Step = (scope: Scope, done: ResultCallback) => void

/**
 * The immutable record that links a task to the call that runs it, across user code that passes no arguments on.
 * Long-lived objects such as sockets retain it, so each field releases its call when that call ends.
 */
export interface AsyncContext {
  /** The innermost attempt of a retry or hedge. */
  readonly attemptToken: AttemptToken | undefined
  /** Set inside a `through` or a bracket. */
  readonly interceptor: CallInterceptor | undefined
  /** The enclosing cache load or batch. */
  readonly waitNode: WaitNode | undefined
  /** The instances of which an enclosing call holds a scarce permit, each with a function that releases it early. */
  readonly permits?: ReadonlyMap<object, (() => void) | undefined> | undefined
}

/** Takes part in each call that starts inside a `through` or a bracket. Only they create one, so other bundles omit it. */
export interface CallInterceptor {
  wrapStep(step: Step): Step
  /** Runs `step` as a child call if it is inside a running `through`, and returns whether it did. */
  runAsChild(step: Step, done: ResultCallback): boolean
  /** Returns the part that a shared execution inherits from its initiator. */
  share(): CallInterceptor
}

/** The values that reach every decorator of a call and every child call. */
export interface CallSettings {
  readonly attempt: number
  readonly priority: Priority | undefined
  readonly waitForReady: boolean
  /** The caller's option. */
  readonly timeoutMs?: number
  readonly tenant?: string | number
  readonly cost?: Cost
  /** Set inside a rate limiter. */
  readonly usageMeter?: UsageMeter
  /** Set for an item of `traverseStream`. */
  readonly batchItem?: BatchItem
}

/** What a call tells the rate limiters whose permits it holds. */
export interface UsageMeter {
  /** A user function has started, or the call has joined a shared execution, so a request may have been sent. */
  recordSend(): void
  /** Replaces the previous report of `reporter`. */
  reportCost(cost: Cost, reporter: object): void
  /** Passes on the headers of a response that the result of the call may not show. */
  reportHeaders(headers: Headers): void
}

/** What the decorators of a call tell the batch that runs it. */
export interface BatchItem {
  /** The call waits for a server's delay, a rate limit or the next poll, none of which is an outage. */
  onDelay(delayMs: number): void
  hasMoreItems(): boolean
  /** Lets another item run in place of this one. The returned function calls `next` once this one may run again. */
  yieldPermit(): (next: () => void) => void
}

/** Receives the results that no caller will see: late, retried or lost to a hedge. */
export interface Disposer {
  dispose(result: Result): void
  /** Set in a bracket's `acquire`, where every value is a resource. Runs the step of a user function. */
  readonly runAcquisition?: (step: Step, scope: Scope, done: ResultCallback) => void
}

export interface TimeLimit {
  readonly expiresAt: number
  /** The option of the time limiter that set it, or `undefined` for the caller's own timeout. */
  readonly timeoutMs: number | undefined
  /** Whether queue time postpones the expiry, as it does for a call with `waitForReady`. */
  readonly excludesQueueTime?: boolean
}

/** The state of a scope when a call entered a layer. */
export interface CallStart {
  readonly time: number
  /** A reading of `getExecutionTime`. */
  readonly executionTime: number
  /** Streams with a higher `sequenceNumber` belong to the call. */
  readonly sequenceNumber: number
}

export type RecordOutcome = (scope: Scope, result: Result, start: CallStart) => void

/** The streams that a scope has returned and that have not ended. Only a stream creates one, so other bundles omit its code. */
export interface OpenStreams extends Interruptible {
  readonly size: number
  has(stream: Interruptible): boolean
  add(stream: Interruptible): void
  delete(stream: Interruptible): void
  /** Calls `next` once all have ended. Until then `signal`, if given, also closes them for a late reader. */
  onEnded(next: () => void, signal?: AbortSignal): void
  /**
   * Defers the outcome of a successful call that returned streams, and returns whether it did. `recordOutcome` is called
   * when the streams have ended or after `maxDeferralMs`, with a `start` that gives the duration up to the result.
   * A value is no success if `isFailure` returns true for it or throws.
   */
  deferOutcome(
    result: Result,
    start: CallStart,
    recordOutcome: RecordOutcome,
    maxDeferralMs?: number,
    isFailure?: (value: unknown) => boolean,
  ): boolean
}

/** The work that was started in a scope and continues after the scope has returned its result. */
export interface PendingWork {
  /**
   * Abandoned attempts and child calls, stream sources that are closing, shared executions and releases. A child scope
   * that has any of those counts as one.
   */
  orphanCount: number
  streams?: OpenStreams
  /** Called once, when `orphanCount` next falls to 0. */
  readonly listeners: (() => void)[]
}

export const ROOT_CONTEXT: AsyncContext = {
  attemptToken: undefined,
  interceptor: undefined,
  waitNode: undefined,
}

export const DEFAULT_DISPOSER: Disposer = { dispose: closeResources }

const DEFAULT_SETTINGS: CallSettings = { attempt: 1, priority: undefined, waitForReady: false }

/**
 * A node in the cancellation tree: a call, or the part of one inside a decorator. It implements interruption. Timing
 * (scope-timing.ts) and pending work (pending-work.ts) keep their state here, and allocate it on first use.
 */
export class Scope implements Interruptible {
  declare parent: Scope | undefined
  /** Whether it may outlive `parent`. It then shares no deadline, queue time or stream with `parent`. */
  isDetached = false
  interruption: Interruption | undefined
  declare context: AsyncContext
  declare settings: CallSettings
  disposer: Disposer = DEFAULT_DISPOSER
  timeLimit: TimeLimit | undefined
  /** Set for a child call. */
  cachedDeadline: { readonly time: number; readonly version: number } | undefined
  /** The operations of this scope that wait in this library's queues or backoffs. */
  waiterCount = 0
  /** The sum of the end times of the intervals with a waiter, less the sum of their start times. */
  queueBalanceMs = 0
  pendingWork: PendingWork | undefined
  #operation: Interruptible | undefined
  #time: number | undefined

  constructor(parent?: Scope, context: AsyncContext = parent?.context ?? ROOT_CONTEXT) {
    this.parent = parent
    this.context = context
    this.settings = parent?.settings ?? DEFAULT_SETTINGS
  }

  /** Returns the time. The clock is read once for all the layers that run between two calls of `resume`. */
  now(): number {
    return (this.#time ??= now())
  }

  /** Makes `operation` the target of an interruption, until `resume`. */
  waitOn(operation: Interruptible): void {
    if (this.interruption) operation.interrupt(this.interruption)
    else this.#operation = operation
  }

  /** Ends a wait and invalidates the cached time. Pass `fork` to reuse the time that it has read. */
  resume(fork?: Scope): void {
    this.#operation = undefined
    this.#time = fork && fork.#time
  }

  /** Waits on a new inner scope that produces this scope's result, and can be interrupted separately. */
  fork(): Scope {
    const fork = new Scope(this)
    fork.#time = this.#time
    fork.disposer = this.disposer
    fork.interruption = this.interruption
    return (this.#operation = fork)
  }

  interrupt(interruption: Interruption): void {
    if (this.interruption) return
    const operation = this.#operation
    this.interruption = interruption
    this.resume()
    this.pendingWork?.streams?.interrupt(interruption)
    if (operation instanceof Scope) runStackSafe(() => operation.interrupt(interruption))
    else operation?.interrupt(interruption)
  }
}

/** Returns `scope` or its nearest ancestor that satisfies `predicate`. */
export const findAncestor = (scope: Scope, predicate: (node: Scope) => unknown): Scope | undefined => {
  let node: Scope | undefined = scope
  while (node && !predicate(node)) node = node.parent
  return node
}

/** Whether the value that `scope` produces is, or becomes, the resource of a bracket. */
export const isAcquiring = (scope: Scope): boolean => scope.disposer.runAcquisition !== undefined

/** Returns `result`, or the interruption that caused it, such as the `TimedOut` of an outer time limiter. */
export const getEffectiveResult = (scope: Scope, result: Result): Result =>
  scope.interruption ? left(scope.interruption) : result
