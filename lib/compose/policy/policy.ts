import { getCallStart } from '../../core/classification/call-timing.ts'
import { isSuccess } from '../../core/classification/classify-result.ts'
import { getTag } from '../../core/errors.ts'
import {
  getEffectiveResult,
  type RecordOutcome,
  type ResultCallback,
  type Scope,
  type Step,
} from '../../core/execution/scope.ts'
import { isStackDeep, runOnShallowStack } from '../../core/execution/stack-depth.ts'
import { createLayerStep, type Layer } from '../../core/execution/step.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import { store } from '../../core/instance/backend.ts'
import { isCustomRejection } from '../../core/instance/custom-part.ts'
import { Instance, validateInstance } from '../../core/instance/instance.ts'
import {
  anObject,
  name,
  text,
  validateOption,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import { getError, type Result } from '../../core/result.ts'
import type { Decorator, UnsafeAny } from '../../core/types.ts'
import type {
  CustomParts,
  EnabledPartError,
  Exact,
  PolicyOptions,
  PolicyParts,
  PolicySettings,
  PolicyUpdate,
} from './options.ts'
import { OutageAttribution } from './outage-attribution.ts'
import {
  convertPartUpdate,
  createPart,
  createPartRule,
  isCustomPart,
  SLOTS_BY_KEY,
  type Part,
} from './parts.ts'
import { arePartsReady, waitUntil } from './readiness.ts'
import { RejectionPacer } from './rejection-pacer.ts'

type Outcome = 'Succeeded' | 'Failed' | 'TimedOut' | 'Refused' | 'ShortCircuited' | 'Cancelled'

/** The outcome of a call through a policy, after all its attempts. */
export interface PolicyEvent {
  readonly _tag: Outcome
  readonly durationMs: number
  readonly error: unknown
  /** The status of a failed `Response`, for which there is no `error`. */
  readonly status?: number
}

/** The number of calls in progress, and a counter for each outcome. */
export type PolicyMetrics = { readonly [Count in Uncapitalize<Outcome> | 'running']: number }

/** The step of one task inside `layers`. It is rebuilt when the policy's layers change. */
interface StepCache {
  layers: readonly Layer[]
  step: Step
}

const OUTCOMES_BY_ERROR_TAG = new Map<unknown, Outcome>([
  ['TimedOut', 'TimedOut'],
  ['BulkheadFull', 'Refused'],
  ['RateLimited', 'Refused'],
  ['NoEndpoint', 'Refused'],
  ['CircuitOpen', 'ShortCircuited'],
  ['Cancelled', 'Cancelled'],
])

const getOutcome = (result: Result): Outcome => {
  if (isSuccess(result)) return 'Succeeded'
  const error = getError(result)
  return OUTCOMES_BY_ERROR_TAG.get(getTag(error)) ?? (isCustomRejection(error) ? 'Refused' : 'Failed')
}

const createPolicySchema = (): Schema<PolicySettings> => ({
  kind: 'Policy',
  fields: {
    name,
    group: { rule: text, byDefault: 'default' },
    store,
    ...Object.fromEntries([...SLOTS_BY_KEY].map(([key, slot]) => [key, { rule: createPartRule(slot) }])),
  },
  derive: (input) => input.name !== undefined && { group: input.name },
})

export const policySchema: Schema<PolicySettings> = /* @__PURE__ */ createPolicySchema()

const isCustomEntry = ([key, value]: [string, unknown]): boolean =>
  !Object.hasOwn(policySchema.fields, key) && isCustomPart(value)

/** Returns `options` without the entries that match `isOmitted`. Throws if it is not an object. */
const omitEntries = (options: object, isOmitted: (entry: [string, unknown]) => boolean): object => {
  validateOption('Policy', 'options', options, anObject)
  return Object.fromEntries(Object.entries(options).filter((entry) => !isOmitted(entry)))
}

/** Returns the layers of `parts`, innermost first, with those that coordinate the breaker and the retry. */
const createLayers = (
  parts: readonly Layer[],
  { retry, circuitBreaker, timeLimiter }: PolicyParts,
): Layer[] =>
  parts.flatMap((part) => {
    if (part === circuitBreaker) return [part, new RejectionPacer(circuitBreaker, timeLimiter)]
    return part === retry ? [new OutageAttribution(retry, circuitBreaker), part] : part
  })

/**
 * The decorators of one dependency, in a fixed order. `X` is the errors that they add, and `Custom` is the custom
 * parts by key. Created by `makePolicy`.
 */
export class Policy<X = unknown, Custom = unknown> extends Instance<PolicySettings, PolicyEvent> {
  declare readonly kind: 'Policy'
  declare protected readonly errors?: X
  /** @internal The parts that were created from options, and so are not shared. */
  readonly ownParts: WeakSet<object> = new WeakSet()
  #parts: Readonly<Record<string, Part>> = {}
  #layers: Layer[] = []
  readonly #outcomeCounts = {
    Succeeded: 0,
    Failed: 0,
    TimedOut: 0,
    Refused: 0,
    ShortCircuited: 0,
    Cancelled: 0,
  }

  /** @internal */
  constructor(options: PolicyOptions) {
    super(policySchema, omitEntries(options, isCustomEntry))
    this.assemble(options)
  }

  override get parts(): PolicyParts & Custom {
    return this.#parts as PolicyParts & Custom
  }

  /** @internal Replaces the group and the parts. Calls in progress keep the parts that they started with. */
  assemble(options: Readonly<Record<string, UnsafeAny>>): void {
    super.update({ group: options.group })
    const getCustomParts = (position: string): [string, Part][] =>
      Object.entries(options).filter(
        (entry) => isCustomEntry(entry) && entry[1].descriptor.position === position,
      )
    const parts = getCustomParts('innermost')
    for (const [key, slot] of SLOTS_BY_KEY) {
      const input = options[key] ?? (slot.enabledBy === 'default' && {})
      if (input === false) continue
      const part = input instanceof Instance ? (input as Part) : createPart(slot, this.options, input)
      if (part !== input) this.ownParts.add(part)
      parts.push([key, part])
    }
    parts.push(...getCustomParts('outermost'))
    this.#parts = Object.freeze(Object.fromEntries(parts))
    this.#layers = createLayers(
      parts.map(([, part]) => part),
      this.parts,
    )
  }

  metrics(): PolicyMetrics {
    const { Succeeded, Failed, TimedOut, Refused, ShortCircuited, Cancelled } = this.#outcomeCounts
    return {
      running: this.counters.running,
      succeeded: Succeeded,
      failed: Failed,
      timedOut: TimedOut,
      refused: Refused,
      shortCircuited: ShortCircuited,
      cancelled: Cancelled,
    }
  }

  /**
   * Resolves when the breaker, the rate limiter and the bulkhead would admit a call. It reserves no permit.
   * @param options If `signal` aborts first, the promise rejects with its reason.
   */
  waitUntilReady({ signal }: { readonly signal?: AbortSignal | undefined } = {}): Promise<void> {
    return waitUntil(() => arePartsReady(this.parts), signal)
  }

  /**
   * Changes the group and the options of parts atomically. It cannot enable or disable a part.
   * @param changes The group, and the changed options of each part by its key.
   */
  override update(changes: PolicyUpdate<Custom>): void {
    const isPartKey = (key: string): boolean => SLOTS_BY_KEY.has(key) || Object.hasOwn(this.#parts, key)
    const ownChanges = omitEntries(changes, ([key]) => isPartKey(key))
    this.validateUpdate(ownChanges)
    const updates = Object.entries<UnsafeAny>(changes).flatMap(([key, partChanges]) => {
      if (!isPartKey(key) || partChanges === undefined) return []
      const part = this.#parts[key]
      if (!part) throw new RangeError(`Policy: ${key} is disabled, and update() cannot enable it`)
      validateOption(part.kind, 'options', partChanges, anObject)
      const update = convertPartUpdate(SLOTS_BY_KEY.get(key), part, partChanges)
      part.validateUpdate(update)
      return () => part.update(update)
    })
    super.update(ownChanges)
    for (const applyUpdate of updates) applyUpdate()
  }

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback, cache: StepCache): void {
    if (isStackDeep()) return runOnShallowStack(() => this.run(inner, scope, done, cache))
    const start = getCallStart(scope)
    if (cache.layers !== this.#layers) {
      cache.layers = this.#layers
      cache.step = this.#layers.reduce((step, part) => createLayerStep(part, step, undefined), inner)
    }
    this.counters.calls++
    this.counters.running++
    cache.step(scope, (result) => {
      if (!scope.pendingWork?.streams?.deferOutcome(result, start, this.#recordOutcome))
        this.#recordOutcome(scope, result, start)
      done(result)
    })
  }

  readonly #recordOutcome: RecordOutcome = (scope, result, start) => {
    const outcome = getEffectiveResult(scope, result)
    const _tag = getOutcome(outcome)
    this.counters.classifier?.classifyCall(scope, result, start)
    this.counters.running--
    this.#outcomeCounts[_tag]++
    this.emit?.({
      _tag,
      durationMs: scope.now() - start.time,
      error: getError(outcome),
      ...(_tag === 'Failed' && outcome._tag === 'Right' && { status: (outcome.right as Response).status }),
    })
  }
}

/**
 * Creates a policy. By default it has a breaker for outages, a 1 s time limit and an adaptive limiter.
 * @param options The name, the group and the parts.
 */
export const makePolicy = <Options extends object = OptionsInput<PolicySettings>>(
  options?: PolicyOptions & Options & NoInfer<Exact<Options>>,
): Policy<EnabledPartError<Options>, CustomParts<Options>> => new Policy(options === undefined ? {} : options)

/**
 * Runs a call through the parts of a policy. Outermost first: retry, hedge, breaker, rate limiter, time limiter,
 * bulkhead. Custom parts are outside or inside all of these.
 * @param policy The result of `makePolicy`.
 */
export const withPolicy = <X>(policy: Policy<X>): Decorator<X> => {
  validateInstance(policySchema, policy)
  return (source) => {
    const step = getStep(source)
    return createTask(createLayerStep(policy, step, { layers: [], step }))
  }
}
