import { findTimeoutTiming } from '../../core/classification/call-timing.ts'
import { WAIT_FOR_READY_LIMITS } from '../../core/concurrency/wait-queue.ts'
import { getEnclosingTokens, type AttemptGroup } from '../../core/idempotency/attempt-group.ts'
import { OPEN_GATE, type Budget, type RetryGate } from '../../core/idempotency/budget.ts'
import { now } from '../../core/time/clock.ts'
import { Instance, type NameOption } from '../../core/instance/instance.ts'
import { integer, name, number, type OptionsInput, type Schema } from '../../core/instance/options.ts'
import { TokenQueue } from './token-queue.ts'

interface Settings extends NameOption {
  /** The tokens that each successful call deposits. An extra attempt costs one token. Default 0.1. */
  readonly ratio: number
  /** The tokens per second added to the reserve, which needs no successful calls. Default 2. */
  readonly minPerSecond: number
  /** The capacity of the reserve, in tokens. Default 10. */
  readonly burst: number
}

/** The options of `makeRetryBudget`. */
export type RetryBudgetOptions = OptionsInput<Settings>

/** An extra attempt was granted or rejected. */
export interface RetryBudgetEvent {
  readonly _tag: 'Granted' | 'Refused'
}

/** The number of extra attempts that a retry budget can grant now, and counts of those granted and rejected. */
export interface RetryBudgetMetrics {
  readonly available: number
  readonly granted: number
  readonly refused: number
}

export const retryBudgetSchema: Schema<Settings> = {
  kind: 'RetryBudget',
  fields: {
    name,
    ratio: { rule: number(0, 1), byDefault: 0.1 },
    minPerSecond: { rule: number(0, 1e9), byDefault: 2 },
    burst: { rule: integer(1, 1e9), byDefault: 10 },
  },
}

/** The time constant of the decay of deposited tokens. Without decay, old successes could fund a retry storm. */
const DECAY_TIME_CONSTANT_MS = 3000
/** Keeps a timer, and so the process, alive for a waiting retry even if `minPerSecond` is 0. */
const MAX_POLL_INTERVAL_MS = 1000

/**
 * Limits the load that retries and hedges add. Made by `makeRetryBudget`.
 *
 * An extra attempt withdraws one token from the first of two balances that has one:
 * - Deposits: each successful call adds `ratio`, and the balance decays exponentially with a time constant of 3 s.
 * - Reserve: a token bucket of capacity `burst` that refills at `minPerSecond`.
 */
export class RetryBudget extends Instance<Settings, RetryBudgetEvent> implements Budget {
  declare readonly kind: 'RetryBudget'
  readonly #counts = { granted: 0, refused: 0 }
  readonly #tokenQueue = new TokenQueue(this)
  #depositedTokens = 0
  #reserveTokens = this.options.burst
  #updatedAt = now()

  metrics(): RetryBudgetMetrics {
    this.#refillTokens()
    return {
      available: Math.max(0, Math.floor(this.#depositedTokens)) + Math.floor(this.#reserveTokens),
      ...this.#counts,
    }
  }

  /** @internal */
  override isAtRest(): boolean {
    return this.metrics().available >= this.options.burst
  }

  /** @internal Of the nested groups that share this budget, only the innermost deposits. */
  depositTokens({ budget, outer }: AttemptGroup, time: number): void {
    if (!budget) return
    if (outer)
      for (const { group } of getEnclosingTokens(outer)) if (group.budget === budget) group.budget = undefined
    this.#refillTokens(time)
    this.#depositedTokens += this.options.ratio
    this.#tokenQueue.drain()
  }

  /** @internal */
  protected override onUpdate(): void {
    this.#tokenQueue.drain()
  }

  /** @internal */
  authorizeRetry(error: unknown, canWait: boolean): RetryGate | undefined {
    if (canWait && this.#tokenQueue.queue.size < WAIT_FOR_READY_LIMITS.maxQueueSize)
      return (scope, next) => this.#tokenQueue.enqueueCall(scope, WAIT_FOR_READY_LIMITS, next)
    return this.tryWithdrawToken(error) ? OPEN_GATE : undefined
  }

  /** @internal */
  hasToken(): boolean {
    this.#refillTokens()
    return this.#depositedTokens >= 1 || this.#reserveTokens >= 1
  }

  /** @internal */
  getNextTokenTime(): number {
    return (
      this.#updatedAt +
      Math.min(MAX_POLL_INTERVAL_MS, (1000 * (1 - this.#reserveTokens)) / this.options.minPerSecond)
    )
  }

  /** @internal */
  tryWithdrawToken(error?: unknown): boolean {
    const isGranted = this.hasToken()
    if (this.#depositedTokens >= 1) this.#depositedTokens--
    else if (isGranted) this.#reserveTokens--
    // The dependency is probably still processing timed-out calls, so their retries cost a token even if rejected.
    else if (findTimeoutTiming(error)) this.#depositedTokens--
    this.#counts[isGranted ? 'granted' : 'refused']++
    this.emit?.({ _tag: isGranted ? 'Granted' : 'Refused' })
    return isGranted
  }

  /** Applies decay and refill up to `time`, which may precede `#updatedAt` because a call caches its clock reading. */
  #refillTokens(time: number = now()): void {
    const { burst, minPerSecond } = this.options
    const elapsedMs = Math.max(0, time - this.#updatedAt)
    this.#updatedAt += elapsedMs
    this.#depositedTokens *= Math.exp(-elapsedMs / DECAY_TIME_CONSTANT_MS)
    this.#reserveTokens = Math.min(burst, this.#reserveTokens + (elapsedMs * minPerSecond) / 1000)
  }
}

/**
 * Creates a retry budget. Pass it as `budget` to the retries and hedges of one dependency.
 * @param options The deposit ratio, and the refill rate and capacity of the reserve.
 */
export const makeRetryBudget = (options: RetryBudgetOptions = {}): RetryBudget =>
  new RetryBudget(retryBudgetSchema, options)
