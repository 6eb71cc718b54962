import type { ResultCallback, Scope } from '../../core/execution/scope.ts'
import type { RateSettings } from './settings.ts'

/** Charges `permits` more to a request that has been admitted, or refunds them if the number is negative. */
export type AdjustPermits = (permits: number) => void

/** A request for `permits`. A source calls one of `admit` and `reject` once, or `done` if the call is interrupted. */
export interface PermitRequest {
  readonly scope: Scope
  readonly done: ResultCallback
  readonly permits: number
  readonly maxWaitMs: number
  admit(adjustPermits: AdjustPermits): void
  /** `waitMs` is `Infinity` if `permits` exceeds the limit. */
  reject(waitMs: number): void
}

export interface PermitSourceOwner {
  readonly options: RateSettings
  readonly emit:
    | ((event: { _tag: 'Queued'; permits: number } | { _tag: 'Paused'; durationMs: number }) => void)
    | undefined
}

/** Grants the permits of one dimension, from a local window or from a store. */
export interface PermitSource {
  readonly queued: number
  acquire(request: PermitRequest): void
  getAvailable(): number
  /** Returns the wait of a new request for `permits`, as far as this process knows it. */
  getWaitMs(permits: number): number
  /** Returns the number of processes that share the limit. */
  getReplicaCount?(): number
  pause(durationMs: number): void
  /** Admits the queued requests that now fit, for example after an update of the options. */
  drain(): void
}

/** The source of a rate limiter that settles costs. */
export interface AdjustableSource extends PermitSource {
  /** Records `permits` that were used without a request. */
  charge(permits: number): AdjustPermits
}
