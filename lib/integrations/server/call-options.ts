import type { IncomingMessage } from 'node:http'
import type { Http2ServerRequest } from 'node:http2'
import { validateOption } from '../../core/instance/options.ts'
import { getPropertySafely } from '../../core/errors.ts'
import { now } from '../../core/time/clock.ts'
import type { CallOptions } from '../../core/types.ts'
import { hasResponseEnded } from './http2-request.ts'
import { parseTimeoutHeaders } from './timeout-headers.ts'
import { QUEUED_REQUEST, type QueuedRequest, type QueuedRequestCarrier } from './queued-request.ts'

type NodeRequest = IncomingMessage | Http2ServerRequest

const optionsByRequest = new WeakMap<NodeRequest, CallOptions & { readonly signal: AbortSignal }>()

const isNodeRequest = (value: unknown): boolean => getPropertySafely(value, 'rawHeaders') !== undefined

const abortOnDisconnect = (controller: AbortController): void =>
  controller.abort(new DOMException('The client disconnected', 'AbortError'))

/** Returns a signal that aborts if the connection closes before the response has ended. */
const createRequestSignal = (queuedRequest: QueuedRequest): AbortSignal => {
  const controller = new AbortController()
  const onClose = (): unknown => queuedRequest.isResponseEnded || abortOnDisconnect(controller)
  if (queuedRequest.isResponseEnded || queuedRequest.isDisconnected) onClose()
  else queuedRequest.onClose(onClose)
  return controller.signal
}

/** The same for a request of an unguarded server, whose response object is not accessible. */
const createUnguardedSignal = (request: NodeRequest): AbortSignal => {
  const controller = new AbortController()
  if ('stream' in request && request.httpVersionMajor === 2) {
    const { stream } = request
    const onClose = (): unknown => hasResponseEnded(stream) || abortOnDisconnect(controller)
    if (stream.destroyed) onClose()
    else stream.once('close', onClose)
  } else {
    // An injected request has no `signal`, and Node sets `socket` to `null` when a handler stops reading the body.
    const { signal, socket } = request as Partial<IncomingMessage>
    // Node's signal also aborts in that case, although the client is still connected.
    const onAbort = (): unknown => socket?.destroyed && abortOnDisconnect(controller)
    if (signal?.aborted) onAbort()
    else signal?.addEventListener('abort', onAbort)
  }
  return controller.signal
}

/**
 * Returns the call options for the tasks that serve `request`: a `signal` that aborts when the client disconnects,
 * the request's `priority` and `tenant`, and the `timeoutMs` that remains until its deadline.
 *
 * @param request An `IncomingMessage`, an `Http2ServerRequest` or a Fastify request.
 */
export const callOptionsOf = (
  request: NodeRequest | { readonly raw: NodeRequest },
): CallOptions & { readonly signal: AbortSignal } => {
  const raw = getPropertySafely(request, 'raw')
  const nodeRequest = (isNodeRequest(raw) ? raw : request) as NodeRequest
  validateOption('callOptionsOf', 'request', nodeRequest, {
    allowed: 'an IncomingMessage, an Http2ServerRequest or a Fastify request',
    test: isNodeRequest,
  })
  let options = optionsByRequest.get(nodeRequest)
  if (options) return options
  const carrier = nodeRequest as QueuedRequestCarrier & { readonly stream?: QueuedRequestCarrier }
  const queuedRequest = carrier[QUEUED_REQUEST] ?? carrier.stream?.[QUEUED_REQUEST]
  const deadline = queuedRequest?.deadline ?? now() + parseTimeoutHeaders(nodeRequest.headers)
  options = {
    signal: queuedRequest ? createRequestSignal(queuedRequest) : createUnguardedSignal(nodeRequest),
    priority: queuedRequest?.priority,
    tenant: queuedRequest?.tenant,
    // A getter, so that each task reads the time that remains when it starts.
    get timeoutMs() {
      return deadline === Infinity ? undefined : Math.max(0, deadline - now())
    },
  }
  optionsByRequest.set(nodeRequest, options)
  return options
}
