import { PRIORITIES } from '../concurrency/priority.ts'
import { cancelled, createUsageFailure, isObject } from '../errors.ts'
import { keyRule } from '../instance/key.ts'
import { number, validateOption } from '../instance/options.ts'
import { defect } from '../result.ts'
import { setDeadlineTimer } from '../time/deadline-timer.ts'
import type { Timer } from '../time/timer.ts'
import type { CallOptions } from '../types.ts'
import { runWithSignal } from './abort-signal.ts'
import type { Scope, Step } from './scope.ts'

const timeoutRule = /* @__PURE__ */ number(-Infinity, Infinity, 'a number')

/** Interrupts the call in `scope` with the reason that `AbortSignal.timeout` has. */
const expireCall = (scope: Scope, timeoutMs: number): void => {
  const reason = new DOMException(`The call's timeoutMs of ${timeoutMs} expired`, 'TimeoutError')
  scope.interrupt({ ...cancelled(reason), timeoutMs })
}

export const setCallTimer = (scope: Scope, timeoutMs: number, startedAt: number): Timer | undefined =>
  setDeadlineTimer(timeoutMs, startedAt, () => expireCall(scope, timeoutMs))

/** Interrupts the call after `timeoutMs`, and sets its deadline. */
const applyCallTimeout =
  (timeoutMs: number, step: Step): Step =>
  (scope, done) => {
    try {
      validateOption('resilience-ts', 'timeoutMs', timeoutMs, timeoutRule)
    } catch (error) {
      return done(defect(createUsageFailure(error as Error)))
    }
    if (timeoutMs <= 0) expireCall(scope, timeoutMs)
    scope.settings = { ...scope.settings, timeoutMs }
    scope.timeLimit = { expiresAt: scope.now() + timeoutMs, timeoutMs: undefined }
    const timer = setCallTimer(scope, timeoutMs, scope.now())
    step(scope, (result) => {
      timer?.cancel()
      done(result)
    })
  }

/**
 * Wraps `step` in the options of one call. An invalid option other than `timeoutMs` is ignored, because any value can
 * arrive as the options, as in `array.map(task)`.
 */
export const applyCallOptions =
  (
    step: Step,
    { priority, timeoutMs, waitForReady, tenant, cost }: CallOptions,
    signal: AbortSignal | undefined,
  ): Step =>
  (scope, done) => {
    const timedStep = timeoutMs === undefined ? step : applyCallTimeout(timeoutMs, step)
    if (PRIORITIES.includes(priority!)) scope.settings = { ...scope.settings, priority }
    if (typeof waitForReady === 'boolean') scope.settings = { ...scope.settings, waitForReady }
    if (keyRule.test(tenant)) scope.settings = { ...scope.settings, tenant: tenant! }
    if (isObject(cost)) scope.settings = { ...scope.settings, cost }
    if (typeof signal?.addEventListener === 'function') runWithSignal(signal, timedStep, scope, done)
    else timedStep(scope, done)
  }
