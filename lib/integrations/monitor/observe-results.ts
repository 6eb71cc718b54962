import { getOutcomeCounter, type ResultListener } from '../../core/classification/outcome-counter.ts'
import { getClassifier } from '../../core/instance/call-counters.ts'
import type { AnyInstance, InternalInstance } from '../../core/instance/instance.ts'

export type { ResultListener }

/**
 * Calls `listener` with each unsuccessful result that `instance` classifies, and returns a function that stops it.
 * Events cannot serve for this, because not every kind emits the outcomes that it counts: a hedge emits none.
 */
export const observeResults = (instance: AnyInstance, listener: ResultListener): (() => void) => {
  const { listeners } = getOutcomeCounter(getClassifier((instance as InternalInstance).counters))
  listeners.add(listener)
  return () => listeners.delete(listener)
}
