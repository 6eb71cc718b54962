import { createStreamIdle, type StreamIdle } from '../../compose/streams/errors.ts'
import { cancelled } from '../../core/errors.ts'
import { getAbortReason, type Interruption } from '../../core/execution/interruption.ts'
import { createStreamReader, type StreamReader } from '../../core/lifetime/stream-reader.ts'
import { now } from '../../core/time/clock.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import { createBodyTooLarge, createNetworkFailure } from './errors.ts'
import type { Exchange } from './exchange.ts'

export type Chunk = Uint8Array<ArrayBuffer>

export interface BodyLimits {
  readonly maxBodyBytes: number
  /** How long a read may wait for a chunk. */
  readonly idleMs: number
}

/** Reads the body of an exchange from the network, within `BodyLimits`. */
export class BodyReader {
  byteCount = 0
  hasEnded = false
  readonly #reader: StreamReader<Chunk>
  readonly #exchange: Exchange
  readonly #limits: BodyLimits
  readonly #onEnd: (error?: object) => void
  #interruption: Interruption | undefined

  /** @param onEnd Called once. `error` is what the decorators count, and is absent after `abort`. */
  constructor(
    source: ReadableStream<Chunk>,
    exchange: Exchange,
    limits: BodyLimits,
    onEnd: (error?: object) => void,
  ) {
    this.#reader = createStreamReader(source)
    this.#exchange = exchange
    this.#limits = limits
    this.#onEnd = onEnd
  }

  /** Returns the next chunk, or `undefined` at the end of the body. */
  async read(): Promise<Chunk | undefined> {
    const { idleMs, maxBodyBytes } = this.#limits
    const { request } = this.#exchange
    const idleTimer = setDeadlineTimer(idleMs, now(), () => this.#fail(createStreamIdle(idleMs)))?.unref()
    let item
    try {
      item = await this.#reader.read()
    } catch (thrown) {
      this.#end(createNetworkFailure(request.target, thrown))
      throw thrown
    } finally {
      idleTimer?.cancel()
    }
    // A source that is closed during a read reports a normal end.
    if (this.#interruption) throw getAbortReason(this.#interruption)
    if (item.done) {
      this.#end()
      return undefined
    }
    this.byteCount += item.value.byteLength
    if (this.byteCount <= maxBodyBytes) return item.value
    const error = createBodyTooLarge(request.target, maxBodyBytes)
    void this.#reader.close()
    this.#end(error)
    throw Object.assign(new RangeError(error.message), error)
  }

  /** Closes the connection or the HTTP/2 stream, and rejects the pending read. */
  abort(interruption: Interruption, error?: object): void {
    if (this.hasEnded) return
    this.#interruption = interruption
    this.#exchange.abort(interruption)
    void this.#reader.close(getAbortReason(interruption))
    this.#end(error)
  }

  #fail(error: StreamIdle): void {
    this.abort(cancelled(error), error)
  }

  #end(error?: object): void {
    if (this.hasEnded) return
    this.hasEnded = true
    this.#onEnd(error)
  }
}
