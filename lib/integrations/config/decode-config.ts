import type { Either } from 'fp-ts/lib/Either.js'
import {
  getCustomDescriptor,
  type CustomKind,
  type CustomKindError,
  type CustomKindParts,
} from '../../compose/define/define.ts'
import {
  anObject,
  callback,
  validateOption,
  flag,
  resolveOptions,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import { left, right } from '../../core/result.ts'
import type { Config, ConfigInvalid } from '../../registry/config.ts'
import { planReload } from '../../registry/plan.ts'
import { copyAmbiguousEntries, getNameId, isValidName } from './ambiguous-names.ts'
import { createConfig } from './create-config.ts'
import { DocumentLimitError, type Environment } from './documents.ts'
import { applyEnvOverrides } from './env-overrides.ts'
import { hystrixDialect } from './hystrix/hystrix-dialect.ts'
import { addHystrixSections } from './hystrix/sections.ts'
import { nativeDialect } from './native-dialect.ts'
import type { Predicate } from './predicates.ts'
import { defineSections, type SectionDefinition } from './section-definitions.ts'
import { SectionParser } from './section-parser.ts'
import { hasSpringPrefix, rejectImports } from './spring/imports.ts'
import { selectDocuments } from './spring/profiles.ts'
import { springDialect } from './spring/spring-dialect.ts'
import { ValidationErrors } from './validation-errors.ts'

export interface ConfigSettings<Kind = CustomKind> {
  /** The results of `defineDecorator` that the config may use. Each has a section, and a key in `policy`. */
  readonly kinds: readonly Kind[]
  /** Maps the Java class names and predicate names in a config to functions. */
  readonly predicates: Readonly<Record<string, Predicate>>
  /** The variables that resolve placeholders and override keys. Default `process.env`. */
  readonly env: Environment
  /** The active Spring profiles. By default they are resolved as in Spring, from `env` and the file. */
  readonly profiles: readonly string[] | undefined
  /** Whether to accept a Spring file that imports other sources, which are not loaded. Default `false`. */
  readonly ignoreImports: boolean
}

/** The options of `decodeConfig` and `loadConfig`. */
export type ConfigOptions<Kind extends CustomKind = never> = OptionsInput<ConfigSettings<Kind>>

export const configSchema: Schema<ConfigSettings> = {
  kind: 'Config',
  fields: {
    kinds: { rule: { allowed: 'an array', test: Array.isArray }, byDefault: [] },
    predicates: { rule: anObject, byDefault: {} },
    env: { rule: anObject, byDefault: process.env },
    profiles: { rule: { allowed: 'an array of names', test: Array.isArray } },
    ignoreImports: { rule: flag, byDefault: false },
  },
}

const DIALECTS = { resilience: nativeDialect, resilience4j: springDialect, hystrix: hystrixDialect }

/** Later `documents` override earlier ones, and `env` overrides all. */
const parseDocuments = (
  documents: readonly unknown[],
  definitions: ReadonlyMap<string, SectionDefinition>,
  { env, profiles, ignoreImports }: ConfigSettings,
  errors: ValidationErrors,
  invalidNameIds: ReadonlySet<string>,
): SectionParser | undefined => {
  try {
    const placeholders = selectDocuments(documents, env, profiles, errors)
    const parser = new SectionParser(definitions, DIALECTS, placeholders, errors, invalidNameIds)
    for (const document of placeholders.documents) parser.readDocument(document)
    addHystrixSections(parser, placeholders, errors)
    if (!ignoreImports && documents.some(hasSpringPrefix)) rejectImports(placeholders, errors)
    // Variables match the entries of the file, and may then override their fields.
    copyAmbiguousEntries(parser.ambiguousNames.values())
    applyEnvOverrides(parser, env, errors)
    copyAmbiguousEntries(parser.ambiguousNames.values())
    return parser
  } catch (error) {
    if (!(error instanceof DocumentLimitError)) throw error
    return errors.addError({ path: error.path, value: undefined }, error.message)
  }
}

/** Decodes and validates the `documents` of one file. */
export const decodeDocuments = (
  documents: readonly unknown[],
  settings: ConfigSettings,
): Either<ConfigInvalid, Config<never, never>> => {
  for (const [name, predicate] of Object.entries(settings.predicates))
    validateOption('Config', `predicates["${name}"]`, predicate, callback)
  const descriptors = settings.kinds.map((kind, index) =>
    getCustomDescriptor('Config', `kinds[${index}]`, kind),
  )
  const definitions = defineSections(descriptors)
  const runPass = (invalidNameIds: ReadonlySet<string>) => {
    const errors = new ValidationErrors()
    const parser = parseDocuments(documents, definitions, settings, errors, invalidNameIds)
    const config = createConfig([...(parser?.sections.values() ?? [])], settings.predicates, errors)
    return { config, errors, ambiguousNames: [...(parser?.ambiguousNames.values() ?? [])] }
  }
  // Only the whole file shows whether an ambiguous name is valid. A second pass reads the others as records.
  const firstPass = runPass(new Set())
  const invalidNames = firstPass.ambiguousNames.filter((name) => !isValidName(name, firstPass.config))
  const { config, errors } =
    invalidNames.length > 0 ? runPass(new Set(invalidNames.map(getNameId))) : firstPass
  const plan = errors.error ? left(errors.error) : planReload(config)
  return plan._tag === 'Left' ? plan : right(config)
}

/**
 * Validates a parsed config, and returns it or a `ConfigInvalid` that lists every problem.
 *
 * @param input An object with the structure of resilience4j's `application.yml`.
 * @param options The custom kinds, predicates, environment variables and profiles to decode it with.
 */
export const decodeConfig = <Kind extends CustomKind = never>(
  input: unknown,
  options: ConfigOptions<Kind> = {},
): Either<ConfigInvalid, Config<CustomKindError<Kind>, CustomKindParts<Kind>>> =>
  decodeDocuments([input], resolveOptions(configSchema, options))
