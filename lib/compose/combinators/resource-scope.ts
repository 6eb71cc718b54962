import type { Scope, Step } from '../../core/execution/scope.ts'
import { addOrphan, onPendingWorkSettled, settleOrphan } from '../../core/lifetime/pending-work.ts'
import { runAfterMicrotasks, setTimer } from '../../core/time/timer.ts'

/** A call without the `Context` of `use` may be unrelated, or may need the resource, so the wait for it is bounded. */
const MAX_WAIT_MS = 1000

/** Makes the calls that a bracket's `use` starts, through any code, pending work of the scope of `use`. */
export class ResourceScope {
  #scope: Scope | undefined
  #runningCount = 0
  #stopWaiting: (() => void) | undefined

  constructor(scope: Scope) {
    this.#scope = scope
  }

  trackCall(step: Step): Step {
    return (scope, done) => {
      this.#runningCount++
      step(scope, (result) => {
        const owner = this.#scope
        if (owner) {
          addOrphan(owner)
          onPendingWorkSettled(scope, () => settleOrphan(owner))
        }
        // The code that awaits this call may start another.
        if (--this.#runningCount === 0 && this.#stopWaiting)
          runAfterMicrotasks(() => this.#runningCount === 0 && this.#stopWaiting?.())
        done(result)
      })
    }
  }

  /** Counts the running calls as one orphan. Call it if `use` failed; after a success they are background work. */
  waitForRunningCalls(): void {
    if (this.#runningCount === 0) return
    const scope = this.#scope!
    addOrphan(scope)
    this.#stopWaiting = () => {
      this.#stopWaiting = undefined
      timer.cancel()
      settleOrphan(scope)
    }
    const timer = setTimer(MAX_WAIT_MS, this.#stopWaiting)
  }

  /** Drops the scope, which the async context would otherwise retain. */
  close(): void {
    this.#scope = undefined
  }
}
