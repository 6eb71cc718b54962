import { now } from './clock.ts'
import { setTimer, type Timer } from './timer.ts'

const STEPS_PER_CHECK = 16
const MAX_STARVATION_MS = 10

/** Detects that a long chain of microtasks, such as a queue of instant calls, is starving timers and I/O. */
export class StarvationDetector {
  #stepCount = 0
  /** A timer with a delay of 0. Until it fires, the event loop has not completed an iteration. */
  #probeTimer: Timer | undefined

  /** Call before each step. After `true`, stop until timers have run; the detector then calls `onResume`. */
  shouldYield(onResume?: () => void): boolean {
    if (this.#stepCount >= STEPS_PER_CHECK) {
      this.#probeTimer ??= setTimer(0, () => {
        this.cancel()
        onResume?.()
      })
      if (now() - this.#probeTimer.dueAt > MAX_STARVATION_MS) return true
      this.#stepCount = 0
    }
    this.#stepCount++
    return false
  }

  cancel(): void {
    this.#probeTimer?.cancel()
    this.#probeTimer = undefined
    this.#stepCount = 0
  }
}
