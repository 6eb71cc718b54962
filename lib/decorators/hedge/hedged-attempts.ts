import { classifyResult, isSuccess } from '../../core/classification/classify-result.ts'
import { cancelled } from '../../core/errors.ts'
import { toCancelledResult, type Interruption } from '../../core/execution/interruption.ts'
import { Scope, type Step } from '../../core/execution/scope.ts'
import { AttemptToken, type AttemptGroup } from '../../core/idempotency/attempt-group.ts'
import { isNonRepeatable } from '../../core/idempotency/non-repeatable-result.ts'
import type { Result } from '../../core/result.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import type { Timer } from '../../core/time/timer.ts'

interface HedgingRules {
  readonly delayMs: number
  readonly maxAttempts: number
  /** Called before each attempt after the first. */
  authorizeAttempt(attempt: number): boolean
}

const HEDGE_CANCELLATION = cancelled('Another attempt won')

/** Starts `inner` again after each `delayMs`, until an attempt has a final result or no attempt is running. */
export const runHedgedAttempts = (
  inner: Step,
  scope: Scope,
  group: AttemptGroup,
  rules: HedgingRules,
  done: (result: Result, attempt: number) => void,
): void => {
  const running = new Map<Scope, AttemptToken>()
  let timer: Timer | undefined
  let failure: Result | undefined
  let isClosed = false

  /** Starts no more attempts, and revokes and interrupts every running one except `retainedAttempt`. */
  const cancelAttempts = (interruption: Interruption, retainedAttempt?: AttemptToken): void => {
    // If the call itself is interrupted, no attempt replaces the last one.
    const lastAttempt = scope.interruption && [...running.values()].at(-1)
    isClosed = true
    timer?.cancel()
    for (const [branch, token] of running) {
      if (token === retainedAttempt || !running.delete(branch)) continue
      if (token !== (group.owner ?? lastAttempt)) token.revoke()
      branch.interrupt(interruption)
    }
  }

  const end = (result: Result, attempt: number, interruption: Interruption = HEDGE_CANCELLATION): void => {
    // This comes first, because a listener of a cancelled attempt may cancel the call, and so call `end` again.
    scope.resume()
    cancelAttempts(interruption)
    if (failure && failure !== result) scope.disposer.dispose(failure)
    group.onOperationStart = undefined
    group.end()
    done(result, attempt)
  }

  const startAttempt = (attempt: number): void => {
    const token = new AttemptToken(group)
    const branch = new Scope(scope, { ...scope.context, attemptToken: token })
    branch.settings = { ...scope.settings, attempt: scope.settings.attempt + attempt - 1 }
    branch.disposer = scope.disposer
    running.set(branch, token)
    if (attempt < rules.maxAttempts)
      timer = setDeadlineTimer(rules.delayMs, branch.now(), () => {
        if (!group.hasStartedOperation && rules.authorizeAttempt(attempt + 1) && !isClosed)
          startAttempt(attempt + 1)
      })
    inner(branch, (result) => {
      if (!running.delete(branch)) return scope.disposer.dispose(result)
      const { outcomeClass } = classifyResult(result)
      if (
        isSuccess(result) ||
        outcomeClass === 'clientError' ||
        isNonRepeatable(result, token.sequenceNumber)
      )
        return end(result, attempt)
      // A dependency's failure is more informative than a local rejection.
      if (!failure || classifyResult(failure).outcomeClass === 'local') failure = result
      else scope.disposer.dispose(result)
      if (running.size === 0) end(failure, attempt)
      else token.revoke()
    })
  }

  // A shared execution can start an operation for an attempt that has ended. The running attempts then continue.
  group.onOperationStart = () =>
    running.values().some((token) => token === group.owner) && cancelAttempts(HEDGE_CANCELLATION, group.owner)
  scope.waitOn({ interrupt: (interruption) => end(toCancelledResult(interruption), 1, interruption) })
  startAttempt(1)
}
