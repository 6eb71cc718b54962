import type { Dialect, NamedSettings, ParsedSection, ResolvedSettings } from '../dialect.ts'
import { mergeInheritanceChain } from '../inheritance.ts'
import { isSimilarKey } from '../keys.ts'
import { isAmbiguousRecord, LIMITS } from '../record-options.ts'
import { translateBackoff, validateBackoff } from './backoff.ts'
import { getSpringDefaults } from './defaults.ts'
import { getSpringChain, removeReplacedPredicates } from './inheritance.ts'

/** Returns the native settings that have the effect that `chain` has in resilience4j. */
const translateChain = (
  section: ParsedSection,
  name: string,
  chain: readonly NamedSettings[],
): Omit<ResolvedSettings, 'role'> => {
  const { kind } = section.definition.descriptor.schema
  const resolved = mergeInheritanceChain(section, name, chain)
  removeReplacedPredicates(kind, chain, resolved.settings)
  translateBackoff(kind, chain, resolved.settings)
  resolved.settings.getOrInsert('registerHealthIndicator', { path: '', value: false })
  // In resilience4j an ambiguous key belongs to another instance, so it does not remove the default limit.
  const overrides = isAmbiguousRecord(LIMITS, resolved.settings) && { limits: undefined }
  return { ...resolved, getDefaults: (options) => getSpringDefaults(kind, { ...options, ...overrides }) }
}

/**
 * The `resilience4j` prefix, translated so that a file means what it means to resilience4j on Spring Boot.
 */
export const springDialect: Dialect = {
  // Spring ignores every unknown key. A probable misspelling is still reported here.
  isIgnoredKey: (key, knownKeys) => !isSimilarKey(key, knownKeys),

  // Spring binds an empty value to an empty list, and leaves any other setting unset.
  translateValue: (value, isList) =>
    isList ? (value ?? '') : value === '' || value === null ? undefined : value,

  *resolveSection(section, errors) {
    const translateName = (name: string, own: NamedSettings) =>
      translateChain(section, name, getSpringChain(section, name, own, errors))
    for (const [name, own] of section.configs)
      yield { ...translateName(name, own), role: name === 'default' ? 'fallback' : 'sameName' }
    // An unlisted instance takes resilience4j's defaults even if the file has no `configs.default`.
    if (!section.configs.has('default')) yield { ...translateChain(section, 'default', []), role: 'fallback' }
    for (const [name, own] of section.instances) yield { ...translateName(name, own), role: 'instance' }
  },

  validateSettings: validateBackoff,
}
