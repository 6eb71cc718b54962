import { logCallbackError, type AnyInstance } from '../core/instance/instance.ts'
import type { MetricDefinition, MetricSamples } from '../core/instance/descriptor.ts'
import { redactMessage } from '../core/redaction.ts'
import { now } from '../core/time/clock.ts'
import type { UnsafeAny } from '../core/types.ts'
import { describeError } from './serialize-error.ts'

/** The event fields that exporters read, for any instance kind. */
export interface AnyEvent {
  readonly _tag: string
  readonly durationMs?: number
  readonly timeoutMs?: number
  readonly endpoint?: unknown
  readonly status?: unknown
  /** The new state, for a state change. */
  readonly to?: string
  readonly error?: unknown
}

/** Prefix of every metric name. It is resilience4j's, so that existing Grafana panels work. */
export const NAMESPACE = 'resilience4j'

/** Inclusive upper bounds of the call duration histograms. */
export const DURATION_BUCKET_BOUNDS_SECONDS: readonly number[] = [
  0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
]

/** Every scrape reads an instance once for each of its metrics, and would log its error as often. */
const READ_ERROR_LOG_INTERVAL_MS = 60_000

const readErrorLoggedAt = new WeakMap<AnyInstance, number>()

const readMetricValues = ({ read }: MetricDefinition, metrics: UnsafeAny, options: object): MetricSamples => {
  if (typeof read === 'object') return Object.entries(read).map(([kind, field]) => [{ kind }, metrics[field]])
  const value = typeof read === 'string' ? Number(metrics[read]) : read(metrics, options)
  return typeof value === 'number' ? [[{}, value]] : value
}

const logReadError = (instance: AnyInstance, cause: unknown): void => {
  if (now() - (readErrorLoggedAt.get(instance) ?? -Infinity) < READ_ERROR_LOG_INTERVAL_MS) return
  readErrorLoggedAt.set(instance, now())
  logCallbackError(new Error(`Cannot read the metrics of ${instance.kind} "${instance.name}"`, { cause }))
}

/**
 * Reads the samples of `definition`, and labels each with the name of `instance`. Returns none if `metrics()` throws,
 * as that of a custom kind can.
 */
export const readMetricSamples = (definition: MetricDefinition, instance: AnyInstance): MetricSamples => {
  try {
    return readMetricValues(definition, instance.metrics(), instance.options).map(([labels, value]) => [
      { name: instance.name, ...labels },
      value,
    ])
  } catch (error) {
    logReadError(instance, error)
    return []
  }
}

/**
 * Returns the finite numbers and the redacted strings of `event`, but no error, cache key or payload. JSON would
 * write `Infinity` as null.
 */
export const getEventFields = (event: AnyEvent): Record<string, string | number> => {
  const fields: Record<string, string | number> = {}
  for (const [field, value] of Object.entries(event)) {
    if (field === '_tag' || field === 'key' || field === 'error') continue
    if (Number.isFinite(value)) fields[field] = value
    else if (typeof value === 'string') fields[field] = redactMessage(value)
  }
  return fields
}

/** Returns the result of `getEventFields`, plus a redacted `errorMessage`. */
export const getEventDetails = (event: AnyEvent): Record<string, string | number> => {
  const details = getEventFields(event)
  if (event.error !== undefined) details.errorMessage = describeError(event.error)
  return details
}
