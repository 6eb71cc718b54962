import { cancelled } from '../../core/errors.ts'
import { getAbortReason, type Interruption } from '../../core/execution/interruption.ts'
import { replaceResponseBody } from '../../core/lifetime/response-body.ts'
import { closeWhenCollected } from '../../core/lifetime/stream-finalizer.ts'
import { streamHandles } from '../../core/lifetime/resource-ownership.ts'
import { StreamHandle } from '../../core/lifetime/stream-handle.ts'
import { onStreamsEnded } from '../../core/lifetime/stream-set.ts'
import { left } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import { setTimer, type Timer } from '../../core/time/timer.ts'
import { AbortLink } from './abort-link.ts'
import { BodyReader, type BodyLimits, type Chunk } from './body-reader.ts'
import { isErrorStatus } from './errors.ts'
import type { Exchange } from './exchange.ts'

/** Buffered before a reader starts, so that a short body releases its permit and its connection even if unread. */
const READ_AHEAD_BYTES = 64 * 1024
/** The time after which a body with no reader ends as a `StreamHandle`, or is cancelled if it is being drained. */
const UNREAD_TIMEOUT_MS = 1000

const scheduleImmediate = globalThis.setImmediate as typeof setImmediate | undefined

/** Reads a response body ahead, forwards it to its reader, and reports its end to the decorators. */
export class MonitoredBody extends StreamHandle {
  readonly #source: BodyReader
  readonly #exchange: Exchange
  /** Resolves when the body has ended, `READ_AHEAD_BYTES` are buffered, or a reader has taken over. */
  readonly #readAhead: Promise<void>
  /** Read-ahead chunks that the reader has not consumed. `undefined` marks the end of the body. */
  readonly #pendingReads: Promise<Chunk | undefined>[] = []
  readonly #prefixChunks: Chunk[] = []
  readonly #unreadTimer: Timer
  #abortLink: AbortLink | undefined
  #isDraining = false
  #interruption: Interruption | undefined
  /** A weak reference, so that a stream whose reader is unreachable can be garbage collected. */
  #controller: WeakRef<ReadableByteStreamController> | undefined

  constructor(source: ReadableStream<Chunk>, exchange: Exchange, limits: BodyLimits) {
    super((interruption) => this.#abortBody(interruption))
    this.#exchange = exchange
    this.#source = new BodyReader(source, exchange, limits, (error) => this.#handleSourceEnd(error))
    this.#unreadTimer = setTimer(UNREAD_TIMEOUT_MS, () => this.#handleUnreadTimeout()).unref()
    this.#readAhead = this.#fillBuffer()
  }

  /** Returns a response with the metadata of `original` that reads from this body. */
  createResponse(original: Response): Response {
    const stream = new ReadableStream({
      type: 'bytes',
      pull: this.#pullChunk.bind(this),
      cancel: this.#handleCancel.bind(this, isErrorStatus(original.status)),
    })
    const response = Object.defineProperty(replaceResponseBody(original, stream), 'headers', {
      value: original.headers,
    })
    streamHandles.set(response, this)
    // An object in a FinalizationRegistry survives the young generation, which costs a third of a short request.
    if (!this.#source.hasEnded) closeWhenCollected(stream, this)
    return response
  }

  /**
   * Waits for the read-ahead, for at most one event-loop iteration. A body that arrived with its headers therefore
   * ends, and releases its permit, before the caller receives the response.
   */
  waitForBufferedBody(): Promise<unknown> {
    return Promise.race([
      this.#readAhead,
      new Promise<void>((resolve) => (scheduleImmediate ? scheduleImmediate(resolve) : resolve())),
    ])
  }

  /** Cancels the body after the read-ahead, so that the connection of a short body can be reused. */
  async drain(): Promise<void> {
    this.#isDraining = true
    await (this.hasEnded || this.#readAhead)
    this.#cancelBody()
  }

  /** Returns up to `READ_AHEAD_BYTES` of the body as text, after the read-ahead, `hasEnded` or `maxWaitMs`. */
  async readPrefixText(maxWaitMs = Infinity): Promise<string> {
    const { promise, resolve } = Promise.withResolvers<unknown>()
    const timer = setDeadlineTimer(maxWaitMs, now(), () => resolve(undefined))
    onStreamsEnded(this.hasEnded ? [] : [this], resolve)
    await Promise.race([this.#readAhead, promise])
    timer?.cancel()
    return new Blob(this.#prefixChunks).slice(0, READ_AHEAD_BYTES).text()
  }

  /** Lets `signal` abort the body. A call that failed has not done so for the response of its error. */
  addSignal(signal: AbortSignal): void {
    this.signals.push(signal)
    if (!this.#source.hasEnded) (this.#abortLink ??= new AbortLink(this)).addSignal(signal)
  }

  async #fillBuffer(): Promise<void> {
    while (!this.#source.hasEnded && !this.hasReader && this.#source.byteCount < READ_AHEAD_BYTES) {
      const chunk = this.#source.read()
      this.#pendingReads.push(chunk)
      await chunk.then(
        (bytes) => bytes && this.#prefixChunks.push(bytes),
        () => {},
      )
    }
  }

  async #pullChunk(controller: ReadableByteStreamController): Promise<void> {
    if (!this.hasReader) {
      this.hasReader = true
      this.#unreadTimer.cancel()
      if (!this.#source.hasEnded) this.#controller = new WeakRef(controller)
    }
    for (const signal of this.signals) signal.throwIfAborted()
    if (this.#interruption) throw getAbortReason(this.#interruption)
    let chunk
    do chunk = await (this.#pendingReads.shift() ?? this.#source.read())
    while (chunk?.byteLength === 0)
    // `chunk` is copied, because a byte stream transfers its whole ArrayBuffer, which may belong to a buffer pool.
    if (chunk) return controller.enqueue(new Uint8Array(chunk))
    controller.close()
    controller.byobRequest?.respond(0)
  }

  #handleUnreadTimeout(): void {
    if (this.#isDraining) return this.#cancelBody()
    this.#abortLink ??= new AbortLink(this)
    this.#abortLink.replaceBody(this.#exchange.attempt.scope)
    this.end()
  }

  #handleCancel(hasErrorStatus: boolean): void {
    if (hasErrorStatus && !this.hasReader) void this.drain()
    else this.#cancelBody()
  }

  #cancelBody(): void {
    if (!this.#source.hasEnded)
      this.interrupt(cancelled(new DOMException('The response body was cancelled', 'AbortError')))
  }

  #abortBody(interruption: Interruption): void {
    this.#interruption ??= interruption
    if (!this.#source.hasEnded) this.#controller?.deref()?.error(getAbortReason(interruption))
    this.#source.abort(interruption)
  }

  #handleSourceEnd(error?: object): void {
    this.#unreadTimer.cancel()
    this.#abortLink?.dispose()
    this.end(error && left(error))
  }
}

/** Starts to read the body of `response`. Returns `null` if it has none. */
export const monitorBody = (
  response: Response,
  exchange: Exchange,
  maxBodyBytes = Infinity,
): MonitoredBody | null =>
  response.body &&
  new MonitoredBody(response.body, exchange, { maxBodyBytes, idleMs: exchange.getIdleMs(response) })
