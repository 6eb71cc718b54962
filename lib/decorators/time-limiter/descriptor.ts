import { readCallCounters, ROUTINE, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import {
  makeTimeLimiter,
  timeLimiterSchema,
  type TimeLimiter,
  type TimeLimiterOptions,
} from './time-limiter.ts'

export const timeLimiterDescriptor: DecoratorDescriptor<TimeLimiter, TimeLimiterOptions> = {
  schema: timeLimiterSchema,
  plural: 'timeLimiters',
  make: makeTimeLimiter,
  metricDefinitions: [
    {
      name: 'timelimiter.calls',
      type: 'counter',
      help: 'Calls by outcome',
      read: { successful: 'succeeded', failed: 'failed', timeout: 'timedOut' },
    },
  ],
  events: {
    Succeeded: { ...ROUTINE, durationLabel: 'successful' },
    Failed: { durationLabel: 'failed', alias: 'ERROR' },
    TimedOut: { durationLabel: 'timeout', alias: 'TIMEOUT' },
  },
  outcomePrecedence: 4,
  isListedByName: true,
  getStatistics: readCallCounters,
}
