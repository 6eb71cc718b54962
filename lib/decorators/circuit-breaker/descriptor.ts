import { getOutcomeCounter } from '../../core/classification/outcome-counter.ts'
import { getClassifier } from '../../core/instance/call-counters.ts'
import {
  readCallCounters,
  ROUTINE,
  type DecoratorDescriptor,
  type MetricSamples,
} from '../../core/instance/descriptor.ts'
import { makeCircuitBreaker, type CircuitBreaker } from './circuit-breaker.ts'
import { restoreState } from './restore-state.ts'
import { STATES, type CircuitState } from './state-machine.ts'
import { breakerSchema, type CircuitBreakerOptions } from './options.ts'

const splitByOutcome = (total: number, failed: number): MetricSamples => [
  [{ kind: 'successful' }, total - failed],
  [{ kind: 'failed' }, failed],
]

const formatPercent = (value: number): string => `${value.toFixed(1)}%`

/** Returns the metrics in the format of Spring's actuator. */
const getActuatorDetails = (breaker: CircuitBreaker): object => {
  const metrics = breaker.metrics()
  const { bufferedCalls, failedCalls, slowCalls, slowFailedCalls } = metrics
  return {
    failureRate: formatPercent(metrics.failureRate),
    failureRateThreshold: formatPercent(breaker.options.failureRateThreshold),
    slowCallRate: formatPercent(metrics.slowCallRate),
    slowCallRateThreshold: formatPercent(breaker.options.slowCallRateThreshold),
    bufferedCalls,
    failedCalls,
    slowCalls,
    slowFailedCalls,
    notPermittedCalls: metrics.refused,
    state: metrics.state.replace('-', '_').toUpperCase(),
  }
}

export const circuitBreakerDescriptor: DecoratorDescriptor<CircuitBreaker, CircuitBreakerOptions> = {
  schema: breakerSchema,
  plural: 'circuitBreakers',
  spanType: 'queue',
  make: makeCircuitBreaker,
  initializeState(breaker, replaced, configuredState: CircuitState | undefined) {
    // An operator may have forced the state of `replaced` before the application requested the breaker.
    const state = replaced?.state ?? configuredState
    if (state && state !== 'closed') restoreState(breaker, { state })
  },
  metricDefinitions: [
    {
      name: 'circuitbreaker.state',
      type: 'gauge',
      help: '1 for the current state',
      aggregator: 'max',
      read: ({ state }) =>
        STATES.map((candidate) => [{ state: candidate.replace('-', '_') }, Number(candidate === state)]),
    },
    {
      name: 'circuitbreaker.not.permitted.calls',
      type: 'counter',
      help: 'Rejected calls',
      read: { not_permitted: 'refused' },
    },
    {
      name: 'circuitbreaker.waiting.calls',
      type: 'gauge',
      help: 'Calls that wait for the circuit',
      read: 'queued',
    },
    {
      name: 'circuitbreaker.buffered.calls',
      type: 'gauge',
      help: 'Calls in the window',
      read: ({ bufferedCalls, failedCalls }) => splitByOutcome(bufferedCalls, failedCalls),
    },
    {
      name: 'circuitbreaker.slow.calls',
      type: 'gauge',
      help: 'Slow calls in the window',
      read: ({ slowCalls, slowFailedCalls }) => splitByOutcome(slowCalls, slowFailedCalls),
    },
    {
      name: 'circuitbreaker.max.buffered.calls',
      type: 'gauge',
      help: 'The size of the window',
      read: (_metrics, options) => options.slidingWindowSize,
    },
    {
      name: 'circuitbreaker.failure.rate',
      type: 'gauge',
      help: 'In percent, or -1 below minimumNumberOfCalls',
      aggregator: 'max',
      read: 'failureRate',
    },
    {
      name: 'circuitbreaker.slow.call.rate',
      type: 'gauge',
      help: 'In percent, or -1 below minimumNumberOfCalls',
      aggregator: 'max',
      read: 'slowCallRate',
    },
  ],
  events: {
    Succeeded: { ...ROUTINE, durationLabel: 'successful' },
    Failed: { durationLabel: 'failed', alias: 'ERROR' },
    Ignored: { durationLabel: 'ignored', alias: 'IGNORED_ERROR', skipsSpanEvent: true, logLevel: 'debug' },
    Refused: { alias: 'NOT_PERMITTED' },
    StateChanged: {
      alias: 'STATE_TRANSITION',
      isStateChange: true,
      logLevel: ({ to }) => (to === 'open' ? 'error' : to === 'forced-open' ? 'warn' : 'info'),
    },
    Reset: { logLevel: 'info' },
  },
  durationHelp: 'Duration of admitted calls',
  outcomePrecedence: 5,
  getStatistics(breaker) {
    const { succeeded, failed, refused, queued, state } = breaker.metrics()
    const { counts } = getOutcomeCounter(getClassifier(breaker.counters))
    // The breaker's predicates, not the classifier, decide which calls failed.
    const ended = { ...counts, succeeded, failed: Math.max(0, failed - counts.timedOut) }
    return { ...readCallCounters(breaker), ended, handledLocally: { shortCircuited: refused }, queued, state }
  },
  getHealth(breaker, canFail) {
    const statuses: Partial<Record<CircuitState, string>> = {
      closed: 'UP',
      open: canFail ? 'DOWN' : 'CIRCUIT_OPEN',
      'half-open': 'CIRCUIT_HALF_OPEN',
    }
    return { status: statuses[breaker.state] ?? 'UNKNOWN', details: getActuatorDetails(breaker) }
  },
  getActuatorDetails,
}
