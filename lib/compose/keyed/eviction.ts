import type { InternalInstance } from '../../core/instance/instance.ts'
import { breakerSchema } from '../../decorators/circuit-breaker/options.ts'

interface Load {
  readonly running?: number
  readonly queued?: number
  readonly loading?: number
  readonly state?: string
}

/** Whether `instance` has no call, and a new instance would admit no more calls than it does. */
export const isEvictable = (instance: InternalInstance, isIdle: boolean): boolean => {
  const { running, queued, loading, state }: Load = instance.metrics()
  if (running || queued || loading) return false
  // A half-open circuit is evictable once idle. Otherwise those of removed hosts would never be evicted.
  if (instance.schema === breakerSchema)
    return state === 'half-open' ? isIdle : state !== 'open' && state !== 'forced-open'
  return instance.isAtRest?.() ?? true
}
