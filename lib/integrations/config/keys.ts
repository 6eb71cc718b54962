import { closest, distance } from 'fastest-levenshtein'

/** The edit distance up to which an unknown key counts as a misspelling of a known key. */
const MAX_TYPO_DISTANCE = 2
/** Limits on the inputs of `findClosestName`, which bound its running time. */
export const MAX_CANDIDATES = 200
const MAX_NAME_LENGTH = 200

/** Maps the camel, kebab and snake case spellings of `key` to the same string. */
export const normalizeKey = (key: string): string => key.toLowerCase().replace(/[-_\s]/g, '')

/** Removes the dots and white space at both ends of `key`. As in Spring, an empty segment has no meaning. */
export const trimKey = (key: string): string => /[^.\s](?:.*[^.\s])?/s.exec(key)?.[0] ?? ''

/** As in Spring, the brackets of `[a.b]` only delimit a name. */
export const removeBrackets = (name: string): string => name.replace(/^\[(.*)\]$/s, '$1')

/** Returns the first segment of the dotted `key`, normalized. */
export const getFirstSegment = (key: string): string => normalizeKey(key.split('.', 1)[0]!)

/**
 * Returns the candidate with the smallest Levenshtein distance to `name`, if that is at most `maxDistance`.
 */
export const findClosestName = (
  name: string,
  candidates: readonly string[],
  maxDistance = Math.max(MAX_TYPO_DISTANCE, name.length / 2),
): string | undefined => {
  if (candidates.length === 0 || candidates.length > MAX_CANDIDATES || name.length > MAX_NAME_LENGTH)
    return undefined
  const normalizedNames = candidates.map(normalizeKey)
  const best = closest(normalizeKey(name), normalizedNames)
  return distance(normalizeKey(name), best) <= maxDistance
    ? candidates[normalizedNames.indexOf(best)]
    : undefined
}

/** Whether `key` is within `MAX_TYPO_DISTANCE` edits of one of `knownKeys`. */
export const isSimilarKey = (key: string, knownKeys: readonly string[]): boolean =>
  findClosestName(key, knownKeys, MAX_TYPO_DISTANCE) !== undefined

/** Returns the candidate that is probably a misspelling of the instance name `name`, and not a numbered sibling. */
export const findMisspelledName = (name: string, candidates: readonly string[]): string | undefined => {
  // Fewer than half of the characters may differ, because short names are all similar.
  const match = findClosestName(name, candidates, Math.min(MAX_TYPO_DISTANCE, (name.length - 1) / 2))
  return match?.replace(/\d/g, '') === name.replace(/\d/g, '') ? undefined : match
}
