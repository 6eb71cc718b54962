import { isRecord } from '../../../core/concurrency/tenant.ts'
import { finiteDuration, validateOption, type Rule } from '../../../core/instance/options.ts'
import type { Cost } from '../../../core/types.ts'
import type { AdjustPermits } from '../permit-source.ts'

const costRule: Rule = { allowed: 'an object, such as { tokens: 1200 }', test: isRecord }

/** Throws unless each amount of `cost` is a number from 0 or `undefined`. */
export const validateCost = (owner: string, cost: Cost): void => {
  validateOption(owner, 'cost', cost, costRule)
  for (const dimension in cost)
    if (cost[dimension] !== undefined)
      validateOption(owner, `cost.${dimension}`, cost[dimension], finiteDuration)
}

/** Returns the whole number of permits for one dimension of `cost`, or `undefined` if it has no such amount. */
export const getAmount = (cost: Cost | undefined, dimension: string): number | undefined =>
  cost && Object.hasOwn(cost, dimension) && cost[dimension] !== undefined
    ? Math.ceil(cost[dimension])
    : undefined

/** The permits that one call holds in one dimension. */
export class PermitAllocation {
  #permits: number
  readonly #adjustPermits: AdjustPermits
  #reports: Map<object, number> | undefined

  constructor(permits: number, adjustPermits: AdjustPermits) {
    this.#permits = permits
    this.#adjustPermits = adjustPermits
  }

  /** Replaces the estimate by the sum of the last `amount` of each `reporter`, such as each attempt of a retry. */
  report(amount: number, reporter: object): void {
    const reports = (this.#reports ??= new Map()).set(reporter, amount)
    this.settle(reports.values().reduce((sum, each) => sum + each))
  }

  settle(permits: number): void {
    const change = permits - this.#permits
    this.#permits = permits
    if (change !== 0) this.#adjustPermits(change)
  }
}
