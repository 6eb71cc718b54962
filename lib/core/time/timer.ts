import { now } from './clock.ts'

/** The longest delay that `setTimeout` accepts. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1
/** A smaller difference between two times is a rounding error. */
const EPSILON_MS = 0.001

/** A timer on an idle event loop fires up to this late. */
const TIMER_TOLERANCE_MS = 2

let lastCancelledDelayMs = 0

/** A `setTimeout` that accepts any delay and never fires early. */
export class Timer {
  declare readonly dueAt: number
  readonly #callback: () => void
  /** Captured, because fake timers may be installed or removed before `cancel`. */
  readonly #clearTimeout = clearTimeout
  /** A number in browsers. */
  #handle!: { unref?(): void }
  #delayMs = 0
  #maxGraceMs: number

  /** A timer that is `lateMs` late waits once more, for `min(lateMs, maxGraceMs)`. */
  constructor(delayMs: number, callback: () => void, startedAt: number = now(), maxGraceMs = 0) {
    this.#maxGraceMs = maxGraceMs
    this.dueAt = startedAt + delayMs
    this.#callback = callback
    this.#schedule(delayMs)
  }

  /** Lets the process exit before the timer fires. */
  unref(): this {
    this.#handle.unref?.()
    return this
  }

  cancel(): void {
    // Node keeps the timer list of a delay if its last timer was unreferenced. That saves the next call from creating
    // the list, and would leak for a delay that is used only once.
    if (this.#delayMs === lastCancelledDelayMs) this.unref()
    lastCancelledDelayMs = this.#delayMs
    this.#clearTimeout.call(undefined, this.#handle as number)
  }

  #schedule(delayMs: number): void {
    this.#delayMs = delayMs
    this.#handle = setTimeout(this.#onTimeout.bind(this), Math.min(Math.ceil(delayMs), MAX_TIMEOUT_MS))
  }

  #onTimeout(): void {
    const lateMs = now() - this.dueAt
    if (this.#delayMs > MAX_TIMEOUT_MS) this.#schedule(this.#delayMs - MAX_TIMEOUT_MS)
    // Node counts whole milliseconds, so a timer can be less than 1 ms early.
    else if (lateMs < -EPSILON_MS && lateMs > -1) this.#schedule(1)
    else if (lateMs > TIMER_TOLERANCE_MS && this.#maxGraceMs > 0) {
      this.#schedule(Math.min(lateMs, this.#maxGraceMs))
      this.#maxGraceMs = 0
    } else this.#callback()
  }
}

export const setTimer = (delayMs: number, callback: () => void): Timer => new Timer(delayMs, callback)

const getNextTick = (): ((callback: () => void) => void) | undefined =>
  globalThis.process?.nextTick?.bind(process)

/** Captured at load, so that fake timers do not delay a collapser's batch. */
const nextTick = /* @__PURE__ */ getNextTick()

/** Calls `callback` once the microtask queue is empty. Returns a timer on runtimes that need one for this. */
export const runAfterMicrotasks = (callback: () => void): Timer | undefined => {
  if (!nextTick) return setTimer(0, callback)
  void Promise.resolve().then(() => nextTick(callback))
  return undefined
}
