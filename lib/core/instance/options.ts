import { isObject } from '../errors.ts'

/** The values that an option allows, as text for error messages and as a predicate. */
export interface Rule {
  readonly allowed: string
  readonly test: (value: unknown) => boolean
  /** Whether `test` accepts numbers, so that a config file can set the option. */
  readonly isNumeric?: boolean
}

/** The options that a caller passes. Those in `RequiredKey` are required, and the others are optional. */
export type OptionsInput<Settings, RequiredKey extends keyof Settings = never> = Pick<
  Settings,
  RequiredKey
> & {
  readonly [Key in keyof Settings]?: Settings[Key] | undefined
}

/** The definition of one option: its rule and default, and whether it is required or immutable. */
export interface Field<A> {
  readonly rule: Rule
  readonly byDefault?: A
  readonly isNeeded?: boolean
  readonly isFixed?: boolean
}

export type Fields<Settings> = { readonly [Key in keyof Settings]-?: Field<Settings[Key]> }

/** The options of one kind. Each kind has one schema object, which is its identity. */
export interface Schema<Settings> {
  readonly kind: string
  readonly fields: Fields<Settings>

  /** Returns the defaults that depend on other options. An option that it supplies is not required. */
  readonly derive?: (input: OptionsInput<Settings>) => Partial<Settings> | false
  /** Throws if `settings` violate a constraint between options. */
  validate?(settings: Settings): void
}

export const number = (min: number, max: number, allowed = `a number from ${min} to ${max}`): Rule => ({
  allowed,
  test: (value) => typeof value === 'number' && value >= min && value <= max,
  isNumeric: true,
})

export const integer = (min: number, max = Infinity): Rule => ({
  allowed: `a whole number from ${min} to ${max}`,
  test: (value) => typeof value === 'number' && value >= min && value <= max && Math.ceil(value) === value,
  isNumeric: true,
})

export const oneOf = (...values: readonly unknown[]): Rule => ({
  allowed: values.map(formatValue).join(' or '),
  test: (value) => values.includes(value),
})

export const duration: Rule = /* @__PURE__ */ number(0, Infinity)
export const finiteDuration: Rule = /* @__PURE__ */ number(0, 1e15, 'a finite number from 0')
export const positiveDuration: Rule = /* @__PURE__ */ number(1e-9, Infinity, 'a number above 0')
export const callback: Rule = { allowed: 'a function', test: (value) => typeof value === 'function' }
export const anObject: Rule = {
  allowed: 'an object',
  test: isObject,
}
export const text: Rule = {
  allowed: 'a non-empty string',
  test: (value) => typeof value === 'string' && value !== '',
}
export const flag: Rule = { allowed: 'true or false', test: (value) => typeof value === 'boolean' }
export const anything: Rule = { allowed: 'anything', test: () => true }
export const name: Field<string> = { rule: text, byDefault: 'default', isFixed: true }

export const formatValue = (value: unknown): string =>
  typeof value === 'string' ? `"${value}"` : Object(value) === value ? {}.toString.call(value) : String(value)

export const validateOption = (owner: string, option: string, value: unknown, rule: Rule): void => {
  if (!rule.test(value))
    throw new RangeError(`${owner}: ${option} must be ${rule.allowed}, but got ${formatValue(value)}`)
}

/** Validates `input`, and replaces `undefined` with defaults. An immutable option must equal that of `current`. */
export const resolveOptions = <Settings>(
  schema: Schema<Settings>,
  input: OptionsInput<Settings>,
  current?: Settings,
): Settings => {
  const { kind, fields } = schema
  const settings: Partial<Settings> = {}
  validateOption(kind, 'options', input, anObject)
  for (const option in input) {
    if (!Object.hasOwn(fields, option))
      validateOption(kind, 'an option', option, oneOf(...Object.keys(fields)))
  }
  const explicit = input as Partial<Settings>
  const derived: Partial<Settings> = schema.derive?.(input) || {}
  for (const option in fields) {
    const { rule, byDefault, isNeeded, isFixed } = fields[option]
    const value: Partial<Settings>[typeof option] = explicit[option]
    if (value !== undefined || (isNeeded && !(option in derived))) validateOption(kind, option, value, rule)
    settings[option] = value ?? derived[option] ?? byDefault
    if (current && isFixed) validateOption(kind, option, settings[option], oneOf(current[option]))
  }
  schema.validate?.(settings as Settings)
  return Object.freeze(settings) as Settings
}
