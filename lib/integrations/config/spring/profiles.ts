import { getMessage } from '../../../core/errors.ts'
import { hasKnownPrefix, getEnvVariable, type Environment } from '../documents.ts'
import { PlaceholderResolver } from '../placeholder-resolver.ts'
import { normalizeKey } from '../keys.ts'
import type { ValidationErrors } from '../validation-errors.ts'
import { getSpringSettings } from './settings.ts'

const ACTIVATION_PREFIX = 'spring.config.activate.'

const getActivationConditions = (document: unknown): [path: string, condition: string][] =>
  [...getSpringSettings(document)].filter(
    ([path, value]) => path.startsWith(ACTIVATION_PREFIX) || (path === 'spring.profiles' && value),
  )

/**
 * Resolves the active profiles as Spring does: `explicitProfiles`, or else `spring.profiles.active` from
 * `env` or the file, with the included profiles and the members of their groups.
 */
const resolveActiveProfiles = (
  unconditionalDocuments: readonly unknown[],
  env: Environment,
  explicitProfiles: readonly string[] | undefined,
): Set<string> => {
  const settings = new Map(unconditionalDocuments.flatMap((document) => [...getSpringSettings(document)]))
  const placeholders = new PlaceholderResolver(env, unconditionalDocuments)
  const readProfileList = (key: string): string[] => {
    const text = String(
      placeholders.resolveValue(getEnvVariable(env, key) ?? settings.get(normalizeKey(key)) ?? ''),
    )
    if (text.includes('@'))
      throw new RangeError(
        `depends on ${key}, which has an unsubstituted @...@ build placeholder; pass the option profiles`,
      )
    return text
      .split(',')
      .map((name) => name.trim())
      .filter(Boolean)
  }
  const selected = [
    ...readProfileList('spring.profiles.include'),
    ...(explicitProfiles ?? readProfileList('spring.profiles.active')),
  ]
  const activeProfiles = new Set(selected.length > 0 ? selected : readProfileList('spring.profiles.default'))
  if (activeProfiles.size === 0) activeProfiles.add('default')
  for (const name of activeProfiles)
    for (const member of readProfileList(`spring.profiles.group.${name}`)) activeProfiles.add(member)
  return activeProfiles
}

/**
 * Evaluates a profile expression with `!`, `&`, and `|` or `,`. Throws a RangeError for any other
 * `condition`.
 */
const isConditionMet = (path: string, condition: string, getActiveProfiles: () => Set<string>): boolean => {
  if (!/profiles?$/.test(path))
    throw new RangeError('is an activation condition that cannot be evaluated; only on-profile is supported')
  if (/[()]/.test(condition))
    throw new RangeError('has parentheses; only the operators !, & and | are supported')
  const isTermMet = (term: string): boolean =>
    term.startsWith('!') ? !getActiveProfiles().has(term.slice(1)) : getActiveProfiles().has(term)
  return condition
    .replace(/\s/g, '')
    .split(/[,|]/)
    .some((terms) => terms.split('&').every(isTermMet))
}

/**
 * Returns a resolver over the `documents` whose activation conditions are met. A condition that cannot be
 * evaluated is reported only if its document has a known prefix, or later if a placeholder refers to that
 * document.
 */
export const selectDocuments = (
  documents: readonly unknown[],
  env: Environment,
  profiles: readonly string[] | undefined,
  errors: ValidationErrors,
): PlaceholderResolver => {
  const unconditionalDocuments = documents.filter(
    (document) => getActivationConditions(document).length === 0,
  )
  let activeProfiles: Set<string> | undefined
  const unresolvedDocuments: unknown[] = []
  const activeDocuments = documents.filter((document) =>
    getActivationConditions(document).every(([path, condition]) => {
      try {
        return isConditionMet(
          path,
          condition,
          () => (activeProfiles ??= resolveActiveProfiles(unconditionalDocuments, env, profiles)),
        )
      } catch (error) {
        if (hasKnownPrefix(document)) errors.addError({ path, value: undefined }, getMessage(error))
        else unresolvedDocuments.push(document)
        return false
      }
    }),
  )
  return new PlaceholderResolver(env, activeDocuments, unresolvedDocuments)
}
