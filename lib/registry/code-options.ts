import { omitUndefined } from '../compose/policy/parts.ts'
import { isObject } from '../core/errors.ts'
import { formatValue } from '../core/instance/options.ts'
import { hasEqualEntries, isSameOption, type Options } from './config.ts'
import type { EntryState } from './entry.ts'

/** Whether `a` and `b` could be two evaluations of one literal, as when a call site runs repeatedly. */
const isEquivalent = (a: unknown, b: unknown): boolean =>
  Object.is(a, b) ||
  (typeof a === 'function' && typeof b === 'function' && String(a) === String(b)) ||
  hasEqualEntries(a, b, isEquivalent)

/** Whether a request with `options` could change the entry `state`. */
export const hasNewOptions = (state: EntryState, options: object | undefined): boolean =>
  isObject(options) &&
  Object.entries(options).some(
    ([option, value]) => value !== undefined && !isSameOption(value, state.codeOptions[option]),
  )

/**
 * Returns the options from code of `state`, with the `options` of a further request. Throws if an option already has
 * another value, or is immutable. Of two equivalent values the later applies, since its closure may differ.
 */
export const mergeCodeOptions = (state: EntryState, options: object): Options => {
  const { descriptor, name, codeOptions, instance } = state
  const { kind, fields } = descriptor.schema
  const merged = { ...codeOptions }
  for (const [option, value] of Object.entries(omitUndefined(options))) {
    const createError = (reason: string): RangeError =>
      new RangeError(
        `Registry: cannot set ${option} of ${kind} "${name}" to ${formatValue(value)}: ${reason}`,
      )
    const earlier = codeOptions[option]
    if (descriptor.composition)
      throw createError('a policy takes no options; pass them in a request for its part')
    if (earlier !== undefined && !isEquivalent(earlier, value))
      throw createError(
        `it conflicts with the earlier value ${formatValue(earlier)}; pass one value in all requests, or call update()`,
      )
    if (!instance || !fields[option]?.isFixed) merged[option] = value
    else if (earlier === undefined && value !== Object(instance.options)[option])
      throw createError(
        'it is immutable and the instance is in use; pass it in the first request, before any policy',
      )
  }
  return merged
}
