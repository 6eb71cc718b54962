import { OutcomeClassifier } from '../classification/outcome-classifier.ts'

/** The counters that every instance keeps in the same way. */
export class CallCounters {
  /** The calls that have arrived, including those that were queued or rejected. */
  calls = 0
  /** The calls that are in progress, in an instance that observes their end. */
  running = 0
  /** Undefined until the instance or a monitor calls `getClassifier`, so that other calls are not classified. */
  classifier: OutcomeClassifier | undefined
}

export const getClassifier = (counters: CallCounters): OutcomeClassifier =>
  (counters.classifier ??= new OutcomeClassifier())
