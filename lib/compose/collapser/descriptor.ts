import { readCallCounters, ROUTINE, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { collapserSchema, type Collapser } from './collapser.ts'

export const collapserDescriptor: DecoratorDescriptor<Collapser<unknown, unknown, unknown>> = {
  schema: collapserSchema,
  plural: 'collapsers',
  metricDefinitions: [
    { name: 'collapser.calls', type: 'counter', help: 'Calls for single keys', read: 'calls' },
    {
      name: 'collapser.batches',
      type: 'counter',
      help: 'Batches that were started, and that failed',
      read: { started: 'batches', failed: 'failedBatches' },
    },
  ],
  events: { BatchStarted: ROUTINE, BatchFailed: {} },
  outcomePrecedence: 2,
  coalescesCalls: true,
  getStatistics(collapser) {
    return { ...readCallCounters(collapser), ratios: { 'Batches per call': collapser.metrics().batches } }
  },
}
