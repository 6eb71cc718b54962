import { sequence } from '../sequence.ts'

/**
 * The fallback for runtimes without `AsyncLocalStorage`, such as browsers. The record is lost at the first `await`, so
 * a retry cannot tell whose non-idempotent operation has started, and treats each one in the process as its own.
 */

let isInUse = false
/** The sequence number of the last operation that could not be attributed to a call, or 0. */
export let lastUntrackedOperation = 0

/** Creates a storage whose value is visible only in the synchronous part of a function. */
export const createFallbackStorage = <Value>(): {
  getStore(): Value | undefined
  run<A, B>(value: Value, f: (argument: A) => B, argument: A): B
} => {
  let current: Value | undefined
  isInUse = true
  return {
    getStore: () => current,
    run(value, f, argument) {
      const previous = current
      current = value
      try {
        return f(argument)
      } finally {
        current = previous
      }
    },
  }
}

/** Records the start of an operation. Call the returned function if the operation turns out to have had no effect. */
export const recordGlobalOperation = (): (() => void) => {
  const previous = lastUntrackedOperation
  const operation = ++sequence.last
  if (isInUse) lastUntrackedOperation = operation
  return () => {
    if (lastUntrackedOperation === operation) lastUntrackedOperation = previous
  }
}
