import { AsyncResource } from 'node:async_hooks'
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http'
import type { Priority } from '../../core/concurrency/priority.ts'
import type { Tenant } from '../../core/concurrency/tenant.ts'
import type { ListNode } from '../../core/collections/linked-list.ts'
import { now } from '../../core/time/clock.ts'
import type { RequestHead } from './options.ts'
import { parseTimeoutHeaders } from './timeout-headers.ts'

export const QUEUED_REQUEST: unique symbol = Symbol()

/** An `IncomingMessage` or a `ServerHttp2Stream` that a guard has received. */
export interface QueuedRequestCarrier {
  [QUEUED_REQUEST]?: QueuedRequest
}

export type Emit = (event: string | symbol, ...args: unknown[]) => boolean

/**
 * A request of either HTTP version, and its admission state. As an `AsyncResource`, it preserves the async context
 * for the handler.
 */
export abstract class QueuedRequest extends AsyncResource implements ListNode<QueuedRequest> {
  previous: QueuedRequest | undefined
  next: QueuedRequest | undefined
  priority: Priority = 'normal'
  tenant: Tenant
  readonly arrivedAt: number = now()
  readonly deadline: number
  /** The argument of the `priority` and `tenant` options. */
  abstract readonly head: RequestHead
  /** The queued requests that must start in arrival order with this one. They all share this array. */
  abstract readonly pipeline: QueuedRequest[]
  /** The time at which the client closed its side of the connection, if it has. */
  abstract readonly halfClosedAt: number | undefined
  /** Whether a response can no longer be sent. */
  abstract readonly isDisconnected: boolean
  /** Whether an earlier response closes the connection, so that this request must not be processed. */
  abstract readonly isAfterLastResponse: boolean
  abstract readonly isResponseEnded: boolean

  constructor(carrier: QueuedRequestCarrier, headers: IncomingHttpHeaders) {
    super('ServerGuard')
    this.deadline = this.arrivedAt + parseTimeoutHeaders(headers)
    carrier[QUEUED_REQUEST] = this
  }

  /** Passes the request to the server's listeners through `emit`. */
  abstract startHandler(emit: Emit): void
  /** Sends a response with no body, and discards the request's body. */
  abstract sendRejection(status: number, headers: OutgoingHttpHeaders): void
  /** Releases the request without a response. */
  abstract abandon(): void
  /** Tells the client to send no further request on this connection. */
  abstract disableKeepAlive(): void
  /** Calls `listener` once, when the response or its connection closes. */
  abstract onClose(listener: () => void): void
}
