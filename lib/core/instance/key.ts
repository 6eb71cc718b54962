import type { Rule } from './options.ts'

/** The key of a cache entry or of a per-key instance. `1` and `'1'` are different keys. */
export type Key = string | number

export const keyRule: Rule = {
  allowed: 'a string or a number',
  test: (value) => typeof value === 'string' || (typeof value === 'number' && !Number.isNaN(value)),
}
