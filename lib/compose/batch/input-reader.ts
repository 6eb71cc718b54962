import { logCallbackError } from '../../core/instance/instance.ts'
import { isAsyncIterable } from '../../core/result.ts'
import { setTimer, type Timer } from '../../core/time/timer.ts'

/** After `close`, a pending read may take this long to deliver its item. An idle queue may never complete it. */
const CLOSE_TIMEOUT_MS = 1000

interface InputListener<I> {
  onItem(item: I): void
  /** Called when an asynchronous read has settled or has been abandoned. */
  onChange(): void
}

const createCloser = (iterator: Iterator<unknown> | AsyncIterator<unknown>) => (): void =>
  void Promise.try(() => iterator.return?.()).catch(logCallbackError)

/** Reads an iterable or an async iterable, one item at a time. */
export class InputReader<I> {
  isEnded = false
  isReading = false
  /** Set if the input threw. */
  failure: { readonly cause: unknown } | undefined
  /** It does not refer to this reader, and so can outlive it. */
  readonly closeIterator: () => void
  readonly #iterator: Iterator<I> | AsyncIterator<I>
  readonly #isAsync: boolean
  readonly #listener: InputListener<I>
  #closeTimer: Timer | undefined

  constructor(items: Iterable<I> | AsyncIterable<I>, listener: InputListener<I>) {
    this.#isAsync = isAsyncIterable(items)
    this.#iterator = isAsyncIterable(items) ? items[Symbol.asyncIterator]() : items[Symbol.iterator]()
    this.closeIterator = createCloser(this.#iterator)
    this.#listener = listener
  }

  readItem(): void {
    let next
    try {
      next = this.#iterator.next()
    } catch (cause) {
      return this.#fail(cause)
    }
    if (!this.#isAsync) return this.#deliver(next as IteratorResult<I>)
    this.isReading = true
    Promise.resolve(next).then(this.#onFulfilled, this.#onRejected)
  }

  /** Closes the iterator, as a `for await` loop does when it ends early. */
  close(): void {
    if (this.isEnded) return
    this.isEnded = true
    if (this.isReading) this.#closeTimer = setTimer(CLOSE_TIMEOUT_MS, () => this.#endRead())
    this.closeIterator()
  }

  readonly #onFulfilled = (next: IteratorResult<I>): void => {
    if (!this.isReading) return
    this.#deliver(next)
    this.#endRead()
  }

  readonly #onRejected = (cause: unknown): void => {
    // An input that shares the signal rejects when it aborts, which is no failure of its own.
    if (!this.isEnded) this.#fail(cause)
    this.#endRead()
  }

  #deliver(next: IteratorResult<I>): void {
    if (next.done) this.isEnded = true
    else this.#listener.onItem(next.value)
  }

  #fail(cause: unknown): void {
    this.isEnded = true
    this.failure = { cause }
  }

  #endRead(): void {
    this.isReading = false
    this.#closeTimer?.cancel()
    this.#listener.onChange()
  }
}
