import { Config, findMissingOptions, getEntryOptions, type ConfigEntry } from '../../registry/config.ts'
import { createEntry } from './create-entry.ts'
import type { ParsedSection } from './dialect.ts'
import type { Predicate } from './predicates.ts'
import { findMissingFields } from './record-options.ts'
import { validateLinks } from './validate-links.ts'
import type { ValidationErrors } from './validation-errors.ts'

/** Builds a registry config from `sections`. The result is valid only if nothing is added to `errors`. */
export const createConfig = (
  sections: readonly ParsedSection[],
  customPredicates: Readonly<Record<string, Predicate>>,
  errors: ValidationErrors,
): Config<never, never> => {
  const config = new Config<never, never>()
  // Two prefixes may configure the same key. An implicit entry, whose `path` is empty, conflicts with no other.
  const selectEntry = (existing: ConfigEntry | undefined, entry: ConfigEntry): ConfigEntry => {
    if (!existing?.path) return entry
    if (entry.path)
      errors.addError({ path: entry.path, value: undefined }, `is also configured at ${existing.path}`)
    return existing
  }

  for (const section of sections) {
    const { definition, dialect } = section
    const { descriptor } = definition
    const entries = config.sections.getOrInsert(descriptor, {
      instances: new Map(),
      sameNameConfigs: new Map(),
    })
    for (const resolved of dialect.resolveSection(section, errors)) {
      const { role, name } = resolved
      const entry = createEntry(definition, resolved, customPredicates, errors)
      dialect.validateSettings?.(descriptor.schema.kind, resolved.settings, errors)
      // Code may pass the options that a fallback lacks, but not a part of one.
      const missingKeys = [
        ...(role === 'instance' && descriptor.make
          ? findMissingOptions(descriptor, getEntryOptions(entry))
          : []),
        ...(role === 'instance' || role === 'fallback'
          ? definition.records.values().flatMap((record) => findMissingFields(record, resolved.settings))
          : []),
      ]
      // An invalid value is already reported, and must not be reported again as missing.
      for (const key of resolved.hasInvalidValue ? [] : missingKeys)
        errors.addError(
          { path: entry.path, value: undefined },
          `is missing the required key ${key.replace(/Ms$/, '')}`,
        )
      if (role === 'fallback') entries.fallback = selectEntry(entries.fallback, entry)
      else if (role === 'sameName') entries.sameNameConfigs.set(name, entry)
      else if (role === 'instance')
        entries.instances.set(name, selectEntry(entries.instances.get(name), entry))
    }
  }
  validateLinks(sections, config, errors)
  return config
}
