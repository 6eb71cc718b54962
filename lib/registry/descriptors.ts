import { collapserDescriptor } from '../compose/collapser/descriptor.ts'
import { policyDescriptor } from '../compose/policy/descriptor.ts'
import type { AnyInstance, InternalInstance } from '../core/instance/instance.ts'
import type { DecoratorDescriptor } from '../core/instance/descriptor.ts'
import { adaptiveLimiterDescriptor } from '../decorators/adaptive-limiter/descriptor.ts'
import { balancerDescriptor } from '../decorators/balancer/descriptor.ts'
import { bulkheadDescriptor } from '../decorators/bulkhead/descriptor.ts'
import { cacheDescriptor } from '../decorators/cache/descriptor.ts'
import { circuitBreakerDescriptor } from '../decorators/circuit-breaker/descriptor.ts'
import { hedgeDescriptor } from '../decorators/hedge/descriptor.ts'
import { rateLimiterDescriptor } from '../decorators/rate-limiter/descriptor.ts'
import { retryBudgetDescriptor } from '../decorators/retry-budget/descriptor.ts'
import { retryDescriptor } from '../decorators/retry/descriptor.ts'
import { timeLimiterDescriptor } from '../decorators/time-limiter/descriptor.ts'

/** The kinds that a registry and a config can create, by the name of the registry's getter. */
export const DESCRIPTORS_BY_GETTER = {
  retryBudget: retryBudgetDescriptor,
  circuitBreaker: circuitBreakerDescriptor,
  timeLimiter: timeLimiterDescriptor,
  bulkhead: bulkheadDescriptor,
  adaptiveLimiter: adaptiveLimiterDescriptor,
  rateLimiter: rateLimiterDescriptor,
  retry: retryDescriptor,
  hedge: hedgeDescriptor,
  cache: cacheDescriptor,
  policy: policyDescriptor,
}

/** The kinds of the main entry. An instance of any other kind has its own `descriptor`. */
export const BUILT_IN_DESCRIPTORS: readonly DecoratorDescriptor[] = [
  ...Object.values(DESCRIPTORS_BY_GETTER),
  collapserDescriptor,
  balancerDescriptor,
]

export const getDescriptor = (instance: AnyInstance): DecoratorDescriptor => {
  const { descriptor, schema } = instance as InternalInstance
  return descriptor ?? BUILT_IN_DESCRIPTORS.find((candidate) => candidate.schema === schema)!
}
