import { getCallStart, measureTimeout, timeoutTimings } from '../../core/classification/call-timing.ts'
import { classifyResult } from '../../core/classification/classify-result.ts'
import { getTag, type TimedOut } from '../../core/errors.ts'
import { getExpiry, isDeadlineExceeded, propagateTimeout } from '../../core/execution/scope-timing.ts'
import type { CallStart, ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { createDecorator, Instance, type NameOption } from '../../core/instance/instance.ts'
import { name, positiveDuration, type OptionsInput, type Schema } from '../../core/instance/options.ts'
import { getError, left, type Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import type { Decorator } from '../../core/types.ts'

interface Settings extends NameOption {
  /** The maximum duration of a call. Default 1000; `Infinity` for no limit. */
  readonly timeoutMs: number
}

/** The options of `makeTimeLimiter`. */
export type TimeLimiterOptions = OptionsInput<Settings>

/** The end of a call through a time limiter. A cancelled call emits no event. */
export type TimeLimiterEvent =
  | { readonly _tag: 'Succeeded'; readonly durationMs: number }
  | { readonly _tag: 'Failed'; readonly durationMs: number; readonly error: unknown }
  | { readonly _tag: 'TimedOut'; readonly timeoutMs: number }

/** Counts of the calls through a time limiter. */
export interface TimeLimiterMetrics {
  readonly succeeded: number
  readonly failed: number
  readonly timedOut: number
}

export const timeLimiterSchema: Schema<Settings> = {
  kind: 'TimeLimiter',
  fields: { name, timeoutMs: { rule: positiveDuration, byDefault: 1000 } },
}

/** Errors that are created for each call. A user's own error may be one constant for all calls. */
const PER_CALL_ERROR_TAGS: readonly unknown[] = ['TimedOut', 'Cancelled', 'Failed']

/** If the call in `fork` timed out, passes its timing to the outer layers for timeout attribution. */
const attachTimeoutTiming = (scope: Scope, fork: Scope, result: Result, start: CallStart): void => {
  if (!isDeadlineExceeded(fork) && !classifyResult(result).mayBeTimeout) return
  const error = fork.interruption ?? getError(result)
  if (PER_CALL_ERROR_TAGS.includes(getTag(error)))
    timeoutTimings.set(error as object, measureTimeout(fork, start))
  propagateTimeout(scope, fork)
}

/** Ends calls that exceed a timeout. Made by `makeTimeLimiter`. */
export class TimeLimiter extends Instance<Settings, TimeLimiterEvent> {
  declare readonly kind: 'TimeLimiter'
  readonly #counts = { succeeded: 0, failed: 0, timedOut: 0 }

  metrics(): TimeLimiterMetrics {
    return { ...this.#counts }
  }

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback): void {
    const { timeoutMs } = this.options
    const startedAt = scope.now()
    const fork = scope.fork()
    const start = getCallStart(fork)
    fork.timeLimit = {
      expiresAt: startedAt + timeoutMs,
      timeoutMs,
      excludesQueueTime: scope.settings.waitForReady,
    }
    const onTimer = (): void => {
      const remainingMs = fork.timeLimit!.excludesQueueTime ? getExpiry(fork) - now() : 0
      const message = `Time limiter "${this.name}" expired after ${timeoutMs} ms`
      if (remainingMs > 0) timer = setDeadlineTimer(remainingMs, now(), onTimer)
      else fork.interrupt({ _tag: 'TimedOut', message, name: this.name, timeoutMs })
    }
    let timer = setDeadlineTimer(timeoutMs, startedAt, onTimer)
    this.counters.calls++
    this.counters.running++
    inner(fork, (result) => {
      timer?.cancel()
      done(this.#recordResult(scope, fork, result, start))
    })
  }

  /** Returns the result for the caller. */
  #recordResult(scope: Scope, fork: Scope, result: Result, start: CallStart): Result {
    const { interruption } = fork
    this.counters.running--
    this.counters.classifier?.classifyCall(fork, result, start)
    scope.resume(fork)
    if (result._tag === 'Left' || interruption) attachTimeoutTiming(scope, fork, result, start)
    if (interruption?._tag === 'TimedOut' && interruption !== scope.interruption) {
      this.#counts.timedOut++
      this.emit?.({ _tag: 'TimedOut', timeoutMs: interruption.timeoutMs })
      scope.disposer.dispose(result)
      return left(interruption)
    }
    if (result._tag === 'Right') {
      this.#counts.succeeded++
      this.emit?.({ _tag: 'Succeeded', durationMs: scope.now() - start.time })
    } else if (!scope.interruption) {
      this.#counts.failed++
      this.emit?.({ _tag: 'Failed', durationMs: scope.now() - start.time, error: result.left })
    }
    return result
  }
}

/**
 * Creates a time limiter that can be shared, updated and monitored.
 * @param options `timeoutMs` and `name`.
 */
export const makeTimeLimiter = (options: TimeLimiterOptions = {}): TimeLimiter =>
  new TimeLimiter(timeLimiterSchema, options)

/**
 * Returns `TimedOut`, and aborts the function's signal, when a call exceeds the timeout.
 * @param limiter A time limiter, or a timeout in ms.
 */
export const withTimeLimiter = (limiter: TimeLimiter | number): Decorator<TimedOut> =>
  createDecorator(
    timeLimiterSchema,
    typeof limiter === 'number' ? makeTimeLimiter({ timeoutMs: limiter }) : limiter,
  )
