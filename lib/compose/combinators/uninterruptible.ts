import { detachScope } from '../../core/execution/scope-timing.ts'
import { Scope, type ResultCallback, type Step } from '../../core/execution/scope.ts'
import { suspendCall } from '../../core/execution/suspend.ts'
import { addOrphan, settleOrphan } from '../../core/lifetime/pending-work.ts'
import type { Result } from '../../core/result.ts'

/** Runs `step` in a scope that nothing interrupts. It is pending work of `owner`, and has the disposer of `owner`. */
export const runDetached = (step: Step, owner: Scope, done: ResultCallback): void => {
  const scope = detachScope(new Scope(owner))
  scope.disposer = owner.disposer
  addOrphan(scope)
  step(scope, (result) => {
    done(result)
    settleOrphan(scope)
  })
}

/**
 * Makes `step` run to completion. An interrupted caller still returns immediately, and `onUndelivered` then receives
 * the result. By default, the disposer does.
 */
export const makeUninterruptible =
  (step: Step, onUndelivered?: ResultCallback): Step =>
  (scope, done) => {
    const dispose = onUndelivered ?? ((result) => scope.disposer.dispose(result))
    let completed: Result | undefined
    const resume = suspendCall(scope, done, () => completed && dispose(completed), done)
    runDetached(step, scope, (result) =>
      scope.interruption ? dispose(result) : resume((completed = result)),
    )
  }
