import { getOutcomeCounter } from '../classification/outcome-counter.ts'
import type { Callback, UnsafeAny } from '../types.ts'
import { getClassifier, type CallCounters } from './call-counters.ts'
import type { Schema } from './options.ts'

export type Labels = Readonly<Record<string, string>>
export type MetricSamples = readonly (readonly [labels: Labels, value: number])[]

/** A metric that is read from `metrics()` at scrape time, so it adds no cost to a call. */
export interface MetricDefinition<Metrics = UnsafeAny, Options = UnsafeAny> {
  /** Dot-separated. It is resilience4j's name if resilience4j has the metric. */
  readonly name: string
  readonly type: 'counter' | 'gauge'
  readonly help: string
  /** How the values of several processes are aggregated. Default `'sum'`. */
  readonly aggregator?: 'min' | 'max' | 'average'
  /** A field of `metrics()`, a field for each value of the label `kind`, or a function. */
  readonly read:
    | (keyof Metrics & string)
    | Readonly<Record<string, keyof Metrics & string>>
    | Callback<[Metrics, Options], number | MetricSamples>
}

export type LogLevel = 'debug' | 'info' | 'warn' | 'error'

export interface EventMetadata {
  /** Whether healthy calls emit the event. Such events are omitted from event logs and spans. */
  readonly isRoutine?: boolean
  /** Whether it may be emitted in the async context of the canceller, whose span is not the call's. */
  readonly skipsSpanEvent?: boolean
  /** For an event that ends a call: the histogram label of its `durationMs`. */
  readonly durationLabel?: string
  /** The event type in resilience4j. */
  readonly alias?: string
  /** Omit it for a failed or rejected call, whose level depends on its error and on an enclosing policy. */
  readonly logLevel?: LogLevel | Callback<[event: UnsafeAny], LogLevel>
  /** Whether it supersedes the earlier state changes of its instance or endpoint. */
  readonly isStateChange?: boolean
}

/** Call counts by outcome. The first five are an `OutcomeClassifier`'s, and count the calls that ran. */
export type Counts = Record<
  | 'succeeded'
  | 'failed'
  | 'timedOut'
  | 'ignored'
  | 'unattributedTimeouts'
  | 'shortCircuited'
  | 'refused'
  | 'fromCache',
  number
>

/** The state and the cumulative counts of one endpoint of a dependency. */
export interface EndpointStatistics {
  readonly label: string
  readonly isDown: boolean
  readonly latencyMs: number
  readonly completed: number
  readonly failed: number
}

/** One instance's statistics of the dependency with its name. It omits those that it does not measure. */
export interface CallStatistics {
  /** The calls that have arrived. */
  readonly calls: number
  /** The attempts after the first of each call. */
  readonly extraAttempts?: number
  /** The outcomes of the calls that ran. Only those of the highest `outcomePrecedence` are used. */
  readonly ended?: Partial<Counts>
  /** The calls that it served or rejected without running the inner task. */
  readonly handledLocally?: Partial<Counts>
  /** Counts that are displayed as a ratio of `calls`, by label. */
  readonly ratios?: Readonly<Record<string, number>>
  readonly running?: number
  /** The calls that wait for admission. */
  readonly queued?: number
  /** The concurrency limit, if one is in force. */
  readonly limit?: number
  /** The utilization of its limit, from 0 to 1. */
  readonly saturation?: number
  readonly state?: string
  /** The endpoints that share the load. */
  readonly endpoints?: readonly EndpointStatistics[]
  /** A condition that is an incident even if there is no call. */
  readonly alert?: string | undefined
}

export type DetailRow = readonly [label: string, text: string]

export interface Health {
  readonly status: string
  readonly details: object
}

/** One position in a composite instance, such as the retry of a policy. Its key is `getKindKey(descriptor)`. */
export interface PartSlot {
  readonly descriptor: DecoratorDescriptor
  /** Besides on request, the part is enabled by `'default'`, or if a config has `'listed'` the composite's name. */
  readonly enabledBy?: 'default' | 'listed'
  /** Returns the defaults of the part that differ from those of a standalone instance. */
  readonly getDefaults?: (name: string) => Record<string, unknown>
  /** The kind that fills the slot while the kind of `descriptor` is not configured. */
  readonly substitute?: {
    readonly descriptor: DecoratorDescriptor
    /** Converts an update for the slot's kind to an update for the substitute. */
    convertUpdate(changes: UnsafeAny): object
    /** Converts the explicit options of the substitute to options for the instance that replaces it. */
    convertOptions(explicitOptions: UnsafeAny): object
  }
}

interface DescribedInstance {
  readonly options: object
  metrics(): object
}

type EventTag<I> = I extends { subscribe(listener: (event: infer Event) => unknown): unknown }
  ? Event extends { readonly _tag: infer Tag extends string }
    ? Tag
    : never
  : string

/**
 * Describes one kind, built-in or custom, to the policy, the registry, the config and the monitor. A built-in
 * decorator refers only to its `schema`, so that a bundle without those modules omits the rest.
 */
export interface DecoratorDescriptor<I extends DescribedInstance = UnsafeAny, Options = never> {
  readonly schema: Schema<UnsafeAny>
  readonly plural: string
  /** Undefined if an instance cannot be created from options alone. */
  readonly make?: (options: Options) => I
  /** Set for a kind without `make` if a config can update its registered instances. */
  readonly isTunable?: true
  /** Initializes an instance that a registry has created, from the one that it replaces or the config's state. */
  initializeState?(instance: I, replaced: I | undefined, configuredState: UnsafeAny): void
  /** Set for a custom kind: its position among the parts of a policy. */
  readonly position?: 'outermost' | 'innermost'
  /** Set for a kind that is composed of other instances. */
  readonly composition?: {
    readonly slots: readonly PartSlot[]
    /** Replaces the parts of `instance` with those in `options`. */
    assemble(instance: I, options: UnsafeAny): void
    /** Whether `instance` created `part`, as opposed to receiving it. */
    isOwnPart(instance: I, part: object): boolean
  }

  readonly metricDefinitions: readonly MetricDefinition<ReturnType<I['metrics']>, I['options']>[]
  readonly events: Readonly<Record<EventTag<I>, EventMetadata>>
  /** The help text of the histogram of events with a `durationLabel`. Undefined for no histogram. */
  readonly durationHelp?: string
  /** What a span covers: a whole call, each run of the inner task, or the wait before it. It requires a `Layer`. */
  readonly spanType?: 'call' | 'attempt' | 'queue'
  /** From 1, if it observes single attempts, to 6, if it observes whole calls. Undefined if it observes no outcome. */
  readonly outcomePrecedence?: number
  /** Set if it serves several callers with one inner call, and so is outside any retry. */
  readonly coalescesCalls?: true
  /** Undefined if the name of an instance is not the name of a dependency. */
  getStatistics?(instance: I): CallStatistics
  /** Returns the rows for the dashboard's panel of the selected dependency. */
  getDetailRows?(instance: I): readonly DetailRow[]
  getHealth?(instance: I, canFail: boolean): Health
  /** Set if Spring's actuator lists only the names. */
  readonly isListedByName?: true
  /** Returns what the actuator lists instead of `metrics()`. */
  getActuatorDetails?(instance: I): object
}

/** Returns the kind in camel case, which is its key in a policy and in a config. */
export const getKindKey = ({ schema: { kind } }: Pick<DecoratorDescriptor, 'schema'>): string =>
  kind.replace(/^./, (first) => first.toLowerCase())

/** Returns the statistics that every instance has. Outcomes are counted from the first call of this function. */
export const readCallCounters = ({ counters }: { readonly counters: CallCounters }): CallStatistics => ({
  calls: counters.calls,
  running: counters.running,
  ended: getOutcomeCounter(getClassifier(counters)).counts,
})

export const ROUTINE: EventMetadata = { isRoutine: true }

export const ADMISSION_METRIC = {
  type: 'counter',
  help: 'Calls that were admitted or rejected',
  read: { permitted: 'admitted', rejected: 'refused' },
} as const
