/**
 * Options whose value is a record with keys that the user chooses. Each value in one is a setting of its own, such as
 * `tenantWeights.gold` or `limits.tokens.periodMs`, so it is inherited and overridden separately.
 */
import { weightRule } from '../../core/concurrency/tenant.ts'
import { isDimensionName } from '../../decorators/rate-limiter/quota/quota-options.ts'
import { limitRule, periodRule } from '../../decorators/rate-limiter/settings.ts'
import { removeBrackets } from './keys.ts'
import type { ValueAtPath } from './validation-errors.ts'
import { createDurationDecoder, createNumberDecoder, type ValueDecoder } from './value-decoders.ts'

type Settings = ReadonlyMap<string, ValueAtPath & { readonly isAmbiguous?: true }>

export type RecordOption = {
  readonly option: string
  /** Returns the key of an entry in the option, from its `spelling` in a file. Throws a RangeError if it is invalid. */
  parseEntryName(spelling: string): string
} & (
  | { readonly decoder: ValueDecoder; readonly fields?: undefined }
  | {
      /** The decoders of the fields of an entry, which are all required. */
      readonly fields: Readonly<Record<string, ValueDecoder>>
    }
)

export const TENANT_WEIGHTS: RecordOption = {
  option: 'tenantWeights',
  parseEntryName: removeBrackets,
  decoder: createNumberDecoder(weightRule),
}

export const LIMITS: RecordOption = {
  option: 'limits',
  parseEntryName(spelling) {
    const dimension = removeBrackets(spelling).replace(/-(\w)/g, (_, first: string) => first.toUpperCase())
    if (dimension.toLowerCase() === 'requests')
      throw new RangeError('cannot limit requests: set limitForPeriod and period on the rate limiter itself')
    if (!isDimensionName(dimension))
      throw new RangeError(`has the dimension "${spelling}", which must be an identifier such as inputTokens`)
    return dimension
  },
  fields: { limitForPeriod: createNumberDecoder(limitRule), periodMs: createDurationDecoder(periodRule) },
}

/** Returns the names of the entries of `record` that `settings` has a value for. */
export const getEntryNames = ({ option, fields }: RecordOption, settings: Settings): Set<string> =>
  new Set(
    settings
      .keys()
      .filter((key) => key.startsWith(`${option}.`))
      .map((key) => key.slice(option.length + 1, fields && key.lastIndexOf('.'))),
  )

const getFieldKeys = ({ option, fields = {} }: RecordOption, name: string): string[] =>
  Object.keys(fields).map((field) => `${option}.${name}.${field}`)

/** Omits each incomplete entry that only ambiguous keys set, because those keys are valid without it. */
const getEffectiveEntryNames = (record: RecordOption, settings: Settings): string[] =>
  [...getEntryNames(record, settings)].filter((name) => {
    const values = getFieldKeys(record, name).map((key) => settings.get(key))
    return values.every(Boolean) || values.some((value) => value && !value.isAmbiguous)
  })

/** Whether `settings` has entries of `record`, and only ambiguous keys set them. */
export const isAmbiguousRecord = ({ option }: RecordOption, settings: Settings): boolean => {
  const values = [...settings].filter(([key]) => key.startsWith(`${option}.`))
  return values.length > 0 && values.every(([, { isAmbiguous }]) => isAmbiguous)
}

/** Returns the value of the option `record`, or `undefined` if `settings` has no entry of it. */
export const createRecord = (record: RecordOption, settings: Settings): object | undefined => {
  const { option, fields } = record
  const getValue = (key: string): unknown => settings.get(`${option}.${key}`)?.value
  const entries = getEffectiveEntryNames(record, settings).map((name) => [
    name,
    fields
      ? Object.fromEntries(Object.keys(fields).map((field) => [field, getValue(`${name}.${field}`)]))
      : getValue(name),
  ])
  return entries.length > 0 ? Object.fromEntries(entries) : undefined
}

/** Returns the keys of the fields that the entries of `record` lack in `settings`. */
export const findMissingFields = (record: RecordOption, settings: Settings): string[] =>
  getEffectiveEntryNames(record, settings)
    .flatMap((name) => getFieldKeys(record, name))
    .filter((key) => !settings.has(key))
