import type { UnsafeAny } from '../../core/types.ts'
import type { ConfigEntry } from '../../registry/config.ts'
import { createBackoffOptions } from './backoff.ts'
import type { ResolvedSettings } from './dialect.ts'
import { createPredicateOptions, type Predicate } from './predicates.ts'
import { createRecord } from './record-options.ts'
import type { SectionDefinition } from './section-definitions.ts'
import type { ValidationErrors } from './validation-errors.ts'

/**
 * Converts resolved settings to a registry entry: the options of `schema`, references and monitoring flags.
 */
export const createEntry = (
  { descriptor: { schema, composition }, links, records }: SectionDefinition,
  { path, settings, getDefaults }: ResolvedSettings,
  customPredicates: Readonly<Record<string, Predicate>>,
  errors: ValidationErrors,
): ConfigEntry => {
  const values: Record<string, UnsafeAny> = Object.fromEntries(
    [...settings].map(([key, { value }]) => [key, value]),
  )
  // Outside a composite, `false` is the value of the option itself.
  const isLink = (key: string): boolean =>
    links.has(key) && (composition !== undefined || values[key] !== false)
  const hasPredicates = schema.kind === 'CircuitBreaker' || schema.kind === 'Retry'
  const options = Object.entries({
    probeTimeoutMs: values.maxWaitDurationInHalfOpenState || undefined,
    ...values,
    ...Object.fromEntries(records.values().map((record) => [record.option, createRecord(record, settings)])),
    ...(hasPredicates && createPredicateOptions(settings, schema.kind, customPredicates, errors)),
    ...createBackoffOptions(schema.kind, settings),
  }).filter(([key, value]) => key in schema.fields && !isLink(key) && value !== undefined)
  const { registerHealthIndicator = true, allowHealthIndicatorToFail, eventConsumerBufferSize } = values
  return {
    path,
    options: Object.fromEntries(options),
    getDefaults,
    links: new Map(
      [...links].flatMap(([key, descriptor]) =>
        settings.has(key) && isLink(key)
          ? [
              [
                key,
                { descriptor, target: typeof values[key] === 'boolean' ? values[key] : String(values[key]) },
              ],
            ]
          : [],
      ),
    ),
    initialState: values.initialState,
    monitoring: { registerHealthIndicator, allowHealthIndicatorToFail, eventConsumerBufferSize },
  }
}
