import type { Registry } from '../../registry/registry.ts'
import type { MetricsCollector } from './metrics-collector.ts'
import type { EventRecord } from './event-recorder.ts'
import { readSafely } from './read-safely.ts'
import type { AnyInstance } from '../../core/instance/instance.ts'
import { getKindKey, type Health, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { BUILT_IN_DESCRIPTORS, getDescriptor } from '../../registry/descriptors.ts'

export const toUpperSnakeCase = (word: string): string =>
  word.replace(/(?<=[a-z])(?=[A-Z])|-/g, '_').toUpperCase()

const getInstancesByKind = (registry: Registry<unknown>, descriptor: DecoratorDescriptor): AnyInstance[] =>
  registry.instances().filter((instance) => getDescriptor(instance) === descriptor)

/** Spring's status aggregation: DOWN if any indicator is DOWN, else UP if any is UP. Other statuses are ignored. */
const aggregateStatus = (indicators: readonly Health[]): string =>
  ['DOWN', 'UP'].find((status) => indicators.some((indicator) => indicator.status === status)) ??
  (indicators.length > 0 ? 'UNKNOWN' : 'UP')

export const getHealth = (
  registry: Registry<unknown>,
  canFailByDefault: boolean,
): { status: string; components: object } => {
  const getComponentHealth = (descriptor: DecoratorDescriptor): Health => {
    const entries = getInstancesByKind(registry, descriptor).flatMap((instance) => {
      const { registerHealthIndicator = true, allowHealthIndicatorToFail = canFailByDefault } =
        registry.getMonitoring(instance)
      const indicator = registerHealthIndicator
        ? descriptor.getHealth?.(instance, allowHealthIndicatorToFail)
        : undefined
      return indicator ? [[instance.name, indicator] as const] : []
    })
    return {
      status: aggregateStatus(entries.map(([, indicator]) => indicator)),
      details: Object.fromEntries(entries),
    }
  }
  const components = Object.fromEntries(
    BUILT_IN_DESCRIPTORS.filter((descriptor) => descriptor.getHealth !== undefined).map((descriptor) => [
      descriptor.plural,
      getComponentHealth(descriptor),
    ]),
  )
  return { status: aggregateStatus(Object.values(components)) === 'DOWN' ? 'DOWN' : 'UP', components }
}

/** JSON would write `Infinity`, which stands for no limit, as null. */
const omitInfiniteValues = (metrics: object): object =>
  Object.fromEntries(Object.entries(metrics).filter(([, value]) => value !== Infinity))

export const listInstances = (
  registry: Registry<unknown>,
  descriptor: DecoratorDescriptor,
  includeMetrics: boolean,
): object => {
  const instances = getInstancesByKind(registry, descriptor)
  const createEntry = (instance: AnyInstance): [string, object] => [
    instance.name,
    readSafely(
      instance,
      () =>
        (includeMetrics ? undefined : descriptor.getActuatorDetails?.(instance)) ??
        omitInfiniteValues(instance.metrics()),
      (error) => ({ error }),
    ),
  ]
  return {
    [descriptor.plural]:
      descriptor.isListedByName && !includeMetrics
        ? instances.map(({ name }) => name).toSorted()
        : Object.fromEntries(instances.map(createEntry)),
  }
}

/** Maps an event's fields to resilience4j's names. JSON serialization omits those that are `undefined`. */
const toActuatorFields = ({ type, details }: EventRecord): object => {
  const { durationMs, attempt, attempts = attempt, ...otherFields } = details
  if (type === 'StateChanged')
    return { stateTransition: toUpperSnakeCase(`${otherFields.from}_to_${otherFields.to}`) }
  const durationInMs = typeof durationMs === 'number' ? Math.round(durationMs) : undefined
  return { ...otherFields, durationInMs, numberOfAttempts: attempts }
}

const MAX_LISTED_EVENTS = 1000

export const listEvents = (
  { recorders }: MetricsCollector,
  descriptor: DecoratorDescriptor,
  name?: string,
  type?: string,
): object => {
  const fieldPrefix = getKindKey(descriptor)
  const getEventType = (tag: string): string => descriptor.events[tag]?.alias ?? toUpperSnakeCase(tag)
  const matches = [...recorders]
    .filter(
      ([instance]) =>
        getDescriptor(instance) === descriptor && (name === undefined || instance.name === name),
    )
    .flatMap(([instance, { records }]) => records.map((record) => ({ instance, record })))
    .filter(({ record }) => type === undefined || getEventType(record.type) === toUpperSnakeCase(type))
    .toSorted((a, b) => a.record.time - b.record.time)
    .slice(-MAX_LISTED_EVENTS)
  return {
    [`${fieldPrefix}Events`]: matches.map(({ instance, record }) => ({
      ...toActuatorFields(record),
      [`${fieldPrefix}Name`]: instance.name,
      type: getEventType(record.type),
      creationTime: new Date(record.time).toISOString(),
    })),
  }
}
