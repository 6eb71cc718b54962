import { DEFAULT_IDLE_MS } from '../../compose/streams/monitored-stream.ts'
import { getTag, isTimeout } from '../../core/errors.ts'
import type { Attempt } from '../../core/execution/attempt.ts'
import { getAbortReason, type Interruptible, type Interruption } from '../../core/execution/interruption.ts'
import { getDeadline, getInnermostTimeoutMs } from '../../core/execution/scope-timing.ts'
import { findProbe, probeAfterAbort, registerProbe, watchConnections } from './http2-liveness.ts'
import type { PreparedRequest } from './prepare-request.ts'

/** A shorter pause in a body may be a few TCP retransmissions. */
const MIN_IDLE_MS = 5000

/** One attempt to send a request and to receive its response. */
export class Exchange implements Interruptible {
  /** A strong reference, because a `Request` that is garbage collected no longer aborts its signal. */
  readonly request: PreparedRequest
  readonly attempt: Attempt
  /** The time limit of the call, or `Infinity`. */
  readonly #timeoutMs: number
  #hasWaitedForProbe = false

  /** Call when `attempt` starts. The exchange then receives the interruptions of `attempt`, and forwards them. */
  constructor(request: PreparedRequest, attempt: Attempt) {
    const { scope } = attempt
    this.request = request
    this.attempt = attempt
    this.#timeoutMs = getInnermostTimeoutMs(scope) ?? Math.round(getDeadline(scope) - scope.now())
    scope.waitOn(this)
  }

  /** Sends the request. While a connection to its origin may be dead, waits for the probe if the deadline allows. */
  send(): Promise<Response> {
    const { request, attempt } = this
    watchConnections()
    const probe = findProbe(request)
    if (!probe || probe.expiresAt >= getDeadline(attempt.scope)) return request.send(attempt)
    this.#hasWaitedForProbe = true
    return probe.ended.then(() => request.send(attempt))
  }

  /** Returns how long a read of the body of `response` may wait for a byte. */
  getIdleMs({ headers }: Response): number {
    const timeoutMs = this.#timeoutMs
    // A body of unknown length may be an event stream, whose pauses can exceed the call's time limit.
    const idleMs = headers.has('content-length')
      ? Math.max(timeoutMs, MIN_IDLE_MS)
      : Math.max(timeoutMs < Infinity ? timeoutMs : 0, DEFAULT_IDLE_MS)
    return this.request.idleMs ?? idleMs
  }

  interrupt(interruption: Interruption): void {
    this.abort(interruption)
    this.attempt.interrupt(interruption)
  }

  /** Aborts the request or its body, and checks that its connection is still alive. */
  abort(interruption: Interruption): void {
    const probe = probeAfterAbort(() => this.attempt.abort(interruption))
    const reason = getAbortReason(interruption)
    // A request that waited for a probe delays no other: the wait may have caused its timeout, and would cause theirs.
    const isSuspect = getTag(reason) === 'StreamIdle' || (isTimeout(reason) && !this.#hasWaitedForProbe)
    if (probe && isSuspect) registerProbe(this.request.origin, probe)
  }
}
