import type { Priority } from '../../core/concurrency/priority.ts'
import type { AdmissionResult } from './scheduler.ts'

/**
 * The admission result of a request: `Admitted`, `Refused` (status 503), `Expired` (its deadline passed before its
 * handler started; status 504) or `Abandoned` (its client disconnected first).
 */
export interface ServerGuardEvent {
  readonly _tag: Capitalize<AdmissionResult>
  readonly priority: Priority
  readonly waitedMs: number
}

/** The guard's state, its current load and a counter for each admission result. Excludes exempt requests. */
export type ServerGuardMetrics = {
  readonly state: 'serving' | 'shedding' | 'draining'
} & { readonly [Counter in AdmissionResult | 'queued' | 'running']: number }
