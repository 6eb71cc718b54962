import type { OutgoingHttpHeaders } from 'node:http'
import type { IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2'
import type { RequestHead } from './options.ts'
import { QueuedRequest, type Emit, type QueuedRequestCarrier } from './queued-request.ts'

/** The arguments of an HTTP/2 server's `stream` event. */
export type StreamEventArguments = [
  stream: ServerHttp2Stream & QueuedRequestCarrier,
  headers: IncomingHttpHeaders,
  ...rest: unknown[],
]

const ignoreError = (): void => {}

/** Node also ends the writable side of an aborted stream, and of a HEAD request before its response. */
export const hasResponseEnded = (stream: ServerHttp2Stream): boolean =>
  stream.headersSent && stream.writableEnded && !stream.aborted

/** An HTTP/2 request, intercepted at the server's `stream` event, from which Node derives the `request` event. */
export class Http2Request extends QueuedRequest {
  readonly head: RequestHead
  readonly pipeline: QueuedRequest[] = []
  readonly halfClosedAt: undefined
  readonly isAfterLastResponse = false
  readonly #stream: ServerHttp2Stream
  readonly #eventArguments: StreamEventArguments
  #trailersArguments: unknown[] | undefined

  constructor(eventArguments: StreamEventArguments) {
    const [stream, headers] = eventArguments
    super(stream, headers)
    this.head = { method: headers[':method'], url: headers[':path'], headers, socket: stream.session!.socket }
    this.#stream = stream
    this.#eventArguments = eventArguments
    // Node emits both events whether or not the stream is read, and no handler listens yet.
    stream.on('error', ignoreError).once('trailers', (...args) => (this.#trailersArguments = args))
  }

  get isDisconnected(): boolean {
    return this.#stream.closed || this.#stream.destroyed
  }

  get isResponseEnded(): boolean {
    return hasResponseEnded(this.#stream)
  }

  startHandler(emit: Emit): void {
    const stream = this.#stream
    const trailersArguments = this.#trailersArguments
    if (trailersArguments) process.nextTick(() => stream.emit('trailers', ...trailersArguments))
    emit('stream', ...this.#eventArguments)
  }

  sendRejection(status: number, headers: OutgoingHttpHeaders): void {
    if (!this.isDisconnected) this.#stream.respond({ ...headers, ':status': status }, { endStream: true })
  }

  abandon(): void {
    this.#stream.destroy()
  }

  disableKeepAlive(): void {
    this.#stream.session?.close()
  }

  onClose(listener: () => void): void {
    this.#stream.on('close', listener)
  }
}
