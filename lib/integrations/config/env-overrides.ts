import { GROUPS, type SectionParser } from './section-parser.ts'
import type { ParsedSection } from './dialect.ts'
import { PREFIXES, type Environment } from './documents.ts'
import { normalizeKey } from './keys.ts'
import { getEntryNames } from './record-options.ts'
import type { SectionDefinition } from './section-definitions.ts'
import type { ValidationErrors } from './validation-errors.ts'

/** One way to read the segments of a variable that follow `instances` or `configs`. */
interface VariableTarget {
  readonly nameSegments: readonly string[]
  /** Returns the `recordKey` of an `AmbiguousName`, unless `section` has the entry from a key that is not ambiguous. */
  getAmbiguousRecordKey?(section: ParsedSection): string | undefined
  /** Returns the keys that the variable sets in `section`. */
  getKeys(section: ParsedSection): string[]
}

const matchesSegments = (name: string, segments: readonly string[]): boolean =>
  normalizeKey(name).replaceAll('.', '') === segments.join('')

/** Returns the first index above 0 from which `segments` spell one of `keys`, or -1. */
const findKeyIndex = (segments: readonly string[], keys: ReadonlyMap<string, unknown>): number =>
  segments.findIndex((_segment, index) => index > 0 && keys.has(segments.slice(index).join('')))

/** Reads `segments` as a name, a setting and an optional list index. */
const parseSetting = ({ settings }: SectionDefinition, segments: readonly string[]): VariableTarget[] => {
  const listSuffix = /^\d+$/.test(segments.at(-1)!) ? `[${segments.at(-1)}]` : ''
  const nameAndKey = listSuffix ? segments.slice(0, -1) : segments
  const keyIndex = findKeyIndex(nameAndKey, settings)
  const key = nameAndKey.slice(keyIndex).join('') + listSuffix
  return keyIndex < 0 ? [] : [{ nameSegments: segments.slice(0, keyIndex), getKeys: () => [key] }]
}

/** Reads `segments` as a name, a record, the name of an entry, and a field if the record has any. */
const parseRecordEntry = ({ records }: SectionDefinition, segments: readonly string[]): VariableTarget[] =>
  segments.flatMap((_segment, index) => {
    const keyIndex = findKeyIndex(segments.slice(0, index), records)
    if (keyIndex < 0) return []
    const record = records.get(segments.slice(keyIndex, index).join(''))!
    const entryAndField = segments.slice(index)
    const fieldIndex = record.fields ? findKeyIndex(entryAndField, record.settings) : entryAndField.length
    if (fieldIndex < 0) return []
    const [entry, field] = [entryAndField.slice(0, fieldIndex), entryAndField.slice(fieldIndex).join('')]
    const findEntryNames = ({ configs, instances }: ParsedSection, includesAmbiguous: boolean): string[] =>
      [...configs.values(), ...instances.values()]
        .map(
          ({ settings }) =>
            new Map(settings.entries().filter(([, { isAmbiguous }]) => includesAmbiguous || !isAmbiguous)),
        )
        .flatMap((settings) => [...getEntryNames(record, settings)])
        .filter((name) => matchesSegments(name, entry))
    const getEntryKeys = (section: ParsedSection): string[] => {
      const names = findEntryNames(section, true)
      return Array.from(
        new Set(names.length > 0 ? names : [entry.join('-')]),
        (name) => `${record.option}.[${name}]`,
      )
    }
    return {
      nameSegments: segments.slice(0, keyIndex),
      getAmbiguousRecordKey: (section) =>
        findEntryNames(section, false).length > 0 ? undefined : getEntryKeys(section)[0],
      getKeys: (section) => getEntryKeys(section).map((key) => (field ? `${key}.${field}` : key)),
    }
  })

/**
 * Applies variables such as `RESILIENCE4J_RETRY_INSTANCES_ORDERS_MAXATTEMPTS`. A variable does not preserve
 * the case or separators of a name, so it applies to each listed name that matches under any prefix, or else
 * to a new lower-case name. The same holds for the name of a tenant or a dimension.
 */
export const applyEnvOverrides = (
  parser: SectionParser,
  env: Environment,
  errors: ValidationErrors,
): void => {
  parser.beginDocument()
  for (const [variable, value] of Object.entries(env)) {
    const [prefix = '', ...segments] = variable
      .toLowerCase()
      .split(/[_.[\]-]/)
      .filter(Boolean)
    const groupIndex = segments.findIndex((segment) => GROUPS.has(segment))
    const definition = parser.definitions.get(segments.slice(0, groupIndex).join(''))
    if (!PREFIXES.includes(prefix) || groupIndex < 0 || !definition || value === undefined) continue
    const group = GROUPS.get(segments[groupIndex]!)!
    const ownSection = parser.findSection(prefix, definition)
    // A config is inherited only within its section, so that of the variable's prefix has precedence.
    const sections =
      ownSection && group === 'configs'
        ? [ownSection]
        : [...parser.sections.values()].filter((section) => section.definition === definition)
    const findNames = ({ nameSegments }: VariableTarget): [ParsedSection, string][] =>
      sections.flatMap((section) =>
        [...section[group].keys()]
          .filter((name) => matchesSegments(name, nameSegments))
          .map((name): [ParsedSection, string] => [section, name]),
      )
    const nameAndKey = segments.slice(groupIndex + 1)
    const [setting] = parseSetting(definition, nameAndKey)
    const candidates = [...parseRecordEntry(definition, nameAndKey), ...(setting ? [setting] : [])]
    // The longest listed name has precedence.
    const target = candidates.findLast((candidate) => findNames(candidate).length > 0) ?? candidates[0]
    if (!target) {
      errors.addError(
        { path: variable, value: undefined },
        'must end in an instance or config name followed by a known key of its section',
      )
      continue
    }
    const names = findNames(target)
    if (names.length === 0)
      names.push([parser.getOrCreateSection(prefix, definition), target.nameSegments.join('-')])
    for (const [section, ownerName] of names) {
      const recordKey = target.getAmbiguousRecordKey?.(section)
      const name = setting?.nameSegments.join('-') ?? ''
      // A new entry also spells a setting of a new instance, such as `api-limits-search`.
      const isAmbiguous =
        setting &&
        recordKey &&
        parser.tryAddAmbiguousName({
          section,
          group,
          name,
          ownerName,
          recordKey,
          keys: setting.getKeys(section),
        })
      for (const key of (isAmbiguous ? setting : target).getKeys(section))
        parser.overrideSetting(section, group, isAmbiguous ? name : ownerName, key, { path: variable, value })
    }
  }
}
