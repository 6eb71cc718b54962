import { WAIT_FOR_READY_LIMITS } from '../../core/concurrency/wait-queue.ts'
import { getDeadline } from '../../core/execution/scope-timing.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import type { Layer } from '../../core/execution/step.ts'
import type { CircuitBreaker } from '../../decorators/circuit-breaker/circuit-breaker.ts'
import type { TimeLimiter } from '../../decorators/time-limiter/time-limiter.ts'

/** Immediate rejections are allowed at this multiple of the arrival rate before the circuit opened. */
const RATE_FACTOR = 1.5
/** The capacity of the bucket, above the peak number of running calls. It absorbs random arrivals. */
const BURST = 8
/** The arrival rate is averaged over this time, or over this many arrivals if those take longer. */
const WINDOW = { ms: 60, arrivals: 20 }
/** The peak of a burst outlasts the pause before the next burst. */
const MIN_PEAK_RETENTION = 0.95
/** The longest hold of a policy that has no time limiter, and of any policy. */
const DEFAULT_HOLD_MS = 1000
const MAX_HOLD_MS = 60_000
/** A gap of more than this many time limits is idle time, and says nothing about the rate of a loop. */
const MAX_GAP_FACTOR = 2

/**
 * A token bucket in front of a breaker in outage mode. A rejection takes no time, so a closed loop would fail its whole
 * input while the circuit is open. Independent callers keep their arrival rate, find a token and are rejected at once.
 * A loop speeds up and empties the bucket, and its call is held for the next probe, for at most the time limit.
 */
export class RejectionPacer implements Layer {
  readonly #breaker: CircuitBreaker
  readonly #timeLimiter: TimeLimiter | undefined
  /** Exponentially decayed sums, whose quotient is the arrival rate. */
  #arrivalCount = 0
  #observedMs = 0
  #lastActiveMs = 0
  #peakRunning = 0
  #lastArrivalAt = -Infinity
  #wasClosed = true
  #tokens = Infinity

  constructor(breaker: CircuitBreaker, timeLimiter: TimeLimiter | undefined) {
    this.#breaker = breaker
    this.#timeLimiter = timeLimiter
  }

  run(inner: Step, scope: Scope, done: ResultCallback): void {
    const { stateMachine, waitQueue } = this.#breaker
    const { state } = stateMachine.epoch
    const time = scope.now()
    const gapMs = Math.max(0, time - this.#lastArrivalAt)
    const isClosed = state !== 'open' && state !== 'half-open'
    if (isClosed || this.#wasClosed) this.#recordArrival(gapMs)
    this.#lastArrivalAt = time
    this.#wasClosed = isClosed
    if (
      isClosed ||
      !stateMachine.outageDetector ||
      this.#tryTakeToken(gapMs) ||
      scope.settings.waitForReady ||
      stateMachine.isReady(time) ||
      waitQueue.queue.size >= WAIT_FOR_READY_LIMITS.maxQueueSize
    )
      return inner(scope, done)
    // Half of the caller's remaining time is left for the probe.
    const maxWaitMs = Math.min(this.#getHoldMs(), (getDeadline(scope) - time) / 2)
    waitQueue.enqueueCall(scope, { maxWaitMs }, (isReady) => {
      // The rejection at the end of a hold is charged too.
      if (!isReady) this.#tokens--
      inner(scope, done)
    })
  }

  #getHoldMs(): number {
    return Math.min(MAX_HOLD_MS, this.#timeLimiter?.options.timeoutMs ?? DEFAULT_HOLD_MS)
  }

  #recordArrival(gapMs: number): void {
    const retention = Math.min(1, Math.max(1 - gapMs / WINDOW.ms, WINDOW.arrivals / (this.#arrivalCount + 1)))
    const activeMs = this.#arrivalCount && Math.min(gapMs, MAX_GAP_FACTOR * this.#getHoldMs())
    this.#arrivalCount = retention * this.#arrivalCount + 1
    this.#observedMs = retention * this.#observedMs + activeMs
    this.#peakRunning = Math.max(
      Math.max(retention, MIN_PEAK_RETENTION) * this.#peakRunning,
      this.#breaker.counters.running,
    )
    this.#lastActiveMs = activeMs
    this.#tokens = Infinity
  }

  #tryTakeToken(gapMs: number): boolean {
    const observedMs = Math.max(1, this.#observedMs)
    // If the last gap is most of the observed time, it precedes a burst that has not been counted yet.
    const arrivalCount = this.#arrivalCount + (this.#peakRunning * this.#lastActiveMs) / observedMs
    const ratePerMs = (RATE_FACTOR * arrivalCount) / observedMs
    const capacity = BURST + this.#peakRunning
    this.#tokens = Math.min(capacity, Math.max(-capacity, this.#tokens) + ratePerMs * gapMs)
    if (this.#tokens < 1) return false
    this.#tokens--
    return true
  }
}
