import { getExecutionMs } from '../classification/call-timing.ts'
import { isSuccess } from '../classification/classify-result.ts'
import type { Interruptible, Interruption } from '../execution/interruption.ts'
import { Scope, type CallStart, type OpenStreams, type RecordOutcome } from '../execution/scope.ts'
import { getContent, STREAMED, type Result } from '../result.ts'
import { setTimer } from '../time/timer.ts'

/** The part of a `StreamHandle` that this module uses. */
interface TrackedStream extends Interruptible {
  readonly sequenceNumber: number
  readonly failure: Result | undefined
  readonly signals: AbortSignal[]
  onEnd(listener: () => void): void
}

type EndListener = (failure?: Result) => void

/**
 * Calls `next` with the first failure, if any, once all of `streams` have ended.
 * Precondition: none of `streams` has ended.
 */
export const onStreamsEnded = (streams: Iterable<TrackedStream>, next: EndListener): void => {
  let failure: Result | undefined
  let remainingCount = 1
  const countDown = (endedStream?: TrackedStream): void => {
    failure ??= endedStream?.failure
    if (--remainingCount === 0) next(failure)
  }
  for (const stream of streams) {
    remainingCount++
    stream.onEnd(() => countDown(stream))
  }
  countDown()
}

const isSuccessfulValue = (result: Result, isFailure: ((value: unknown) => boolean) | undefined): boolean => {
  try {
    return isSuccess(result) && !isFailure?.(getContent(result))
  } catch {
    // The layer calls `isFailure` again for the outcome, and reports its error.
    return false
  }
}

export class StreamSet extends Set<TrackedStream> implements OpenStreams {
  readonly #owner: Scope

  constructor(owner: Scope) {
    super()
    this.#owner = owner
  }

  interrupt(interruption: Interruption): void {
    this.forEach((stream) => stream.interrupt(interruption))
  }

  onEnded(next: EndListener, signal?: AbortSignal): void {
    if (signal) for (const stream of this) stream.signals.push(signal)
    onStreamsEnded(this, next)
  }

  deferOutcome(
    result: Result,
    start: CallStart,
    recordOutcome: RecordOutcome,
    maxDeferralMs = Infinity,
    isFailure?: (value: unknown) => boolean,
  ): boolean {
    const streams = [...this].filter((stream) => stream.sequenceNumber > start.sequenceNumber)
    if (streams.length === 0 || !isSuccessfulValue(result, isFailure)) return false
    const durationMs = this.#owner.now() - start.time
    const executionMs = getExecutionMs(this.#owner, start)
    let isRecorded = false
    const record: EndListener = (failure) => {
      if (isRecorded) return
      isRecorded = true
      timer?.cancel()
      const scope = new Scope()
      recordOutcome(scope, failure ?? STREAMED, {
        ...start,
        time: scope.now() - durationMs,
        executionTime: scope.now() - executionMs,
      })
    }
    const timer = maxDeferralMs < Infinity ? setTimer(maxDeferralMs, record).unref() : undefined
    onStreamsEnded(streams, record)
    return true
  }
}
