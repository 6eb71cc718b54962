import { createAttemptStep } from '../../core/execution/attempt.ts'
import { setTimer } from '../../core/time/timer.ts'
import type { Cancelled, Failed } from '../../core/errors.ts'
import { validateOption, finiteDuration, type Rule } from '../../core/instance/options.ts'
import { left, right, toResult } from '../../core/result.ts'
import { createTask } from '../../core/execution/task.ts'
import type { Context, Guarded } from '../../core/types.ts'

/**
 * The outcome of one call. After `afterMs`, it returns `value` as a `Right`, returns `error` as a `Left`, or
 * throws `throws`. A `'hang'` step stays pending until the call's signal aborts.
 */
export type ScriptStep<E, A> =
  | (({ readonly value: A } | { readonly error: E } | { readonly throws: unknown }) & {
      readonly afterMs?: number
    })
  | 'hang'

/** A stub of a dependency. `calls` records the context of each call. */
export type Scripted<E, A> = Guarded<E | Failed | Cancelled, A> & { readonly calls: readonly Context[] }

const scriptRule: Rule = {
  allowed: `a non-empty array of 'hang', { value }, { error } or { throws }`,
  test: (steps) =>
    Array.isArray(steps) &&
    steps.length > 0 &&
    steps.every((step) => step === 'hang' || ['value', 'error', 'throws'].some((key) => key in Object(step))),
}

/** Resolves after `delayMs`, or never if it is `undefined`. Rejects when `signal` aborts, as a real client does. */
const waitUnlessAborted = (delayMs: number | undefined, signal: AbortSignal): Promise<void> =>
  new Promise((resolve, reject) => {
    const timer = delayMs === undefined ? undefined : setTimer(delayMs, resolve)
    signal.addEventListener('abort', () => {
      timer?.cancel()
      reject(signal.reason)
    })
  })

/**
 * Creates a stub task that executes the next step on each call.
 *
 * @param steps The outcomes in call order. The last step repeats.
 */
export const scripted = <E = never, A = never>(steps: readonly ScriptStep<E, A>[]): Scripted<E, A> => {
  validateOption('scripted', 'steps', steps, scriptRule)
  for (const step of steps)
    if (step !== 'hang') validateOption('scripted', 'afterMs', step.afterMs ?? 0, finiteDuration)
  const calls: Context[] = []
  const runNextStep = async (context: Context): Promise<unknown> => {
    const step = steps[Math.min(calls.push(context), steps.length) - 1]!
    if (step === 'hang') return waitUnlessAborted(undefined, context.signal)
    if (step.afterMs) await waitUnlessAborted(step.afterMs, context.signal)
    if ('throws' in step) throw step.throws
    return 'error' in step ? left(step.error) : right(step.value)
  }
  return Object.assign(createTask<E, A>(createAttemptStep(runNextStep, toResult)), { calls })
}
