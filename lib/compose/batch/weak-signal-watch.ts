import { watchSignal } from '../../core/execution/abort-signal.ts'
import { getAbortReason, type Interruption } from '../../core/execution/interruption.ts'

type OnAbort = (reason: unknown) => void

let registry: FinalizationRegistry<WeakSignalWatch> | undefined

/** Calls `onAbort` when `signal` aborts, and retains it only while pinned. So a long-lived signal retains no iterator. */
export class WeakSignalWatch {
  readonly #reference: Pick<WeakRef<OnAbort>, 'deref'>
  readonly #onCollected: () => void
  readonly #unwatch: () => void
  #pinned: OnAbort | undefined

  /** `onCollected` is called if `onAbort` is garbage collected before `close`. It must not refer to `onAbort`. */
  constructor(signal: AbortSignal, onAbort: OnAbort, onCollected: () => void) {
    this.#onCollected = onCollected
    this.#reference = this.#createReference(onAbort)
    this.#unwatch = watchSignal(signal, this)
  }

  setPinned(isPinned: boolean): void {
    this.#pinned = isPinned ? this.#reference.deref() : undefined
  }

  interrupt(interruption: Interruption): void {
    ;(this.#pinned ?? this.#reference.deref())?.(getAbortReason(interruption))
  }

  close(): void {
    registry?.unregister(this)
    this.#unwatch()
  }

  #createReference(onAbort: OnAbort): Pick<WeakRef<OnAbort>, 'deref'> {
    if (typeof FinalizationRegistry === 'undefined') return { deref: () => onAbort }
    ;(registry ??= new FinalizationRegistry(WeakSignalWatch.#finalize)).register(onAbort, this, this)
    return new WeakRef(onAbort)
  }

  static #finalize(this: void, watch: WeakSignalWatch): void {
    watch.close()
    watch.#onCollected()
  }
}
