import { runWithContext } from '../execution/async-context.ts'
import type { Step } from '../execution/scope.ts'
import type { Semaphore } from './semaphore.ts'

/**
 * Lets the calls that start inside `step` find, in `context.permits`, that they run under a permit of `owner`. Without
 * it, `owner` could deny them the permit that the enclosing call holds, and neither call would ever succeed.
 */
export const exposePermit =
  (owner: object, step: Step, release?: () => void): Step =>
  (scope, done) => {
    const permits = new Map(scope.context.permits).set(owner, release)
    runWithContext({ ...scope.context, permits }, step, scope, (result) => {
      permits.clear()
      done(result)
    })
  }

/** Releases the permit of `step` as soon as a call inside it has to wait for `semaphore`, so that they cannot deadlock. */
export const lendPermit =
  (semaphore: Semaphore, step: Step): Step =>
  (scope, done) => {
    let isHeld = true
    const release = (): void => {
      if (!isHeld) return
      isHeld = false
      semaphore.releasePermits()
    }
    exposePermit(
      semaphore,
      step,
      release,
    )(scope, (result) => {
      // The limiter releases a permit for each call that completes.
      if (!isHeld) semaphore.acquiredCount++
      isHeld = false
      done(result)
    })
  }
