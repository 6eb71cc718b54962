import type { DecoratorDescriptor } from '../core/instance/descriptor.ts'
import type { InternalInstance } from '../core/instance/instance.ts'
import { isSameOption, type Options } from './config.ts'

/** The inputs from which a plan computes the options of one instance. */
export interface EntryState {
  readonly descriptor: DecoratorDescriptor
  readonly name: string
  /** `'listed'`: only the config lists it, so it can be replaced. `'registered'`: it was created elsewhere. */
  readonly origin: 'listed' | 'claimed' | 'registered'
  /** Whether code has requested or registered it. Otherwise it exists only while it is listed or referenced. */
  readonly isRequested: boolean
  readonly codeOptions: Options
  /** The options of the substitute that it replaced. `codeOptions` override them. */
  readonly inheritedOptions?: object | undefined
  /** For a registered composite: what code set for each option that the config overrides, and for each custom part. */
  readonly savedOptions?: Options
  /** The defaults of the slot that it fills, or has filled. */
  readonly policyDefaults?: object | undefined
  /** Undefined until a plan has been applied. */
  readonly instance?: InternalInstance
  /** The options that the registry last passed to `instance`. */
  readonly appliedOptions?: Options
}

export interface PlannedEntry extends EntryState {
  readonly options: Options
  /** The entry keys of the instances that it refers to, by option. Each fills an option that `options` lacks. */
  readonly references: Readonly<Record<string, string>>
  /** The entry keys of the parts that the config has replaced. They stay registered, for a reload to restore them. */
  readonly inactiveKeys?: readonly string[]
}

export type RegistryEntry = PlannedEntry & Required<Pick<EntryState, 'instance' | 'appliedOptions'>>

/** The changes to a registry's entries. Both members use the keys of `getEntryKey`. */
export interface Plan {
  readonly entries: ReadonlyMap<string, PlannedEntry>
  readonly removedKeys: readonly string[]
}

export const getEntryKey = ({ schema }: DecoratorDescriptor, name: string): string => `${schema.kind} ${name}`

/** Returns the keys of the entries that `entry` keeps in the registry. */
export const getRetainedKeys = ({ references, inactiveKeys = [] }: PlannedEntry): string[] => [
  ...Object.values(references),
  ...inactiveKeys,
]

/** Returns only the changed options, so that an `update` from code survives a reload that changes other keys. */
export const getChangedOptions = (before: Options, after: Options): Options =>
  Object.fromEntries(
    Object.keys({ ...before, ...after })
      .filter((option) => !isSameOption(before[option], after[option]))
      .map((option) => [option, after[option]]),
  )
