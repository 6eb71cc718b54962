import {
  ConcurrencyLimiter,
  enableFairQueuing,
  tenantWeights,
  type ConcurrencyLimiterSettings,
} from '../../core/concurrency/concurrency-limiter.ts'
import type { TenantWeightsOption } from '../../core/concurrency/tenant.ts'
import type { BulkheadFull } from '../../core/errors.ts'
import { createDecorator } from '../../core/instance/instance.ts'
import { duration, integer, name, type OptionsInput, type Schema } from '../../core/instance/options.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { Semaphore } from '../../core/concurrency/semaphore.ts'
import type { Decorator } from '../../core/types.ts'

interface Settings extends ConcurrencyLimiterSettings, TenantWeightsOption {
  /** The number of permits, which is the maximum number of concurrent calls. Default 25. */
  readonly maxConcurrentCalls: number
  /** The maximum number of calls that wait for a permit. Default 0, or 1000 if `maxWaitMs` is set. */
  readonly maxQueueSize: number
  /** The maximum time that a call waits for a permit. No limit by default. */
  readonly maxWaitMs: number
}

/** The options of `makeBulkhead`. */
export type BulkheadOptions = OptionsInput<Settings>

export const bulkheadSchema: Schema<Settings> = {
  kind: 'Bulkhead',
  fields: {
    name,
    maxConcurrentCalls: { rule: integer(0), byDefault: 25 },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 0 },
    maxWaitMs: { rule: duration, byDefault: Infinity },
    orphanTimeoutMs: { rule: duration, byDefault: 60_000 },
    tenantWeights,
  },
  derive: ({ maxWaitMs }) => maxWaitMs !== undefined && { maxQueueSize: 1000 },
}

/** Limits the number of concurrent calls with a semaphore and a queue. Made by `makeBulkhead`. */
export class Bulkhead extends ConcurrencyLimiter<Settings> {
  declare readonly kind: 'Bulkhead'
  /** @internal */
  readonly semaphore: Semaphore = new Semaphore(this)

  get limit(): number {
    return this.options.maxConcurrentCalls
  }

  /** @internal */
  run(inner: Step, scope: Scope, done: ResultCallback): void {
    enableFairQueuing(this, scope)
    this.runWithPermit(inner, scope, done, this.options)
  }
}

/**
 * Creates a bulkhead. Share one between all calls to a dependency.
 * @param options The concurrency limit, the queue limits and the orphan timeout.
 */
export const makeBulkhead = (options: BulkheadOptions = {}): Bulkhead => new Bulkhead(bulkheadSchema, options)

/**
 * Holds a permit of the bulkhead for each call. Returns `BulkheadFull` if the call cannot acquire one.
 * @param bulkhead The result of `makeBulkhead`.
 */
export const withBulkhead = (bulkhead: Bulkhead): Decorator<BulkheadFull> =>
  createDecorator(bulkheadSchema, bulkhead)
