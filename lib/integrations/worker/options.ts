import { availableParallelism } from 'node:os'
import type { ConcurrencyLimiterSettings } from '../../core/concurrency/concurrency-limiter.ts'
import { duration, integer, name, text, type OptionsInput, type Schema } from '../../core/instance/options.ts'

const MAX_THREAD_COUNT = 1024
/** The longest delay that `setTimeout` supports. */
const MAX_IDLE_TIMEOUT_MS = 2 ** 31 - 1

export interface PoolSettings extends ConcurrencyLimiterSettings {
  /** The path or `file:` URL of the module whose default export is the handler. */
  readonly filename: string | URL
  /** The number of threads retained while idle. Default 1. */
  readonly minThreads: number
  /** The maximum number of threads. Defaults to the number of CPUs. */
  readonly maxThreads: number
  /** The maximum number of calls queued for a thread. Default 100. */
  readonly maxQueueSize: number
  /** The idle time after which a thread in excess of `minThreads` is terminated. Default 60 000. */
  readonly idleTimeoutMs: number
}

/** The options of `makeWorkerPool`. `minThreads`, `maxThreads` and `idleTimeoutMs` cannot be updated. */
export type WorkerPoolOptions = OptionsInput<Omit<PoolSettings, 'orphanTimeoutMs'>, 'filename'>

export const workerPoolSchema: Schema<PoolSettings> = {
  kind: 'WorkerPool',
  fields: {
    name,
    filename: {
      rule: {
        allowed: 'a path or a file URL',
        test: (value) => text.test(value) || (value instanceof URL && value.protocol === 'file:'),
      },
      isNeeded: true,
    },
    minThreads: { rule: integer(0, MAX_THREAD_COUNT), byDefault: 1, isFixed: true },
    maxThreads: { rule: integer(1, MAX_THREAD_COUNT), byDefault: availableParallelism(), isFixed: true },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 100 },
    idleTimeoutMs: { rule: integer(0, MAX_IDLE_TIMEOUT_MS), byDefault: 60_000, isFixed: true },
    orphanTimeoutMs: { rule: duration, byDefault: 60_000 },
  },
  derive: ({ minThreads = 1 }) => minThreads > availableParallelism() && { maxThreads: minThreads },
}
