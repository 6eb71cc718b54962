// Replaces server.ts in a browser bundle.
import type { Field } from '../instance/options.ts'
import type * as Server from './server.ts'

export { readHttpFields } from '../classification/clients/http-fields.ts'
export { PORTABLE_RULES as CLIENT_RULES } from '../classification/clients/portable-rules.ts'

// A bundler removes the calls of an empty function declaration.
export function ignoreNestedErrorEvents(_value: unknown): void {}
export function enableFairQueuing(_owner: unknown, _scope: unknown): void {}

export const serverOnlyField: Field<never> = {
  rule: { allowed: 'omitted in a browser bundle', test: (value) => value === false },
}
export const tenantWeights: typeof Server.tenantWeights = serverOnlyField
