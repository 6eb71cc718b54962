import { WAIT_FOR_READY_LIMITS, WaitQueue } from '../../core/concurrency/wait-queue.ts'
import { toCancelledResult } from '../../core/execution/interruption.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { getEnclosingTokens } from '../../core/idempotency/attempt-group.ts'
import { now } from '../../core/time/clock.ts'
import type { CircuitStateMachine } from './state-machine.ts'

/** While the circuit is not closed, the head of the queue checks for a probe permit at this interval. */
const POLL_INTERVAL_MS = 50
/** Waiter `n` resumes `RAMP_MS * sqrt(n)` after the circuit closes, so the rate of resumption increases linearly. */
const RAMP_MS = 40

/** The calls that wait for a circuit to admit them. A dequeued call holds no permit, and may have to wait again. */
export class CircuitWaitQueue extends WaitQueue {
  readonly #stateMachine: CircuitStateMachine
  #polledAt = -Infinity
  #resumedCount = 0

  constructor(stateMachine: CircuitStateMachine) {
    super()
    this.#stateMachine = stateMachine
  }

  tryAcquire(): boolean {
    const time = now()
    if (time < this.getNextAvailableTime()) return false
    this.#polledAt = time
    this.#resumedCount++
    return this.#stateMachine.isReady(time)
  }

  releasePermits(): void {}

  getNextAvailableTime(): number {
    const { state, since } = this.#stateMachine.epoch
    return state === 'closed'
      ? since + RAMP_MS * Math.sqrt(this.#resumedCount)
      : this.#polledAt + POLL_INTERVAL_MS
  }

  onTransition(): void {
    this.#polledAt = -Infinity
    this.#resumedCount = 0
    this.drain()
  }
}

/** Tells the retries around a call with `waitForReady` that its attempt met an outage. */
export const markOutage = ({ settings, context }: Scope): void => {
  if (settings.waitForReady)
    for (const token of getEnclosingTokens(context.attemptToken)) token.isInOutage = true
}

/** Queues a call with `waitForReady` if `waitQueue` is not full, and returns whether it did. `readmit` resumes it. */
export const tryWaitForCircuit = (
  waitQueue: CircuitWaitQueue,
  readmit: Step,
  scope: Scope,
  done: ResultCallback,
): boolean => {
  if (!scope.settings.waitForReady || waitQueue.queue.size >= WAIT_FOR_READY_LIMITS.maxQueueSize) return false
  markOutage(scope)
  waitQueue.enqueueCall(scope, WAIT_FOR_READY_LIMITS, () =>
    scope.interruption ? done(toCancelledResult(scope.interruption)) : readmit(scope, done),
  )
  return true
}
