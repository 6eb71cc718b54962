import type { DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { findMissingOptions, getEntryOptions, type Config, type ConfigEntry } from '../../registry/config.ts'
import type { ParsedSection } from './dialect.ts'
import { findMisspelledName } from './keys.ts'
import type { ValidationErrors } from './validation-errors.ts'

/** Reports links to unlisted names. A misspelled name would otherwise create an instance with default options. */
const validateNamedLinks = (section: ParsedSection, config: Config, errors: ValidationErrors): void => {
  const namedSettings = [...section.configs.values(), ...section.instances.values()]
  for (const [key, setting] of namedSettings.flatMap(({ settings }) => [...settings])) {
    const descriptor = section.definition.links.get(key)
    if (!descriptor || typeof setting.value === 'boolean') continue
    const name = String(setting.value)
    if (!config.getListedEntry(descriptor, name))
      errors.addUnknownName(
        setting,
        'instance',
        name,
        config.sections.get(descriptor)?.instances.keys() ?? [],
      )
  }
}

/** Returns the names that occur only once in `config`, as a listed instance or as a link, by kind. */
const findUnreferencedNames = (config: Config): Map<DecoratorDescriptor, string[]> => {
  const names = [...config.sections.values()].flatMap(({ instances }) =>
    [...instances].flatMap(([name, { links }]) => [
      name,
      ...Array.from(links.values(), ({ target }) => target),
    ]),
  )
  const occurrences = Map.groupBy(names, (name) => name)
  return new Map(
    Array.from(config.sections, ([descriptor, { instances }]) => [
      descriptor,
      [...instances.keys()].filter((name) => occurrences.get(name)!.length === 1),
    ]),
  )
}

/** Reports a `true` link to an unlisted instance, if a listed one that nothing refers to has nearly its name. */
const validateSameNameLinks = (config: Config, errors: ValidationErrors): void => {
  const unreferencedNames = findUnreferencedNames(config)
  for (const [name, { path, links }] of [...config.sections.values()].flatMap(({ instances }) => [
    ...instances,
  ]))
    for (const [key, { descriptor, target }] of links) {
      if (target !== true || config.getListedEntry(descriptor, name)) continue
      const misspelled = findMisspelledName(name, unreferencedNames.get(descriptor) ?? [])
      if (misspelled)
        errors.addError(
          { path: config.getListedEntry(descriptor, misspelled)!.path, value: undefined },
          `is probably a misspelling of "${name}", which ${path}.${key} links; rename it, or also list "${name}"`,
        )
    }
}

/** Reports a `true` link of `fallback` to a kind whose own fallback lacks a required option. */
const validateFallbackLinks = (fallback: ConfigEntry, config: Config, errors: ValidationErrors): void => {
  for (const [key, { descriptor, target }] of fallback.links) {
    const linked = config.sections.get(descriptor)?.fallback
    const missing = findMissingOptions(descriptor, getEntryOptions(linked))
    if (target === true && missing.length > 0)
      errors.addError(
        { path: `${fallback.path}.${key}`, value: target },
        `applies to every unlisted name, so ${key.toLowerCase()}.configs.default must set ${missing.join(' and ')}`,
      )
  }
}

/** Reports the links in `sections` that `config`, which was built from them, cannot resolve as intended. */
export const validateLinks = (
  sections: readonly ParsedSection[],
  config: Config,
  errors: ValidationErrors,
): void => {
  for (const section of sections) validateNamedLinks(section, config, errors)
  validateSameNameLinks(config, errors)
  for (const { fallback } of config.sections.values())
    if (fallback) validateFallbackLinks(fallback, config, errors)
}
