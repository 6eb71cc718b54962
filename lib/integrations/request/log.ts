import { now } from '../../core/time/clock.ts'
import { getTag } from '../../core/errors.ts'
import { validateOption, text } from '../../core/instance/options.ts'
import { getEffectiveResult } from '../../core/execution/scope.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import type { Decorator } from '../../core/types.ts'
import { createRequestLocal } from './request.ts'

/** One logged call of a request. */
export interface RequestLogEntry {
  readonly name: string
  /** `'Running'`, `'Succeeded'`, or the tag of its error (`'Failed'` if that has none). */
  readonly outcome: string
  /** The duration of the call, or the elapsed time if it is still running. */
  readonly durationMs: number
}

interface LoggedCall {
  readonly name: string
  readonly startedAt: number
  endedAt?: number
  outcome: string
}

const MAX_ENTRIES = 1000
const getLoggedCalls = createRequestLocal((): LoggedCall[] => [])

/**
 * Records each call in the log of the current request.
 * @param name The `name` of the log entry.
 */
export const withRequestLog = (name: string): Decorator<never> => {
  validateOption('withRequestLog', 'name', name, text)
  return (source) => {
    const inner = getStep(source)
    return createTask((scope, done) => {
      const log = getLoggedCalls()
      if (!log || log.length >= MAX_ENTRIES) return inner(scope, done)
      const call: LoggedCall = { name, startedAt: scope.now(), outcome: 'Running' }
      log.push(call)
      inner(scope, (result) => {
        const outcome = getEffectiveResult(scope, result)
        call.endedAt = scope.now()
        call.outcome = outcome._tag === 'Right' ? 'Succeeded' : (getTag(outcome.left) ?? 'Failed')
        done(result)
      })
    })
  }
}

/** Returns the first 1000 logged calls of the current request, in start order. */
export const requestLog = (): readonly RequestLogEntry[] =>
  (getLoggedCalls() ?? []).map(({ name, outcome, startedAt, endedAt = now() }) => ({
    name,
    outcome,
    durationMs: endedAt - startedAt,
  }))
