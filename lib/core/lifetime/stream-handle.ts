import { cancelled } from '../errors.ts'
import type { Interruptible, Interruption } from '../execution/interruption.ts'
import type { Scope } from '../execution/scope.ts'
import type { Result } from '../result.ts'
import { sequence } from '../sequence.ts'
import { getPendingWork } from './pending-work.ts'
import { streamHandles } from './resource-ownership.ts'
import { StreamSet } from './stream-set.ts'

/**
 * Tracks the end of a stream or response body that a call has returned. Until then, the layers of that call hold
 * their permits and defer recording its outcome.
 */
export class StreamHandle implements Interruptible {
  /** The creation order, which tells whether the stream was created during a given call. */
  readonly sequenceNumber: number = ++sequence.last
  hasEnded = false
  /** Set if the source failed. A stream that was cancelled, or closed by its reader, has no failure. */
  failure: Result | undefined
  /** Whether the consumer has started to read. */
  hasReader = false
  /** The abort signals of the enclosing calls. Those calls remove their listeners, so a late reader adds its own. */
  readonly signals: AbortSignal[] = []
  readonly #close: (interruption: Interruption) => void
  readonly #listeners: (() => void)[] = []

  constructor(close: (interruption: Interruption) => void) {
    this.#close = close
  }

  /** Lists this stream in `owner` and its attached ancestors, until it ends. */
  addToOwner(owner: Scope): void {
    let node: Scope | undefined = owner
    for (; node && !this.hasEnded; node = node.isDetached ? undefined : node.parent) {
      const streams = (getPendingWork(node).streams ??= new StreamSet(node))
      if (!streams.has(this)) this.onEnd(() => streams.delete(this))
      streams.add(this)
    }
  }

  onEnd(listener: () => void): void {
    this.#listeners.push(listener)
  }

  end(failure?: Result): void {
    if (this.hasEnded) return
    this.hasEnded = true
    this.failure = failure
    for (const listener of this.#listeners.splice(0)) listener()
  }

  interrupt(interruption: Interruption): void {
    this.#close(interruption)
    this.end()
  }

  /** Closes a stream that no caller will see. */
  discard(): void {
    this.interrupt(cancelled('The call failed or returned another result'))
  }
}

export const getStreamHandle = (value: unknown): StreamHandle | undefined =>
  streamHandles.get(value as object) as StreamHandle | undefined
