import type { ConfigEntry } from '../../registry/config.ts'
import type { SectionDefinition } from './section-definitions.ts'
import type { ValidationErrors, ValueAtPath } from './validation-errors.ts'

export type Group = 'configs' | 'instances'

export interface Setting extends ValueAtPath {
  /** Set on a field of a record whose key is also a setting of an `AmbiguousName`. */
  readonly isAmbiguous?: true
}

/** Decoded values by canonical key, which is the `target` of their `SettingDefinition`. */
export type Settings = Map<string, Setting>

/** The settings that a file lists under one name of `configs` or `instances`. */
export interface NamedSettings {
  readonly path: string
  readonly settings: Settings
  hasInvalidValue?: true
}

/** One section under one prefix, such as `resilience.retry`. */
export interface ParsedSection {
  readonly prefix: string
  readonly definition: SectionDefinition
  readonly dialect: Dialect
  readonly configs: Map<string, NamedSettings>
  readonly instances: Map<string, NamedSettings>
}

/** The settings of one name in the native format, with inheritance already applied. */
export interface ResolvedSettings {
  /**
   * What the settings apply to. `instance`: the listed instance `name`. `sameName`: an unlisted instance
   * called `name`. `fallback`: any other unlisted instance. `base`: nothing, so they are only validated.
   */
  readonly role: 'instance' | 'sameName' | 'fallback' | 'base'
  readonly name: string
  readonly path: string
  readonly settings: Settings
  /** Whether a value was dropped as invalid, here or in a base config. */
  readonly hasInvalidValue: boolean
  /** Returns the option defaults that replace this library's. */
  readonly getDefaults?: ConfigEntry['getDefaults']
}

/** Translates the sections under one prefix to the native format. */
export interface Dialect {
  /** Whether `key`, which is not in `knownKeys`, is skipped instead of reported. */
  isIgnoredKey(key: string, knownKeys: readonly string[]): boolean
  /** Returns the value to decode, or `undefined` if `value` leaves its key unset. */
  translateValue(value: unknown, isList: boolean): unknown
  /** Yields each config of `section`, then each instance. It is lazy so that `errors` are grouped by name. */
  resolveSection(section: ParsedSection, errors: ValidationErrors): Iterable<ResolvedSettings>
  /** Reports combinations of `settings` that the native format allows and this dialect does not. */
  validateSettings?(kind: string, settings: Settings, errors: ValidationErrors): void
}
