import { isObject } from '../core/errors.ts'
import type { DecoratorDescriptor } from '../core/instance/descriptor.ts'
import type { Field } from '../core/instance/options.ts'

export type Options = Readonly<Record<string, unknown>>

/** The configuration of one instance, independent of the file format. */
export interface ConfigEntry {
  readonly path: string
  /** These override the options from code, which override the defaults. */
  readonly options: Options
  /** Returns another library's defaults for an instance with `options`. If it is set, a policy's do not apply. */
  readonly getDefaults: ((options: Options) => Options) | undefined
  /** The options that refer to other instances, such as a budget or a policy's parts, by key. */
  readonly links: ReadonlyMap<string, Link>
  readonly initialState: string | undefined
  readonly monitoring: Monitoring
}

export interface Link {
  readonly descriptor: DecoratorDescriptor
  /** The name of an instance, `true` for the name of the referring instance, or `false` for none. */
  readonly target: string | boolean
}

export interface Monitoring {
  readonly eventConsumerBufferSize?: number
  readonly registerHealthIndicator?: boolean
  readonly allowHealthIndicatorToFail?: boolean
}

/** The entries of one kind. */
export interface ConfigSection {
  readonly instances: Map<string, ConfigEntry>
  /** Each applies to the unlisted instance with its name. */
  readonly sameNameConfigs: Map<string, ConfigEntry>
  /** Applies to every other unlisted instance. */
  fallback?: ConfigEntry
}

/** A validated config, for `makeRegistry` or `reload`. Its custom kinds add the errors `X` and the `Parts`. */
export class Config<X = never, Parts = unknown> {
  readonly kind = 'Config'
  declare protected readonly errors?: X
  declare protected readonly parts?: Parts
  /** @internal */
  readonly sections: Map<DecoratorDescriptor, ConfigSection> = new Map()

  /** @internal Returns the entry of `name` only if `instances` lists it. */
  getListedEntry(descriptor: DecoratorDescriptor, name: string): ConfigEntry | undefined {
    return this.sections.get(descriptor)?.instances.get(name)
  }

  /** @internal Returns the entry that applies to `name`, whether or not it is listed. */
  getEntry(descriptor: DecoratorDescriptor, name: string): ConfigEntry | undefined {
    const section = this.sections.get(descriptor)
    return section?.instances.get(name) ?? section?.sameNameConfigs.get(name) ?? section?.fallback
  }
}

/** One validation error. `path` is the key as the file spells it, or the path of the file. */
export interface ConfigProblem {
  readonly path: string
  readonly value?: unknown
  readonly message: string
}

/** A config could not be read or applied. `message` has a line for each problem. */
export interface ConfigInvalid {
  readonly _tag: 'ConfigInvalid'
  readonly message: string
  readonly problems: readonly ConfigProblem[]
}

export const createConfigInvalid = (problems: readonly ConfigProblem[]): ConfigInvalid => ({
  _tag: 'ConfigInvalid',
  message: problems.map(({ path, message }) => `${path}: ${message}`).join('\n'),
  problems,
})

/** Returns the options of an instance that has only `entry`, and no options from code. */
export const getEntryOptions = (entry: ConfigEntry | undefined): Options => ({
  ...entry?.getDefaults?.(entry.options),
  ...entry?.options,
})

/** Returns the required options of `descriptor` that are neither in `options` nor derived from them. */
export const findMissingOptions = ({ schema }: DecoratorDescriptor, options: Options): string[] =>
  Object.entries<Field<unknown>>(schema.fields).flatMap(([option, { isNeeded }]) =>
    isNeeded && (options[option] ?? Object(schema.derive?.(options))[option]) === undefined ? option : [],
  )

const isPlainData = (value: unknown): value is Options =>
  Array.isArray(value) || (isObject(value) && [Object.prototype, null].includes(Object.getPrototypeOf(value)))

const getOwnValue = (data: Options, key: string): unknown =>
  Object.hasOwn(data, key) ? data[key] : undefined

/** Whether `a` and `b` are arrays or plain objects whose values at each key satisfy `isEqual`. */
export const hasEqualEntries = (
  a: unknown,
  b: unknown,
  isEqual: (a: unknown, b: unknown) => boolean,
): boolean =>
  isPlainData(a) &&
  isPlainData(b) &&
  Object.keys({ ...a, ...b }).every((key) => isEqual(getOwnValue(a, key), getOwnValue(b, key)))

const functionInputs = new WeakMap<object, readonly unknown[]>()

/** Records the `inputs` of a generated function. Each decoding creates a new one, which a reload must compare. */
export const recordFunctionInputs = <F extends object>(inputs: readonly unknown[], generated: F): F => {
  functionInputs.set(generated, inputs)
  return generated
}

/** Whether two option values are identical, are equal data, or are functions generated from the same inputs. */
export const isSameOption = (a: unknown, b: unknown): boolean =>
  a === b ||
  hasEqualEntries(a, b, isSameOption) ||
  hasEqualEntries(functionInputs.get(Object(a)), functionInputs.get(Object(b)), isSameOption)
