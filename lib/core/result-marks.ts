import type { Result } from './result.ts'

/** What a balancer knows about its other endpoints when a call has failed at one. */
export interface Failover {
  /** Whether some endpoint is not down, so that the failure is no outage. */
  readonly hasLiveEndpoint: boolean
  /** The time until an endpoint can take the next attempt. Undefined if every endpoint has refused the call. */
  readonly delayMs: number | undefined
  /** Whether that endpoint is available and untried, so that the attempt needs no backoff. */
  readonly isImmediate: boolean
  /** Whether it also fails rarely, so that the attempt adds to no overload and needs no retry budget. */
  readonly isFree: boolean
}

/**
 * Reads the marks that were set on `result`, or on an error in it, after `sequenceNumber`. The module that sets a kind
 * of mark installs its reader with the first mark, so that other bundles omit the code.
 */
export const markReaders: {
  findFailover?: (result: Result, sequenceNumber: number) => Failover | undefined
  isNonRepeatable?: (result: Result, sequenceNumber: number) => boolean
} = {}
