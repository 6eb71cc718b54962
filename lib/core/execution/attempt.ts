import { invalidateClassification } from '../classification/classification-cache.ts'
import { cancelled, failed, type Failed } from '../errors.ts'
import { isWithinAttempt } from '../idempotency/attempt-group.ts'
import { addOrphan, afterStreams, settleOrphan } from '../lifetime/pending-work.ts'
import { getStreamHandle } from '../lifetime/stream-handle.ts'
import { left, type Result } from '../result.ts'
import { sequence } from '../sequence.ts'
import { now } from '../time/clock.ts'
import type { Timer } from '../time/timer.ts'
import type { Context, Cost } from '../types.ts'
import { getAsyncContext, runInContext } from './async-context.ts'
import { setCallTimer } from './call-options.ts'
import {
  getAbortReason,
  isCallTimeout,
  toCancelledResult,
  type Interruptible,
  type Interruption,
} from './interruption.ts'
import { cacheDeadline, detachScope, getDeadline } from './scope-timing.ts'
import {
  isAcquiring,
  ROOT_CONTEXT,
  Scope,
  type AsyncContext,
  type ResultCallback,
  type Step,
  type UsageMeter,
} from './scope.ts'
import { runStackSafe } from './stack-depth.ts'

/** The key under which a `Context`, a spread copy of it and its `signal` refer to their attempt. */
export const ATTEMPT: unique symbol = Symbol()

export interface AttemptCarrier {
  [ATTEMPT]?: Attempt
}

/** A running child call. `isOrphan` and `timer` are set when it outlives the function that started it. */
interface ChildCall {
  readonly scope: Scope
  isOrphan?: boolean | undefined
  timer?: Timer | undefined
}

/** One run of a user function. It is also the `Context` that the function receives. */
export class Attempt implements Context, Interruptible {
  declare readonly attempt: number
  declare readonly [ATTEMPT]: Attempt
  readonly #scope: Scope
  /** A copy, because a retry replaces `scope.context` while this attempt may still be running. */
  readonly #context: AsyncContext
  readonly #usageMeter: UsageMeter | undefined
  readonly #sequenceNumber = sequence.last
  /** Undefined once the function has settled without an interruption. */
  #done: ResultCallback | undefined
  #isOrphaned = false
  #interruption: Interruption | undefined
  #controller: AbortController | undefined
  #children: Set<ChildCall> | undefined

  constructor(scope: Scope, done: ResultCallback) {
    this.attempt = scope.settings.attempt
    this[ATTEMPT] = this
    this.#scope = scope
    this.#context = scope.context
    this.#usageMeter = scope.settings.usageMeter
    this.#done = done
    this.#usageMeter?.recordSend()
  }

  get scope(): Scope {
    return this.#scope
  }

  // Created on first use, since most functions never read it.
  get signal(): AbortSignal {
    const signal: AbortSignal & AttemptCarrier = (this.#controller ??= new AbortController()).signal
    signal[ATTEMPT] = this
    if (this.#interruption) this.#controller.abort(getAbortReason(this.#interruption))
    return signal
  }

  // A getter, so that it can be destructured.
  get remainingMs(): () => number {
    return () => (this.#done ? Math.max(0, getDeadline(this.#scope) - now()) : Infinity)
  }

  get reportCost(): (cost: Cost) => void {
    return (cost) => this.#usageMeter?.reportCost(cost, this)
  }

  /**
   * Returns the record for a child call. The current record is more specific if this attempt started a retry of its
   * own. Any other attempt token in it belongs to another call, whose context a job queue or a pool has retained.
   */
  getChildContext(): AsyncContext {
    const current = getAsyncContext()
    const [token, ownToken] = [current.attemptToken, this.#context.attemptToken]
    const isOwn =
      token === ownToken
        ? current !== ROOT_CONTEXT
        : token && token.sequenceNumber > this.#sequenceNumber && isWithinAttempt(token, ownToken)
    return isOwn ? current : this.#context
  }

  /** Runs a call that shares the deadline and the cancellation of this attempt. */
  runChildCall(step: Step, context: AsyncContext, done: ResultCallback): void {
    const scope = new Scope(this.#scope, context)
    const child: ChildCall = { scope }
    const children = (this.#children ??= new Set()).add(child)
    if (this.#done) cacheDeadline(scope)
    else this.#moveToBackground(child)
    scope.interruption = this.#interruption
    step(scope, (result) => {
      child.timer?.cancel()
      if (child.isOrphan) afterStreams(scope, () => settleOrphan(scope))
      children.delete(child)
      done(result)
    })
  }

  interrupt(interruption: Interruption): void {
    this.#isOrphaned = true
    addOrphan(this.#scope)
    // A cancelled child call would not deliver its resource to the function that awaits it.
    if (isAcquiring(this.#scope)) this.#children = undefined
    this.abort(interruption)
    this.#done?.(toCancelledResult(interruption))
  }

  /** Aborts the signal and the child calls. After the function has settled, this only closes its stream. */
  abort(cause: Interruption): void {
    // No caller waits for the result of a child call, so the child gets no fallback for the call timeout.
    const interruption = isCallTimeout(cause) ? cancelled(cause.reason) : cause
    this.#interruption ??= interruption
    this.#children?.forEach(({ scope }) => runStackSafe(() => scope.interrupt(interruption)))
    this.#controller?.abort(getAbortReason(interruption))
  }

  settle(result: Result): void {
    const scope = this.#scope
    invalidateClassification(result)
    if (this.#isOrphaned) {
      scope.disposer.dispose(result)
      return settleOrphan(scope)
    }
    const done = this.#done!
    // A stream retains its attempt, which must not retain the promise of that stream.
    this.#done = undefined
    if (this.#children)
      for (const child of this.#children) this.#moveToBackground(child, result._tag === 'Left')
    if (result._tag === 'Right') getStreamHandle(result.right)?.addToOwner(scope)
    scope.resume()
    done(result)
  }

  /** A child call that outlives a failure, as in `Promise.all`, is an orphan. After a success it is background work. */
  #moveToBackground(child: ChildCall, isOrphan?: boolean): void {
    const { scope } = child
    const { waitForReady, timeoutMs } = this.#scope.settings
    child.isOrphan = isOrphan
    if (isOrphan) addOrphan(scope)
    detachScope(scope)
    // Without orphans it drops its parent too, or a polling loop would retain every round.
    if (!scope.pendingWork?.orphanCount) scope.parent = undefined
    // It has inherited `waitForReady`, and would otherwise wait without the limit that the caller set on waiting.
    if (waitForReady && timeoutMs) child.timer = setCallTimer(scope, timeoutMs, now())
  }
}

/**
 * Creates the innermost step of a call.
 * @param source The user function.
 * @param convertValue Converts the value that `source` resolves to.
 * @param convertCause Converts the value that `source` throws or rejects with.
 */
export const createAttemptStep = (
  source: (context: Attempt) => unknown,
  convertValue: (value: unknown) => Result,
  convertCause: (cause: unknown) => Failed = failed,
): Step => {
  function onRejected(this: Attempt, cause: unknown): void {
    this.settle(left(convertCause(cause)))
  }
  function onFulfilled(this: Attempt, value: unknown): void {
    let result: Result
    try {
      result = convertValue(value)
    } catch (cause) {
      result = left(failed(cause))
    }
    this.settle(result)
  }
  const runAttempt: Step = (scope, done) => {
    const attempt = new Attempt(scope, done)
    let promise: unknown
    scope.waitOn(attempt)
    try {
      promise = runInContext(scope.context, source, attempt)
    } catch (cause) {
      promise = Promise.reject(cause)
    }
    // Two bound functions take half the memory of two closures.
    Promise.resolve(promise).then(onFulfilled.bind(attempt), onRejected.bind(attempt))
  }
  return (scope, done) => {
    const { interruption, disposer } = scope
    if (interruption) done(toCancelledResult(interruption))
    else if (disposer.runAcquisition) disposer.runAcquisition(runAttempt, scope, done)
    else runAttempt(scope, done)
  }
}
