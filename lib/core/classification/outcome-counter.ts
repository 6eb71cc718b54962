import { getTag } from '../errors.ts'
import { getError, type Result } from '../result.ts'
import type { OutcomeClassifier, OutcomeObserver } from './outcome-classifier.ts'
import { isFailureClass, type OutcomeClass } from './types.ts'

/** `isFailure` is whether `result` was counted as `failed`, which excludes timeouts. It must not throw. */
export type ResultListener = (result: Result, isFailure: boolean, outcomeClass: OutcomeClass) => void

type Count = keyof OutcomeCounter['counts']

const selectCount = (outcomeClass: OutcomeClass, result: Result, isTimeout: boolean): Count | undefined => {
  if (outcomeClass === 'local') return isTimeout ? 'unattributedTimeouts' : undefined
  if (!isFailureClass(outcomeClass)) return result._tag === 'Right' ? 'succeeded' : 'ignored'
  return outcomeClass !== 'throttled' && (isTimeout || getTag(getError(result)) === 'TimedOut')
    ? 'timedOut'
    : 'failed'
}

/** Counts the outcomes of a classifier for a monitor. */
export class OutcomeCounter implements OutcomeObserver {
  /** `ignored` counts contention, client errors and endpoint errors. Rejections and cancellations are not counted. */
  readonly counts = { succeeded: 0, failed: 0, timedOut: 0, unattributedTimeouts: 0, ignored: 0 }
  /** Each is called with every result that is no success. */
  readonly listeners: Set<ResultListener> = new Set()

  recordOutcome(outcomeClass: OutcomeClass, result: Result, isTimeout: boolean): void {
    const count = selectCount(outcomeClass, result, isTimeout)
    if (count) this.counts[count]++
    if (outcomeClass !== 'success')
      for (const listener of this.listeners) listener(result, count === 'failed', outcomeClass)
  }
}

/** Returns the counter of `classifier`, which counts from the first call of this function. */
export const getOutcomeCounter = (classifier: OutcomeClassifier): OutcomeCounter =>
  classifier.observer instanceof OutcomeCounter
    ? classifier.observer
    : (classifier.observer = new OutcomeCounter())
