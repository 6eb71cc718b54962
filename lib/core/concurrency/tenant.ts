import { isObject } from '../errors.ts'
import type { Key } from '../instance/key.ts'
import { number, type Field } from '../instance/options.ts'

/** The key of fair queuing. Calls without a tenant share the key `undefined`. */
export type Tenant = Key | undefined

export interface TenantWeightsOption {
  /** The share of each listed tenant, relative to the weight 1 of any other. */
  readonly tenantWeights: Readonly<Record<string, number>> | undefined
}

export const weightRule = /* @__PURE__ */ number(0.001, 1e6)

export const tenantWeights: Field<TenantWeightsOption['tenantWeights']> = {
  rule: {
    allowed: 'an object that maps each tenant to a number from 0.001 to 1000000',
    test: (value) => isRecord(value) && Object.values(value).every(weightRule.test),
  },
}

/** Whether `value` keeps its entries in properties, unlike an array or a `Map`. */
export const isRecord = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && !(Symbol.iterator in value)

export const getTenantWeight = ({ tenantWeights: weights }: TenantWeightsOption, tenant: Tenant): number =>
  weights && tenant !== undefined && Object.hasOwn(weights, tenant) ? weights[tenant]! : 1
