import {
  ADMISSION_METRIC,
  ROUTINE,
  type DecoratorDescriptor,
  type DetailRow,
} from '../../core/instance/descriptor.ts'
import { rateLimiterSchema, type RateLimiterOptions } from './options.ts'
import { makeRateLimiter, type RateLimiter, type RateLimiterMetrics } from './rate-limiter.ts'
import { NO_LIMIT, type RateLimit, type RateSettings } from './settings.ts'

/** Returns the limits that `options` set, by dimension. */
const getLimits = (options: RateSettings): [dimension: string, limit: RateLimit][] =>
  Object.entries({ ...(options.limitForPeriod < NO_LIMIT && { requests: options }), ...options.limits })

/** Returns what remains of each dimension that has a known limit. */
const getRemaining = ({ available, remaining }: RateLimiterMetrics): Readonly<Record<string, number>> =>
  remaining ?? { requests: available }

/** The size of a learned limit is not known, so it counts only while it admits no call. */
const getSaturation = (metrics: RateLimiterMetrics, options: RateSettings): { saturation?: number } => {
  if (metrics.available === 0) return { saturation: 1 }
  const remaining = getRemaining(metrics)
  const ratios = getLimits(options).map(
    ([dimension, limit]) => 1 - remaining[dimension]! / limit.limitForPeriod,
  )
  return ratios.length > 0 ? { saturation: Math.max(...ratios) } : {}
}

const getDetailRows = (limiter: RateLimiter): DetailRow[] => {
  const { options } = limiter
  const metrics = limiter.metrics()
  const limits = getLimits(options).map(
    ([dimension, { limitForPeriod, periodMs }]) =>
      `${limitForPeriod}${options.limits ? ` ${dimension}` : ''} in ${periodMs} ms`,
  )
  const remaining = Object.entries(getRemaining(metrics))
    .toSorted(([a], [b]) => (a < b ? -1 : 1))
    .map(([dimension, count]) => `${count} ${dimension}`)
  return [
    ['Rate limit', [...limits, ...(options.adaptive ? ['adaptive'] : [])].join(', ') || 'none'],
    ['Quota remaining', remaining.join(', ') || 'not reported'],
    ['Waiting for quota', String(metrics.queued)],
  ]
}

export const rateLimiterDescriptor: DecoratorDescriptor<RateLimiter, RateLimiterOptions> = {
  schema: rateLimiterSchema,
  plural: 'rateLimiters',
  spanType: 'queue',
  make: makeRateLimiter,
  metricDefinitions: [
    {
      name: 'ratelimiter.available.permissions',
      type: 'gauge',
      help: 'Available permits',
      read: ({ available }) => (available < Infinity ? available : []),
    },
    {
      name: 'ratelimiter.remaining.quota',
      type: 'gauge',
      help: 'What remains of each dimension that has a known limit',
      aggregator: 'min',
      read: (metrics) =>
        Object.entries(getRemaining(metrics)).map(([dimension, count]) => [{ dimension }, count]),
    },
    {
      name: 'ratelimiter.waiting_threads',
      type: 'gauge',
      help: 'Calls that wait for permits',
      read: 'queued',
    },
    { name: 'ratelimiter.calls', ...ADMISSION_METRIC },
  ],
  events: {
    Admitted: ROUTINE,
    Queued: ROUTINE,
    Refused: { alias: 'FAILED_ACQUIRE' },
    Paused: { logLevel: 'warn' },
  },
  isListedByName: true,
  getStatistics(limiter) {
    const metrics = limiter.metrics()
    const { refused, queued } = metrics
    return {
      calls: limiter.counters.calls,
      handledLocally: { refused },
      queued,
      ...getSaturation(metrics, limiter.options),
    }
  },
  getDetailRows,
  getHealth(limiter, canFail) {
    const { available, remaining, queued } = limiter.metrics()
    const { maxWaitMs, maxQueueSize } = limiter.options
    const isRejecting = queued >= maxQueueSize || limiter.source.getWaitMs(1) > maxWaitMs
    // With several dimensions, a call may wait although `requests` has permits.
    const isWaiting = queued > 0 && (available === 0 || remaining !== undefined)
    return {
      status: !isWaiting ? 'UP' : !isRejecting ? 'UNKNOWN' : canFail ? 'DOWN' : 'RATE_LIMITED',
      details: {
        ...(available < Infinity && { availablePermissions: available }),
        ...(remaining && { remaining }),
        numberOfWaitingThreads: queued,
      },
    }
  },
}
