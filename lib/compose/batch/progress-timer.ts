import { now } from '../../core/time/clock.ts'
import { runAfterMicrotasks, setTimer, type Timer } from '../../core/time/timer.ts'

const SAMPLES_PER_TIMEOUT = 100

/**
 * A watchdog that expires after `timeoutMs` without progress, up to 1% late. It counts only the time in which it is
 * busy, and has no timer otherwise, so that it retains no idle iterator. It samples `hasProgressed`, so that an item does
 * not have to read the clock.
 */
export class ProgressTimer {
  hasProgressed = false
  readonly #timeoutMs: number
  readonly #onExpire: () => void
  #hasWork = false
  #isRunning = false
  #isStopPending = false
  #stalledMs = 0
  #sampledAt = 0
  #pausedUntil = 0
  #timer: Timer | undefined

  constructor(timeoutMs: number, onExpire: () => void) {
    this.#timeoutMs = timeoutMs
    this.#onExpire = onExpire
  }

  /** Excludes the next `durationMs` from the timeout. */
  pause(durationMs: number): void {
    this.#pausedUntil = Math.max(this.#pausedUntil, now() + durationMs)
  }

  /** The timer stops only if it is still idle after the microtasks, in which a consumer usually starts the next item. */
  setBusy(isBusy: boolean): void {
    this.#hasWork = isBusy
    if (isBusy) return this.#setRunning(true)
    if (this.#isStopPending) return
    this.#isStopPending = true
    runAfterMicrotasks(() => {
      this.#isStopPending = false
      this.#setRunning(this.#hasWork)
    })
  }

  #setRunning(isRunning: boolean): void {
    if (isRunning === this.#isRunning) return
    this.#takeSample()
    this.#isRunning = isRunning
    if (isRunning) this.#scheduleSample()
    else this.#timer?.cancel()
  }

  #takeSample(): void {
    const time = now()
    if (this.hasProgressed) this.#stalledMs = 0
    else if (this.#isRunning)
      this.#stalledMs += Math.max(0, time - Math.max(this.#sampledAt, this.#pausedUntil))
    this.hasProgressed = false
    this.#sampledAt = time
  }

  #scheduleSample(): void {
    const delayMs = this.#stalledMs >= this.#timeoutMs ? 0 : this.#timeoutMs / SAMPLES_PER_TIMEOUT
    // A referenced timer would keep the process alive for an iterator that its consumer has dropped.
    this.#timer = setTimer(delayMs, () => {
      this.#takeSample()
      if (this.#stalledMs >= this.#timeoutMs) this.#onExpire()
      else this.#scheduleSample()
    }).unref()
  }
}
