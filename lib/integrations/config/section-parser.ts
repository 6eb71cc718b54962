import { getMessage } from '../../core/errors.ts'
import { getNameId, type AmbiguousName } from './ambiguous-names.ts'
import type { Dialect, Group, NamedSettings, ParsedSection } from './dialect.ts'
import { isMapping, PREFIXES, validatePathLength } from './documents.ts'
import { getFirstSegment, isSimilarKey, normalizeKey, removeBrackets, trimKey } from './keys.ts'
import type { PlaceholderResolver } from './placeholder-resolver.ts'
import {
  getSpellings,
  type RecordDefinition,
  type SectionDefinition,
  type SettingDefinition,
} from './section-definitions.ts'
import { splitAtLongestName, splitAtShortestName, splitRecordKey } from './split-key.ts'
import type { ValidationErrors, ValueAtPath } from './validation-errors.ts'
import { ignoredValue, nameListValue } from './value-decoders.ts'

/**
 * The keys directly under a section. `backends` and `limiters` are resilience4j's legacy names for
 * `instances`.
 */
export const GROUPS: ReadonlyMap<string, Group> = new Map([
  ['configs', 'configs'],
  ['instances', 'instances'],
  ['backends', 'instances'],
  ['limiters', 'instances'],
] as const)

// Keys of resilience4j's Spring modules that have no equivalent on Node. They are ignored under every prefix.
const IGNORED_SECTIONS = /^(micrometer|timer|scheduled|thread|metrics|endpoints)$/
const IGNORED_GROUPS = /^(tags|metrics|enabled)$|aspectorder$/

const getSectionKey = (prefix: string, { spelling }: SectionDefinition): string => `${prefix} ${spelling}`

/**
 * Parses keys of the form `prefix.section.group.name.setting` into `sections`, for any mix of nesting, dotted
 * keys and letter case. A `remainingKey` parameter is the part of a dotted key that is not yet consumed.
 */
export class SectionParser {
  readonly sections = new Map<string, ParsedSection>()
  /** By normalized key. */
  readonly definitions: ReadonlyMap<string, SectionDefinition>
  /** The ambiguous names that have been read as names, by `getNameId`. */
  readonly ambiguousNames = new Map<string, AmbiguousName>()
  /** The IDs of the ambiguous names whose keys are read as settings of their owners. */
  readonly #invalidNameIds: ReadonlySet<string>
  readonly #dialectsByPrefix: Readonly<Record<string, Dialect>>
  readonly #placeholders: PlaceholderResolver
  readonly #errors: ValidationErrors
  /** The values that the current document has set. */
  #documentValues = new Set<ValueAtPath>()

  constructor(
    definitions: ReadonlyMap<string, SectionDefinition>,
    dialectsByPrefix: Readonly<Record<string, Dialect>>,
    placeholders: PlaceholderResolver,
    errors: ValidationErrors,
    invalidNameIds: ReadonlySet<string>,
  ) {
    this.#invalidNameIds = invalidNameIds
    this.definitions = definitions
    this.#dialectsByPrefix = dialectsByPrefix
    this.#placeholders = placeholders
    this.#errors = errors
  }

  /** Starts a document, which may override earlier documents but may not set one key to two values. */
  beginDocument(): void {
    this.#documentValues = new Set()
  }

  readDocument(document: unknown): void {
    this.beginDocument()
    this.#visitChildren({ path: '', value: document }, '', (prefix, remainingKey, input) => {
      const key = normalizeKey(prefix)
      if (PREFIXES.includes(key)) this.#readPrefix(key, remainingKey, input)
      else if (isSimilarKey(prefix, PREFIXES) && this.#hasKnownSection(remainingKey, input.value))
        this.#errors.addUnknownName({ path: input.path, value: undefined }, 'prefix', prefix, PREFIXES)
    })
  }

  /**
   * Sets the setting `key` of `name` from a source other than a document, such as an environment variable.
   */
  overrideSetting(section: ParsedSection, group: Group, name: string, key: string, input: ValueAtPath): void {
    const namedSettings = section[group].getOrInsert(name, { path: input.path, settings: new Map() })
    this.#readSetting(section, namedSettings, key, input)
  }

  /** Records `candidate`, unless an earlier pass has found it invalid. Returns whether to read it as a name. */
  tryAddAmbiguousName(candidate: AmbiguousName): boolean {
    const id = getNameId(candidate)
    if (this.#invalidNameIds.has(id)) return false
    const { keys } = this.ambiguousNames.getOrInsert(id, { ...candidate, keys: [] })
    for (const key of candidate.keys) keys.push(key)
    return true
  }

  findSection(prefix: string, definition: SectionDefinition): ParsedSection | undefined {
    return this.sections.get(getSectionKey(prefix, definition))
  }

  getOrCreateSection(prefix: string, definition: SectionDefinition): ParsedSection {
    return this.sections.getOrInsert(getSectionKey(prefix, definition), {
      prefix,
      definition,
      dialect: this.#dialectsByPrefix[prefix]!,
      configs: new Map(),
      instances: new Map(),
    })
  }

  #hasKnownSection(remainingKey: string, value: unknown): boolean {
    return (remainingKey ? [remainingKey] : Object.keys(Object(value))).some((key) =>
      this.definitions.has(getFirstSegment(key)),
    )
  }

  #readPrefix(prefix: string, remainingKey: string, parent: ValueAtPath): void {
    this.#visitChildren(parent, remainingKey, (name, childKey, input) => {
      const definition = this.definitions.get(normalizeKey(name))
      if (definition) return this.#readSection(this.getOrCreateSection(prefix, definition), childKey, input)
      if (!IGNORED_SECTIONS.test(normalizeKey(name)))
        this.#errors.addUnknownName(
          input,
          'section',
          name,
          Array.from(this.definitions.values(), ({ spelling }) => spelling),
        )
    })
  }

  #readSection(section: ParsedSection, remainingKey: string, parent: ValueAtPath): void {
    this.#visitChildren(parent, remainingKey, (name, childKey, input) => {
      const group = GROUPS.get(normalizeKey(name))
      if (group)
        for (const [key, child] of this.#getChildren(input, childKey))
          this.#readNamedSettings(section, group, key, child)
      else if (!IGNORED_GROUPS.test(normalizeKey(name)))
        this.#errors.addUnknownName(input, 'key', name, ['configs', 'instances'])
    })
  }

  /** Splits `key` into a name and the key of a setting. Brackets around a name or an entry remove any ambiguity. */
  #splitNameKey(section: ParsedSection, group: Group, key: string, value: unknown): [string, string] {
    const shortest = splitAtShortestName(section.definition, key, value)
    const longest = splitAtLongestName(section.definition, key, value)
    const [name, ownerName] = [trimKey(longest[0]), trimKey(shortest[0])]
    if (name === ownerName || name.includes('[')) return shortest
    const keys = (longest[1] ? [longest[1]] : Object.keys(value ?? {})).map(trimKey)
    const recordKey = trimKey(name.slice(ownerName.length))
    return this.tryAddAmbiguousName({ section, group, name, ownerName, recordKey, keys }) ? longest : shortest
  }

  #readNamedSettings(section: ParsedSection, group: Group, key: string, input: ValueAtPath): void {
    const isSetting = (segment: string): boolean => section.definition.settings.has(normalizeKey(segment))
    const [nameKey, remainingKey] = this.#splitNameKey(section, group, key, input.value)
    const name = removeBrackets(trimKey(nameKey))
    if (name === '') return this.#errors.addError(input, 'has an empty instance or config name')
    const isKnownKey = isSetting(remainingKey) || splitRecordKey(section.definition, remainingKey)
    if (remainingKey && !isKnownKey && name.includes('.') && isSetting(nameKey.split('.').at(-1)!))
      return this.#errors.addError(input, 'is nested under a setting that takes a single value')
    const namedSettings = section[group].getOrInsert(name, {
      path: remainingKey ? input.path.slice(0, nameKey.length - key.length) : input.path,
      settings: new Map(),
    })
    for (const [settingKey, child] of this.#getChildren(input, remainingKey))
      this.#readSetting(section, namedSettings, settingKey, child)
  }

  #readSetting(section: ParsedSection, namedSettings: NamedSettings, key: string, input: ValueAtPath): void {
    const { definition, dialect } = section
    const [record, entryKey = ''] = splitRecordKey(definition, key) ?? []
    if (record) return this.#readRecord(dialect, namedSettings, record, entryKey, input)
    const [, spelling = key, listIndex] = /^(.*)\[(\d{1,4})\]$/.exec(key) ?? []
    const setting = definition.settings.get(normalizeKey(spelling))
    if (setting) return this.#readValue(dialect, namedSettings, setting, input, listIndex)
    const settingKeys = getSpellings(definition)
    const recordKeys = Array.from(definition.records.values(), ({ option }) => option)
    // Only a key that has children can be a misspelling of a record.
    const [firstSegment = ''] = spelling.split('.', 1)
    const hasChildren = firstSegment !== spelling || isMapping(input.value)
    if (hasChildren && isSimilarKey(firstSegment, recordKeys))
      this.#errors.addUnknownName(input, 'key', firstSegment, recordKeys)
    else if (!dialect.isIgnoredKey(spelling, settingKeys))
      this.#errors.addUnknownName(input, 'key', spelling, [...settingKeys, ...recordKeys])
  }

  #readRecord(
    dialect: Dialect,
    namedSettings: NamedSettings,
    record: RecordDefinition,
    remainingKey: string,
    parent: ValueAtPath,
  ): void {
    const errorCount = this.#errors.count
    const readEntry = (spelling: string, fieldKey: string, input: ValueAtPath): void => {
      let target: string
      try {
        target = `${record.option}.${record.parseEntryName(spelling)}`
      } catch (error) {
        return this.#errors.addError(input, getMessage(error))
      }
      if (!record.fields) return this.#readValue(dialect, namedSettings, { ...record, target }, input)
      for (const [key, child] of this.#getChildren(input, fieldKey)) {
        const field = record.settings.get(normalizeKey(key))
        if (field)
          this.#readValue(dialect, namedSettings, { ...field, target: `${target}.${field.target}` }, child)
        else this.#errors.addUnknownName(child, 'key', key, getSpellings(record))
      }
    }
    // An empty value is how `.properties` writes an empty mapping.
    if (!remainingKey && parent.value === '') return
    if (record.fields) this.#visitChildren(parent, remainingKey, readEntry)
    else for (const [key, child] of this.#getChildren(parent, remainingKey, String)) readEntry(key, '', child)
    if (this.#errors.count > errorCount) namedSettings.hasInvalidValue = true
  }

  #readValue(
    dialect: Dialect,
    namedSettings: NamedSettings,
    { decoder, target }: Omit<SettingDefinition, 'spelling'>,
    input: ValueAtPath,
    listIndex?: string,
  ): void {
    const isList = decoder === nameListValue
    let value: unknown
    try {
      value = dialect.translateValue(this.#placeholders.resolveValue(input.value), isList)
    } catch (error) {
      namedSettings.hasInvalidValue = true
      return this.#errors.addError(input, getMessage(error))
    }
    if (value === undefined) return
    const decoded = decoder.decode(value)
    if (decoded._tag === 'Left' || (listIndex && !isList && decoder !== ignoredValue)) {
      namedSettings.hasInvalidValue = true
      return this.#errors.addInvalidValue(
        input,
        listIndex ? 'a single value with no list index' : decoder.name,
      )
    }
    const existing = namedSettings.settings.get(target)
    const duplicate = existing && this.#documentValues.has(existing) ? existing : undefined
    const isListItem = Boolean(listIndex) && isList
    if (duplicate && !isListItem && String(duplicate.value) !== String(decoded.right))
      return this.#errors.addError(input, `conflicts with a different value at ${duplicate.path}`)
    // An item is appended regardless of `listIndex`, because the order of an error list has no effect.
    const result = {
      path: input.path,
      value: isListItem ? ((duplicate?.value ?? []) as unknown[]).concat(decoded.right) : decoded.right,
    }
    this.#documentValues.add(result)
    namedSettings.settings.set(target, result)
  }

  /**
   * Returns the keys one level below `parent`: `remainingKey` if it is not empty, or else those of the
   * mapping. Each is passed through `formatKey`.
   */
  #getChildren(
    parent: ValueAtPath,
    remainingKey: string,
    formatKey = trimKey,
  ): [key: string, child: ValueAtPath][] {
    const { path, value } = parent
    validatePathLength(path)
    if (remainingKey !== '') return [[formatKey(remainingKey), parent]]
    if (isMapping(value))
      return Object.entries(value).map(([key, child]) => [
        formatKey(key),
        { path: path ? `${path}.${key}` : key, value: child },
      ])
    if (value === null || value === undefined) return []
    if (path) this.#errors.addInvalidValue(parent, 'a mapping')
    // The value is a whole document, which may contain secrets, so it is not quoted.
    else this.#errors.addError({ path: 'the config', value: undefined }, 'must be a mapping')
    return []
  }

  /** Calls `visit` for each child of `parent`, with its key split at the first dot. */
  #visitChildren(
    parent: ValueAtPath,
    remainingKey: string,
    visit: (segment: string, remainingKey: string, input: ValueAtPath) => void,
  ): void {
    for (const [key, child] of this.#getChildren(parent, remainingKey)) {
      const [segment = ''] = key.split('.', 1)
      visit(segment, key.slice(segment.length + 1), child)
    }
  }
}
