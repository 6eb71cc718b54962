// Apart from wait-queue.ts, because `#platform` imports it and must not import the modules that import `#platform`.

export interface QueueLimits {
  readonly maxWaitMs: number
  readonly maxQueueSize: number
}

/** The limits of every queue for a call with `waitForReady`. */
export const WAIT_FOR_READY_LIMITS: QueueLimits = { maxWaitMs: Infinity, maxQueueSize: 100_000 }
