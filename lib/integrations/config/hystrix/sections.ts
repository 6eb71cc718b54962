import type { ParsedSection, ResolvedSettings, Settings } from '../dialect.ts'
import type { PlaceholderResolver } from '../placeholder-resolver.ts'
import type { SectionDefinition } from '../section-definitions.ts'
import type { SectionParser } from '../section-parser.ts'
import { ValidationErrors } from '../validation-errors.ts'
import { HystrixProperties } from './properties.ts'
import { translateProperties } from './translate.ts'

/** Returns the settings that `sections` state for each name. The name of `configs.default` is `default`. */
const resolveByName = (sections: readonly ParsedSection[]): Map<string, ResolvedSettings> =>
  new Map(
    sections
      // `createConfig` reports the errors of these sections.
      .flatMap((section) => [...section.dialect.resolveSection(section, new ValidationErrors())])
      .filter(
        ({ role, name, path }) => path && role !== 'base' && (role === 'fallback' || name !== 'default'),
      )
      .map((resolved) => [resolved.name, resolved]),
  )

/** Reports each Hystrix key in `settings` whose value differs from the one that results from `other`. */
const reportConflicts = (
  { descriptor: { schema } }: SectionDefinition,
  settings: Settings,
  other: ResolvedSettings,
  errors: ValidationErrors,
): void => {
  for (const [key, { path, value }] of settings) {
    const defaultValue = key === 'initialState' ? 'closed' : schema.fields[key]?.byDefault
    if (path && value !== (other.settings.get(key)?.value ?? other.getDefaults?.({})[key] ?? defaultValue))
      errors.addError(
        { path, value: undefined },
        `conflicts with ${other.path}, which has a different ${key.replace(/Ms$/, '')}; remove one of them, or make the values equal`,
      )
  }
}

/**
 * Adds the sections that the `hystrix` keys translate to. Where another prefix configures the same kind and name, it
 * applies, and the Hystrix keys must agree with it. Hystrix's defaults never replace a value that the file states.
 */
export const addHystrixSections = (
  parser: SectionParser,
  placeholders: PlaceholderResolver,
  errors: ValidationErrors,
): void => {
  const otherSections = [...parser.sections.values()]
  const othersByDefinition = new Map<SectionDefinition, Map<string, ResolvedSettings>>()
  for (const { sectionKey, name, settings } of translateProperties(
    new HystrixProperties(placeholders, errors),
  )) {
    const definition = parser.definitions.get(sectionKey)!
    const others = othersByDefinition.getOrInsertComputed(definition, () =>
      resolveByName(otherSections.filter((section) => section.definition === definition)),
    )
    const [other, isDefault] = [others.get(name), name === 'default']
    const hasOwnKey = settings.values().some(({ path }) => path !== '')
    const hasOtherDefaults = isDefault ? otherSections.length > 0 : others.has('default')
    if (other) reportConflicts(definition, settings, other, errors)
    else if (hasOwnKey || !hasOtherDefaults) {
      const { configs, instances } = parser.getOrCreateSection('hystrix', definition)
      const group = isDefault ? configs : instances
      group.set(name, { path: `hystrix.command.${name}`, settings })
    }
  }
}
