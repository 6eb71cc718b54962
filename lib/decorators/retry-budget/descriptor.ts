import { ROUTINE, type DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import {
  makeRetryBudget,
  retryBudgetSchema,
  type RetryBudget,
  type RetryBudgetOptions,
} from './retry-budget.ts'

export const retryBudgetDescriptor: DecoratorDescriptor<RetryBudget, RetryBudgetOptions> = {
  schema: retryBudgetSchema,
  plural: 'retryBudgets',
  make: makeRetryBudget,
  metricDefinitions: [
    {
      name: 'retrybudget.available.attempts',
      type: 'gauge',
      help: 'Extra attempts that would be allowed now',
      read: 'available',
    },
    {
      name: 'retrybudget.attempts',
      type: 'counter',
      help: 'Extra attempts that were requested',
      read: { permitted: 'granted', rejected: 'refused' },
    },
  ],
  events: { Granted: ROUTINE, Refused: {} },
}
