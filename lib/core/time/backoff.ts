import { callback, validateOption, duration, finiteDuration, number, type Rule } from '../instance/options.ts'
import type { UnsafeAny } from '../types.ts'

/** Returns the delay in ms after failed attempt number `attempt` (from 1). `previousMs` is the last delay, or 0. */
export type Backoff<E = UnsafeAny> = (attempt: number, error: E, previousMs: number) => number

/** Returns a uniform random number in [0, 1), like `Math.random`. */
type Random = () => number

export const backoffRule: Rule = {
  allowed: 'a finite number from 0, or a function',
  test: (value) => finiteDuration.test(value) || callback.test(value),
  isNumeric: true,
}

export const computeDelay = (
  backoff: number | Backoff,
  attempt: number,
  error: unknown,
  previousMs: number,
): number => {
  const delayMs = typeof backoff === 'number' ? backoff : backoff(attempt, error, previousMs)
  validateOption('backoff', 'the delay', delayMs, duration)
  return delayMs
}

/**
 * Creates a backoff with a fixed delay.
 * @param delayMs The delay before each retry.
 */
export const constantBackoff = (delayMs: number): Backoff => {
  validateOption('constantBackoff', 'delayMs', delayMs, finiteDuration)
  return () => delayMs
}

/**
 * Creates a backoff with the delay `initialMs + stepMs * (attempt - 1)`.
 * @param initialMs The first delay.
 * @param stepMs The increase for each further attempt. Default `initialMs`.
 */
export const linearBackoff = (initialMs: number, stepMs: number = initialMs): Backoff => {
  validateOption('linearBackoff', 'initialMs', initialMs, finiteDuration)
  validateOption('linearBackoff', 'stepMs', stepMs, finiteDuration)
  return (attempt) => initialMs + stepMs * (attempt - 1)
}

/**
 * Creates a backoff with the delay `min(initialMs * multiplier ** (attempt - 1), maxMs)`.
 * @param initialMs The first delay.
 * @param multiplier The growth factor, from 1 to 1000. Default 2.
 * @param maxMs The maximum delay. No limit by default.
 */
export const exponentialBackoff = (
  initialMs: number,
  multiplier = 2,
  maxMs = Number.MAX_SAFE_INTEGER,
): Backoff => {
  validateOption('exponentialBackoff', 'initialMs', initialMs, finiteDuration)
  validateOption('exponentialBackoff', 'multiplier', multiplier, number(1, 1000))
  validateOption('exponentialBackoff', 'maxMs', maxMs, duration)
  // An `initialMs` of 0 is returned directly, because the power can overflow and `0 * Infinity` is NaN.
  return (attempt) =>
    initialMs && Math.min(initialMs * multiplier ** (attempt - 1), maxMs, Number.MAX_SAFE_INTEGER)
}

/**
 * Creates a backoff with decorrelated jitter: the delay is uniform in `[baseMs, 3 * max(previousMs, baseMs))`.
 * @param baseMs The minimum delay.
 * @param random The random number generator. Default `Math.random`.
 */
export const decorrelatedBackoff = (baseMs: number, random: Random = () => Math.random()): Backoff => {
  validateOption('decorrelatedBackoff', 'baseMs', baseMs, finiteDuration)
  return (_attempt, _error, previousMs) => baseMs + random() * (3 * Math.max(previousMs, baseMs) - baseMs)
}

/**
 * Multiplies each delay by a uniform random number in `[1 - factor, 1 + factor)`, so that callers do not retry
 * simultaneously.
 * @param backoff The backoff to randomize.
 * @param factor The maximum relative deviation, from 0 to 1. Default 0.5.
 * @param random The random number generator. Default `Math.random`.
 */
export const jitter = <E>(
  backoff: Backoff<E>,
  factor = 0.5,
  random: Random = () => Math.random(),
): Backoff<E> => {
  validateOption('jitter', 'backoff', backoff, callback)
  validateOption('jitter', 'factor', factor, number(0, 1))
  return (attempt, error, previousMs) =>
    backoff(attempt, error, previousMs) * (1 + factor * (2 * random() - 1))
}
