import { jitter, type Backoff } from '../../core/time/backoff.ts'
import { recordFunctionInputs } from '../../registry/config.ts'
import type { Settings } from './dialect.ts'

interface BackoffDefinition {
  /** The option that receives the backoff. Its key in a file sets the initial delay. */
  readonly option: string
  readonly maxDelayKey: string
  readonly defaultInitialMs: number
}

/** The kinds of instance that have backoff flags. */
export const BACKOFF_DEFINITIONS: Readonly<Record<string, BackoffDefinition>> = {
  Retry: { option: 'backoff', maxDelayKey: 'exponentialMaxWaitDuration', defaultInitialMs: 100 },
  CircuitBreaker: {
    option: 'waitDurationInOpenStateMs',
    maxDelayKey: 'exponentialMaxWaitDurationInOpenState',
    defaultInitialMs: 5000,
  },
}

const DEFAULT_MULTIPLIER = 2
const DEFAULT_JITTER_FACTOR = 0.5
/** The delay stops growing at either limit, which bounds the loop and keeps the delay finite. */
const MAX_GROWTH_STEPS = 10_000
const MAX_GROWTH_MS = 1e15

/** Exponential backoff, rounded as in resilience4j: `delay(n + 1) = floor(delay(n) * multiplier)`. */
const createFlooredBackoff =
  (initialMs: number, multiplier: number): Backoff =>
  (attempt) => {
    let delayMs = initialMs
    for (let step = 1; step < Math.min(attempt, MAX_GROWTH_STEPS) && delayMs < MAX_GROWTH_MS; step++)
      delayMs = Math.floor(delayMs * multiplier)
    return delayMs
  }

/** Returns the backoff option of `kind`, if `settings` enable exponential or randomized delays. */
export const createBackoffOptions = (kind: string, settings: Settings): object => {
  const definition = BACKOFF_DEFINITIONS[kind]
  const isExponential = Boolean(settings.get('enableExponentialBackoff')?.value)
  const isRandomized = Boolean(settings.get('enableRandomizedWait')?.value)
  if (!definition || (!isExponential && !isRandomized)) return {}

  const getNumber = (key: string, fallback: number): number => Number(settings.get(key)?.value ?? fallback)
  const initialMs = getNumber(definition.option, definition.defaultInitialMs)
  const multiplier = isExponential ? getNumber('exponentialBackoffMultiplier', DEFAULT_MULTIPLIER) : 1
  const maxMs = isExponential ? getNumber(definition.maxDelayKey, Infinity) : Infinity
  const jitterFactor = isRandomized ? getNumber('randomizedWaitFactor', DEFAULT_JITTER_FACTOR) : 0
  const jitteredBackoff = jitter(createFlooredBackoff(initialMs, multiplier), jitterFactor)
  const backoff: Backoff = (...args) => Math.min(Math.floor(jitteredBackoff(...args)), maxMs)
  return { [definition.option]: recordFunctionInputs([initialMs, multiplier, jitterFactor, maxMs], backoff) }
}
