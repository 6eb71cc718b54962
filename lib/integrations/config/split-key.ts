import { isMapping } from './documents.ts'
import { normalizeKey } from './keys.ts'
import type { RecordDefinition, SectionDefinition } from './section-definitions.ts'

/** Splits a `key` such as `tenantWeights.gold` or `tenantWeights[42]`, if it starts with a record of `definition`. */
export const splitRecordKey = (
  { records }: SectionDefinition,
  key: string,
): [record: RecordDefinition, entryKey: string] | undefined => {
  const [, option = '', entryKey = ''] = /^([^.[]*)\.*(.*)$/s.exec(key)!
  const record = records.get(normalizeKey(option))
  return record && [record, entryKey]
}

/**
 * Whether `key` is the key of a record. It is not if the record's name is the end or the middle of an instance's, as
 * in `api.limits.period`: then it leads to a setting of the section, where the record has no field.
 */
const isRecordKey = (definition: SectionDefinition, key: string, value: unknown): boolean => {
  const [record, entryKey] = splitRecordKey(definition, key) ?? []
  if (!record?.fields) return record !== undefined
  const leaves = isMapping(value)
    ? Object.entries(value).flatMap(([child, item]) => (isMapping(item) ? [] : `${entryKey}.${child}`))
    : [entryKey!]
  return leaves.every((leaf) => {
    const segments = leaf.split('.').filter(Boolean)
    return segments.length === 2 || !definition.settings.has(normalizeKey(segments.at(-1) ?? ''))
  })
}

/** Splits `key` before its last segment if that is a setting: if `value` is a scalar, or is empty and `isSetting`. */
const splitLastSegment = (
  key: string,
  value: unknown,
  isSetting: (normalizedKey: string) => boolean,
): [name: string, settingKey: string] => {
  const dotIndex = key.lastIndexOf('.')
  const settingKey = key.slice(dotIndex + 1)
  const isEmpty = value === null || value === undefined
  const endsInSetting = dotIndex > 0 && (isEmpty ? isSetting(normalizeKey(settingKey)) : !isMapping(value))
  return endsInSetting ? [key.slice(0, dotIndex), settingKey] : [key, '']
}

/** Settings that are newer than dotted names. A stored name may end in one, so list each new setting here. */
const ADDED_SETTINGS = new Set(['adaptive', 'hedge', 'maxconcurrentcall', 'maxwaittime'])

/** Splits a `key` below `instances` or `configs` into the longest name and the key of a setting, which may be empty. */
export const splitAtLongestName = (
  { settings }: SectionDefinition,
  key: string,
  value: unknown,
): [name: string, settingKey: string] =>
  splitLastSegment(key, value, (segment) => settings.has(segment) && !ADDED_SETTINGS.has(segment))

/** Like `splitAtLongestName`, but the name also ends before a record or any setting. */
export const splitAtShortestName = (
  definition: SectionDefinition,
  key: string,
  value: unknown,
): [name: string, settingKey: string] => {
  const bracketIndex = key.startsWith('[') ? key.indexOf(']') : 0
  const recordIndex = key
    .matchAll(/\./g)
    .find(({ index }) => index > bracketIndex && isRecordKey(definition, key.slice(index + 1), value))?.index
  return recordIndex
    ? [key.slice(0, recordIndex), key.slice(recordIndex + 1)]
    : splitLastSegment(key, value, (segment) => definition.settings.has(segment))
}
