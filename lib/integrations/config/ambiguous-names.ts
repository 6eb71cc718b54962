/**
 * Names may contain dots, and are older than records. So `api.limits.search.period` is a setting of the instance
 * `api.limits.search`, and also spells a field of the dimension `search` of `api`. A valid name is always kept. If the
 * section also uses `api`, it gets the dimension too, which affects only the calls that have a cost in it.
 */
import { findMissingOptions, getEntryOptions, type Config } from '../../registry/config.ts'
import type { Group, ParsedSection } from './dialect.ts'
import { normalizeKey } from './keys.ts'
import { getSpellings } from './section-definitions.ts'
import { splitRecordKey } from './split-key.ts'

/** A `name` whose keys can also be read as settings of the shorter name `ownerName`. */
export interface AmbiguousName {
  readonly section: ParsedSection
  readonly group: Group
  readonly name: string
  readonly ownerName: string
  /** The rest of `name`, such as `limits.search`. */
  readonly recordKey: string
  /** The keys directly below `name`. */
  readonly keys: string[]
}

/** Identifies a name across the passes over one file. */
export const getNameId = ({ section, group, name }: AmbiguousName): string =>
  `${section.prefix} ${section.definition.spelling} ${group} ${name}`

/** Returns the key of the record entry that `recordKey` spells, such as `limits.inputTokens`, and its fields. */
const parseEntry = ({
  section,
  recordKey,
}: AmbiguousName): [entryKey: string, fields: string[]] | undefined => {
  const [record, spelling = ''] = splitRecordKey(section.definition, recordKey) ?? []
  try {
    return (
      record?.fields && [`${record.option}.${record.parseEntryName(spelling)}`, Object.keys(record.fields)]
    )
  } catch {
    return undefined
  }
}

/** Whether the owner has a field of the same entry from a key that is not ambiguous. */
const hasExplicitEntry = (candidate: AmbiguousName): boolean => {
  const [entryKey, fields = []] = parseEntry(candidate) ?? []
  const settings = candidate.section[candidate.group].get(candidate.ownerName)?.settings
  return fields.some((field) => {
    const setting = settings?.get(`${entryKey}.${field}`)
    return setting && !setting.isAmbiguous
  })
}

/** Whether `candidate` is a valid instance or config in `config`, which was created with every ambiguous name. */
export const isValidName = (candidate: AmbiguousName, config: Config<never, never>): boolean => {
  const { section, group, name, keys } = candidate
  const { definition, dialect } = section
  const { descriptor, settings } = definition
  const unknownKeys = keys.filter(
    (key) => !settings.has(normalizeKey(key)) && !splitRecordKey(definition, key),
  )
  if (keys.length > 0 && unknownKeys.length === keys.length) return false
  if (!unknownKeys.every((key) => dialect.isIgnoredKey(key, getSpellings(definition)))) return false
  if (hasExplicitEntry(candidate)) return false
  if (group === 'configs' || section.instances.get(name)?.hasInvalidValue) return true
  const entry = config.sections.get(descriptor)?.instances.get(name)
  return findMissingOptions(descriptor, getEntryOptions(entry)).length === 0
}

/** Returns the names of the configs that `section` inherits from, whether or not it lists them. */
const getBaseNames = ({ configs, instances }: ParsedSection): Set<unknown> =>
  new Set([
    'default',
    ...[...configs.values(), ...instances.values()].map(({ settings }) => settings.get('baseConfig')?.value),
  ])

/** Copies the settings of each candidate that has only the fields of a record to its owner, if that is in use. */
export const copyAmbiguousEntries = (candidates: Iterable<AmbiguousName>): void => {
  const baseNames = new Map<ParsedSection, Set<unknown>>()
  for (const candidate of candidates) {
    const { section, group, name, ownerName } = candidate
    const [entryKey, fields = []] = parseEntry(candidate) ?? []
    const { path = '', settings = new Map() } = section[group].get(name) ?? {}
    const isEntry = settings.size > 0 && settings.keys().every((key) => fields.includes(key))
    const isOwnerUsed =
      section[group].has(ownerName) ||
      (group === 'configs' && baseNames.getOrInsertComputed(section, getBaseNames).has(ownerName))
    if (!isEntry || !isOwnerUsed || hasExplicitEntry(candidate)) continue
    const owner = section[group].getOrInsert(ownerName, {
      path: path.slice(0, ownerName.length - name.length),
      settings: new Map(),
    })
    for (const [field, setting] of settings)
      owner.settings.set(`${entryKey}.${field}`, { ...setting, isAmbiguous: true })
  }
}
