import { AttemptToken } from '../idempotency/attempt-group.ts'
import { SharedAttemptGroup } from '../idempotency/shared-attempt-group.ts'
import { addOrphan, settleOrphan } from '../lifetime/pending-work.ts'
import { setOwnedResources } from '../lifetime/resource-ownership.ts'
import type { Result } from '../result.ts'
import { beginQueueWait, detachScope, endQueueWait, getExecutionTime } from './scope-timing.ts'
import { findAncestor, Scope, type AsyncContext, type ResultCallback, type Step } from './scope.ts'
import { suspendCall } from './suspend.ts'
import type { WaitNode } from './wait-graph.ts'

/** A single-flight execution, such as a cache load. It outlives any one waiter, and is cancelled with the last. */
export class SharedExecution {
  readonly waiters = new Map<Scope, ResultCallback>()
  readonly waitNode: WaitNode = {}
  declare readonly scope: Scope
  readonly #onEnd: (result?: Result) => void
  readonly #group = new SharedAttemptGroup(this.waiters)
  #isStarting = false

  /** `onEnd` receives the result before the waiters do, or no argument if all of them were interrupted. */
  constructor(initiator: Scope, onEnd: (result?: Result) => void) {
    const context: AsyncContext = {
      ...initiator.context,
      attemptToken: new AttemptToken(this.#group),
      interceptor: initiator.context.interceptor?.share(),
      waitNode: this.waitNode,
    }
    this.scope = detachScope(new Scope(initiator, context))
    this.#onEnd = onEnd
  }

  start(step: Step): void {
    // It holds the bulkhead permits of its initiator for as long as it runs.
    addOrphan(this.scope)
    this.#isStarting = true
    step(this.scope, (result) => this.#complete(result))
    this.#isStarting = false
  }

  /** Whether the call in `scope` is a child call of this execution, or is being started synchronously by it. */
  containsScope(scope: Scope): boolean {
    return this.#isStarting || findAncestor(scope, (node) => node === this.scope) !== undefined
  }

  /** Suspends the call in `scope` until the execution completes. */
  join(scope: Scope, done: ResultCallback): void {
    const { waiters } = this
    const joinedAt = scope.now()
    const executionTimeAtJoin = getExecutionTime(this.scope, joinedAt)
    const onInterrupt = (): void => {
      // The queue time of the execution since `joinedAt` is queue time of this call too.
      beginQueueWait(scope, joinedAt + getExecutionTime(this.scope, scope.now()) - executionTimeAtJoin)
      endQueueWait(scope, scope.now())
      if (!waiters.delete(scope) || waiters.size > 0) return
      this.#onEnd()
      this.scope.interrupt(scope.interruption!)
    }
    waiters.set(scope, suspendCall(scope, done, onInterrupt, done))
    scope.settings.usageMeter?.recordSend()
    const { attemptToken, waitNode } = scope.context
    this.#group.addMember(attemptToken)
    if (waitNode) (this.waitNode.dependents ??= new Set()).add(waitNode)
  }

  #complete(result: Result): void {
    const { scope, waiters } = this
    this.#group.complete(result._tag === 'Right' && !scope.interruption)
    if (scope.interruption) scope.disposer.dispose(result)
    else this.#onEnd(result)
    settleOrphan(scope)
    // A waiter that disposes of the error must not close a response in it for the other waiters.
    if (result._tag === 'Left' && waiters.size > 1) setOwnedResources(result.left, [])
    waiters.forEach((resume) => resume(result))
    waiters.clear()
    this.waitNode.dependents?.clear()
  }
}
