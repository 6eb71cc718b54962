import { STATES } from '../../decorators/circuit-breaker/state-machine.ts'
import { getKindKey, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { duration, finiteDuration, integer, number, type Field } from '../../core/instance/options.ts'
import { BUILT_IN_DESCRIPTORS, DESCRIPTORS_BY_GETTER } from '../../registry/descriptors.ts'
import { serverGuardDescriptor } from '../server/descriptor.ts'
import { workerPoolDescriptor } from '../worker/descriptor.ts'
import { normalizeKey } from './keys.ts'
import { LIMITS, TENANT_WEIGHTS, type RecordOption } from './record-options.ts'
import {
  createEnumDecoder,
  createScalarDecoder,
  falseOrNameValue,
  nameListValue,
  createNumberDecoder,
  booleanValue,
  ignoredValue,
  nameValue,
  booleanOrNameValue,
  createDurationDecoder,
  createUnsupportedDecoder,
  stringValue,
  type ValueDecoder,
} from './value-decoders.ts'

/** A key as a file spells it, the canonical key (`target`) that it sets, and the decoder of its value. */
export interface SettingDefinition {
  readonly spelling: string
  readonly target: string
  readonly decoder: ValueDecoder
}

export interface SectionDefinition {
  /** The key of the section, as error messages spell it. */
  readonly spelling: string
  readonly descriptor: DecoratorDescriptor
  /** The kind of instance that each key refers to, for the keys whose value is a link. */
  readonly links: ReadonlyMap<string, DecoratorDescriptor>
  /** By normalized key. */
  readonly settings: ReadonlyMap<string, SettingDefinition>
  /** By normalized key. */
  readonly records: ReadonlyMap<string, RecordDefinition>
}

export type RecordDefinition = RecordOption & {
  /** The definitions of `fields`, by normalized key. */
  readonly settings: ReadonlyMap<string, SettingDefinition>
}

export const getSpellings = ({ settings }: SectionDefinition | RecordDefinition): string[] =>
  Array.from(settings.values(), ({ spelling }) => spelling)

interface SectionExtensions {
  /** Default: the kind in lower case. */
  readonly spelling?: string
  readonly links?: Record<string, DecoratorDescriptor>
  /** Maps resilience4j's key names to option names. */
  readonly aliases?: Record<string, string>
  /** The decoders of keys that are not numeric options of the schema. */
  readonly extraKeys?: Record<string, ValueDecoder>
  readonly records?: readonly RecordOption[]
}

const COMMON_KEYS: Record<string, ValueDecoder> = {
  baseConfig: nameValue,
  eventConsumerBufferSize: createNumberDecoder(integer(1, 10_000)),
  registerHealthIndicator: booleanValue,
  allowHealthIndicatorToFail: booleanValue,
  writableStackTraceEnabled: ignoredValue,
}

const BACKOFF_KEYS: Record<string, ValueDecoder> = {
  enableExponentialBackoff: booleanValue,
  exponentialBackoffMultiplier: createNumberDecoder(number(1, 1000)),
  enableRandomizedWait: booleanValue,
  randomizedWaitFactor: createNumberDecoder(number(0, 1)),
}

/** Defines the keys of `decoders`, and `spellings` that map other names to them, by normalized key. */
const defineSettings = (
  decoders: Readonly<Record<string, ValueDecoder>>,
  spellings: readonly (readonly [spelling: string, target: string])[],
): Map<string, SettingDefinition> =>
  new Map(
    [...spellings, ...Object.keys(decoders).map((target) => [target, target] as const)].map(
      ([spelling, target]) => [normalizeKey(spelling), { spelling, target, decoder: decoders[target]! }],
    ),
  )

/**
 * Defines a key for each numeric option of a built-in kind, and for every option of a custom kind. An `Ms` suffix
 * marks a duration, and is optional.
 */
const defineSection = (
  descriptor: DecoratorDescriptor,
  {
    spelling: sectionSpelling,
    aliases = {},
    extraKeys = {},
    links = {},
    records = [],
  }: SectionExtensions = {},
): SectionDefinition => {
  const { schema, position, composition } = descriptor
  const decoders: Record<string, ValueDecoder> = { ...COMMON_KEYS }
  const spellings: Record<string, string> = { ...aliases }
  for (const [option, { rule }] of Object.entries<Field<unknown>>(schema.fields)) {
    if (!rule.isNumeric && (!position || option === 'name')) continue
    const isDuration =
      option.endsWith('Ms') ||
      (position ? rule === duration || rule === finiteDuration : option === 'backoff')
    decoders[option] = (
      !rule.isNumeric ? createScalarDecoder : isDuration ? createDurationDecoder : createNumberDecoder
    )(rule)
    spellings[option.replace(/Ms$/, '')] = option
  }
  for (const key of Object.keys(links)) decoders[key] = composition ? booleanOrNameValue : nameValue
  Object.assign(decoders, extraKeys)
  // A field of a record has the spellings of the option with the same name.
  const defineRecord = (record: RecordOption, fields = record.fields ?? {}): RecordDefinition => ({
    ...record,
    settings: defineSettings(
      fields,
      Object.entries(spellings).filter(([, target]) => target in fields),
    ),
  })
  return {
    spelling: sectionSpelling ?? schema.kind.toLowerCase(),
    descriptor,
    links: new Map(Object.entries(links)),
    settings: defineSettings(decoders, Object.entries(spellings)),
    records: new Map(records.map((record) => [normalizeKey(record.option), defineRecord(record)])),
  }
}

const BUDGET_LINK = { budget: DESCRIPTORS_BY_GETTER.retryBudget }

/** The aliases and additional keys of each kind that has any. */
const EXTENSIONS: { readonly [Key in keyof typeof DESCRIPTORS_BY_GETTER]?: SectionExtensions } = {
  circuitBreaker: {
    aliases: {
      ringBufferSizeInHalfOpenState: 'permittedNumberOfCallsInHalfOpenState',
      waitInterval: 'waitDurationInOpenStateMs',
      waitDurationInOpenStateMillis: 'waitDurationInOpenStateMs',
    },
    extraKeys: {
      ringBufferSizeInClosedState: createNumberDecoder(
        DESCRIPTORS_BY_GETTER.circuitBreaker.schema.fields.slidingWindowSize!.rule,
      ),
      ...BACKOFF_KEYS,
      opensOn: createEnumDecoder({ rate: 'rate', outage: 'outage' }),
      slidingWindowType: createEnumDecoder({
        COUNT_BASED: 'count',
        TIME_BASED: 'time',
        count: 'count',
        time: 'time',
      }),
      initialState: createEnumDecoder(Object.fromEntries(STATES.map((state) => [state, state]))),
      exponentialMaxWaitDurationInOpenState: createDurationDecoder(duration),
      maxWaitDurationInHalfOpenState: createDurationDecoder(duration),
      recordExceptions: nameListValue,
      ignoreExceptions: nameListValue,
      recordFailurePredicate: stringValue,
      ignoreExceptionPredicate: stringValue,
      recordResultPredicate: stringValue,
      automaticTransitionFromOpenToHalfOpenEnabled: ignoredValue,
      transitionToStateAfterWaitDuration: ignoredValue,
      ignoreClassBindingExceptions: ignoredValue,
      ignoreExceptionsPrecedenceEnabled: ignoredValue,
      slidingWindowSynchronizationStrategy: ignoredValue,
    },
  },
  retry: {
    links: BUDGET_LINK,
    aliases: { waitDuration: 'backoff', maxRetryAttempts: 'maxAttempts' },
    extraKeys: {
      ...BACKOFF_KEYS,
      budget: falseOrNameValue,
      exponentialMaxWaitDuration: createDurationDecoder(duration),
      retryExceptions: nameListValue,
      ignoreExceptions: nameListValue,
      retryExceptionPredicate: stringValue,
      resultPredicate: stringValue,
      failAfterMaxAttempts: booleanValue,
      intervalBiFunction: createUnsupportedDecoder(
        'pass a backoff in code, as in registry.retry(name, { backoff })',
      ),
      consumeResultBeforeRetryAttempt: ignoredValue,
    },
  },
  rateLimiter: {
    aliases: {
      limitRefreshPeriod: 'periodMs',
      timeoutDuration: 'maxWaitMs',
      limitRefreshPeriodInMillis: 'periodMs',
      timeoutInMillis: 'maxWaitMs',
    },
    extraKeys: { adaptive: booleanValue, subscribeForEvents: ignoredValue },
    records: [LIMITS, TENANT_WEIGHTS],
  },
  bulkhead: {
    aliases: {
      maxWaitDuration: 'maxWaitMs',
      maxWaitTime: 'maxWaitMs',
      maxConcurrentCall: 'maxConcurrentCalls',
    },
    extraKeys: { fairCallHandlingStrategyEnabled: ignoredValue },
    records: [TENANT_WEIGHTS],
  },
  timeLimiter: {
    aliases: { timeoutDuration: 'timeoutMs' },
    extraKeys: { cancelRunningFuture: ignoredValue },
  },
  adaptiveLimiter: { aliases: { maxWaitDuration: 'maxWaitMs' }, records: [TENANT_WEIGHTS] },
  hedge: { links: BUDGET_LINK },
  policy: { extraKeys: { group: stringValue } },
}

const extensionsByKey: Readonly<Record<string, SectionExtensions>> = EXTENSIONS

const WORKER_POOL_EXTENSIONS: SectionExtensions = {
  spelling: 'thread-pool-bulkhead',
  aliases: {
    maxThreadPoolSize: 'maxThreads',
    coreThreadPoolSize: 'minThreads',
    queueCapacity: 'maxQueueSize',
    keepAliveDuration: 'idleTimeoutMs',
  },
  extraKeys: { contextPropagators: ignoredValue },
}

/** A custom kind names a section and a key of the `policy` section, so it cannot have one of these names. */
const RESERVED_NAMES = [
  ...[...BUILT_IN_DESCRIPTORS, workerPoolDescriptor, serverGuardDescriptor].map(getKindKey),
  ...Object.keys(COMMON_KEYS),
  'threadPoolBulkhead',
  'name',
  'group',
]

/** Returns the definitions of the built-in sections and of those for `customDescriptors`, by normalized key. */
export const defineSections = (
  customDescriptors: readonly DecoratorDescriptor[],
): ReadonlyMap<string, SectionDefinition> => {
  const usedNames = new Set(RESERVED_NAMES.map(normalizeKey))
  for (const { schema } of customDescriptors) {
    if (usedNames.has(normalizeKey(schema.kind)))
      throw new RangeError(
        `Config: kinds must have unique names that are not reserved, but got "${schema.kind}"`,
      )
    usedNames.add(normalizeKey(schema.kind))
  }
  const definitions = [
    ...Object.entries<DecoratorDescriptor>(DESCRIPTORS_BY_GETTER).map(([key, descriptor]) => {
      const parts = descriptor.composition?.slots.flatMap((slot) =>
        [slot.descriptor, slot.substitute?.descriptor ?? []].flat(),
      )
      const links =
        parts && Object.fromEntries([...parts, ...customDescriptors].map((part) => [getKindKey(part), part]))
      return defineSection(descriptor, { ...extensionsByKey[key], ...(links && { links }) })
    }),
    defineSection(workerPoolDescriptor, WORKER_POOL_EXTENSIONS),
    ...[serverGuardDescriptor, ...customDescriptors].map((descriptor) => defineSection(descriptor)),
  ]
  return new Map(definitions.map((definition) => [normalizeKey(definition.spelling), definition]))
}
