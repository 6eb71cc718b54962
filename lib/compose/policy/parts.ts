import { isObject } from '../../core/errors.ts'
import type { Layer } from '../../core/execution/step.ts'
import { getKindKey, type PartSlot } from '../../core/instance/descriptor.ts'
import { Instance, isInstanceOf, type NameOption } from '../../core/instance/instance.ts'
import type { Rule } from '../../core/instance/options.ts'
import { adaptiveLimiterDescriptor } from '../../decorators/adaptive-limiter/descriptor.ts'
import type { AdaptiveLimiterOptions } from '../../decorators/adaptive-limiter/options.ts'
import type { BulkheadOptions } from '../../decorators/bulkhead/bulkhead.ts'
import { bulkheadDescriptor } from '../../decorators/bulkhead/descriptor.ts'
import { circuitBreakerDescriptor } from '../../decorators/circuit-breaker/descriptor.ts'
import { hedgeDescriptor } from '../../decorators/hedge/descriptor.ts'
import { rateLimiterDescriptor } from '../../decorators/rate-limiter/descriptor.ts'
import { makeRetryBudget } from '../../decorators/retry-budget/retry-budget.ts'
import { retryDescriptor } from '../../decorators/retry/descriptor.ts'
import { timeLimiterDescriptor } from '../../decorators/time-limiter/descriptor.ts'
import type { PolicySettings } from './options.ts'

export type Part = Layer & Instance<NameOption, unknown>

/** Covers a failure rate of 1 in 8, and adds at most 15% load. */
const RETRY_BUDGET_RATIO = 0.15
/** A bulkhead's default, so that `maxConcurrentCalls` limits orphaned work equally long in either kind. */
const BOUNDED_ORPHAN_TIMEOUT_MS = 60_000

/** The built-in parts, innermost first. The policy's schema and its config keys are derived from this list. */
export const PART_SLOTS: readonly PartSlot[] = [
  {
    descriptor: bulkheadDescriptor,
    enabledBy: 'default',
    getDefaults: () => ({ maxConcurrentCalls: 100, maxQueueSize: 100 }),
    substitute: {
      descriptor: adaptiveLimiterDescriptor,
      convertUpdate(changes: BulkheadOptions) {
        const { maxConcurrentCalls: maxLimit, ...others } = changes
        return 'maxConcurrentCalls' in changes
          ? { maxLimit, orphanTimeoutMs: maxLimit && BOUNDED_ORPHAN_TIMEOUT_MS, ...others }
          : others
      },
      convertOptions: ({ maxLimit, maxQueueSize, maxWaitMs, tenantWeights }: AdaptiveLimiterOptions) => ({
        maxConcurrentCalls: maxLimit,
        maxQueueSize,
        maxWaitMs,
        tenantWeights,
      }),
    },
  },
  { descriptor: timeLimiterDescriptor, enabledBy: 'default' },
  { descriptor: rateLimiterDescriptor, enabledBy: 'listed' },
  { descriptor: circuitBreakerDescriptor, enabledBy: 'default', getDefaults: () => ({ opensOn: 'outage' }) },
  { descriptor: hedgeDescriptor },
  {
    descriptor: retryDescriptor,
    enabledBy: 'listed',
    getDefaults: (name) => ({ budget: makeRetryBudget({ name, ratio: RETRY_BUDGET_RATIO }) }),
  },
]

export const SLOTS_BY_KEY: ReadonlyMap<string, PartSlot> = /* @__PURE__ */ new Map(
  /* @__PURE__ */ PART_SLOTS.map((slot) => [getKindKey(slot.descriptor), slot]),
)

export const isCustomPart = (value: unknown): value is Part =>
  value instanceof Instance && value.descriptor?.position !== undefined

export const omitUndefined = (options: object): Record<string, unknown> =>
  Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined))

export const createPartRule = ({ descriptor: { schema }, substitute }: PartSlot): Rule => ({
  allowed: `options, the result of make${schema.kind}(), or false`,
  test: (value) =>
    value === false ||
    (isObject(value) && !('kind' in value)) ||
    isInstanceOf(schema, value) ||
    (substitute !== undefined && isInstanceOf(substitute.descriptor.schema, value)),
})

/** Creates the part for `slot`, which is its substitute if `options` is empty. */
export const createPart = (
  { descriptor, getDefaults, substitute }: PartSlot,
  { name, store }: PolicySettings,
  options: object,
): Part => {
  const explicit = omitUndefined(options)
  return substitute && Object.keys(explicit).length === 0
    ? substitute.descriptor.make!({ name, store } as never)
    : descriptor.make!({ name, ...getDefaults?.(name), ...explicit } as never)
}

/** Converts `changes` to an update of `part`, in which `undefined` restores the default of `slot`. */
export const convertPartUpdate = (slot: PartSlot | undefined, part: Part, changes: object): object => {
  if (slot?.substitute?.descriptor.schema === part.schema) return slot.substitute.convertUpdate(changes)
  const defaults = slot?.getDefaults?.(part.name)
  return Object.fromEntries(
    Object.entries(changes).map(([option, value]) => [
      option,
      value === undefined ? defaults?.[option] : value,
    ]),
  )
}
