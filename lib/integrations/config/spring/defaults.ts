import { availableParallelism } from 'node:os'
import type { Options } from '../../../registry/config.ts'
import { workerPoolSchema } from '../../worker/options.ts'

const cpuCount = availableParallelism()

/** The defaults of resilience4j that differ from this library's, by kind of instance. */
const DEFAULTS: Readonly<Record<string, Options>> = {
  CircuitBreaker: {
    slidingWindowSize: 100,
    minimumNumberOfCalls: 100,
    waitDurationInOpenStateMs: 60_000,
    permittedNumberOfCallsInHalfOpenState: 10,
  },
  Retry: { backoff: 500, maxDelayMs: Infinity },
  RateLimiter: { maxWaitMs: 5000 },
  [workerPoolSchema.kind]: { maxThreads: cpuCount, minThreads: Math.max(1, cpuCount - 1), idleTimeoutMs: 20 },
}

const DEFAULT_RATE_LIMIT = { limitForPeriod: 50, periodMs: 0.0005 }

/** Returns the defaults of an instance with `options`. A rate limiter with another source of limits has no default one. */
export const getSpringDefaults = (kind: string, { adaptive, limits }: Options): Options => ({
  ...DEFAULTS[kind],
  ...(kind === 'RateLimiter' && !adaptive && !limits && DEFAULT_RATE_LIMIT),
})
