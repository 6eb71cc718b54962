import { IncomingMessage, type ServerResponse } from 'node:http'
import { Http1Request } from './http1-request.ts'
import { Http2Request, type StreamEventArguments } from './http2-request.ts'
import { QUEUED_REQUEST, type QueuedRequest } from './queued-request.ts'

/** Returns the request that a server event carries, or `undefined` if the event bypasses the guard. */
export const createQueuedRequest = (event: string | symbol, args: unknown[]): QueuedRequest | undefined => {
  if (event === 'stream') {
    const [stream, headers] = args as StreamEventArguments
    const isGuarded = stream.session && headers[':method'] !== 'CONNECT'
    return isGuarded ? new Http2Request(args as StreamEventArguments) : undefined
  }
  const [request, response] = args
  // A `checkContinue` listener may re-emit an admitted request as `request`. Do not queue it twice.
  return (event === 'request' || event === 'checkContinue') &&
    request instanceof IncomingMessage &&
    !(QUEUED_REQUEST in request)
    ? new Http1Request(event, request, response as ServerResponse)
    : undefined
}
