import type { NamedSettings, ParsedSection, Settings } from '../dialect.ts'
import { getInheritanceChain } from '../inheritance.ts'
import type { ValidationErrors } from '../validation-errors.ts'

/**
 * Returns `own` and its base configs in resilience4j, nearest first. Only a circuit breaker differs from the
 * native chain: it inherits `configs.default` implicitly only if it has no `baseConfig` and no config is
 * called `name`.
 */
export const getSpringChain = (
  section: ParsedSection,
  name: string,
  own: NamedSettings,
  errors: ValidationErrors,
): NamedSettings[] => {
  const isBreaker = section.definition.descriptor.schema.kind === 'CircuitBreaker'
  const sameNameConfig = section.configs.get(name)
  return isBreaker && sameNameConfig && !own.settings.has('baseConfig')
    ? [...new Set([own, sameNameConfig])]
    : getInheritanceChain(section, name, own, errors, !isBreaker)
}

const PREDICATE_KEYS_BY_LIST = {
  recordExceptions: 'recordFailurePredicate',
  ignoreExceptions: 'ignoreExceptionPredicate',
}

/**
 * In a circuit breaker, an error list replaces an inherited predicate. Deletes such predicates from `merged`.
 */
export const removeReplacedPredicates = (
  kind: string,
  chain: readonly NamedSettings[],
  merged: Settings,
): void => {
  if (kind !== 'CircuitBreaker') return
  for (const [listKey, predicateKey] of Object.entries(PREDICATE_KEYS_BY_LIST)) {
    const nearest = chain.find(({ settings }) => settings.has(listKey) || settings.has(predicateKey))
    if (!nearest?.settings.has(predicateKey)) merged.delete(predicateKey)
  }
}
