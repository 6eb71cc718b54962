import { integer, type Schema } from '../instance/options.ts'

/** The options of a function that runs a task for each of several items. */
export interface FanOutOptions {
  /** The maximum number of concurrent tasks. Default 10. */
  readonly concurrency?: number | undefined
}

export const fanOutSchema: Schema<{ readonly concurrency: number }> = {
  kind: 'resilience-ts',
  fields: { concurrency: { rule: integer(1), byDefault: 10 } },
}
