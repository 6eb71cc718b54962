import { BACKOFF_DEFINITIONS } from '../backoff.ts'
import type { NamedSettings, Settings } from '../dialect.ts'
import type { ValidationErrors } from '../validation-errors.ts'

const DEFAULT_MULTIPLIER = 1.5

/**
 * Rewrites the backoff keys of `merged`, the merged settings of `chain`, to those that resilience4j applies:
 * - It reads the flags from the nearest element of `chain` that sets the initial delay. A retry also inherits
 *   them from the bases of that element, except for `randomizedWaitFactor`.
 * - It applies the maximum delay only if the multiplier is explicit, and the factor too for a randomized
 *   delay.
 */
export const translateBackoff = (kind: string, chain: readonly NamedSettings[], merged: Settings): void => {
  const definition = BACKOFF_DEFINITIONS[kind]
  if (!definition) return
  const delayIndex = chain.findIndex(({ settings }) => settings.has(definition.option))
  const delayOwner = delayIndex < 0 ? [] : [chain[delayIndex]!]
  const flagSources = kind === 'Retry' && delayIndex >= 0 ? chain.slice(delayIndex) : delayOwner

  const copySetting = (key: string, sources: readonly NamedSettings[]): unknown => {
    const setting = sources.find(({ settings }) => settings.has(key))?.settings.get(key)
    if (setting) merged.set(key, setting)
    else merged.delete(key)
    return setting?.value
  }
  copySetting('enableExponentialBackoff', flagSources)
  const isRandomized = copySetting('enableRandomizedWait', flagSources)
  const hasMultiplier = copySetting('exponentialBackoffMultiplier', flagSources) !== undefined
  const hasFactor = copySetting('randomizedWaitFactor', delayOwner) !== undefined
  copySetting(definition.maxDelayKey, hasMultiplier && (!isRandomized || hasFactor) ? flagSources : [])
  merged.getOrInsert('exponentialBackoffMultiplier', { path: '', value: DEFAULT_MULTIPLIER })
}

/** Reports a circuit breaker whose `settings` enable both kinds of backoff, which resilience4j rejects. */
export const validateBackoff = (kind: string, settings: Settings, errors: ValidationErrors): void => {
  const randomized = settings.get('enableRandomizedWait')
  if (kind === 'CircuitBreaker' && randomized?.value && settings.get('enableExponentialBackoff')?.value)
    errors.addError(randomized, 'cannot be true together with enableExponentialBackoff under resilience4j')
}
