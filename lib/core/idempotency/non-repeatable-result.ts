import { getCauseChain, isObject } from '../errors.ts'
import { markReaders } from '../result-marks.ts'
import { getContent, type Result } from '../result.ts'
import { sequence } from '../sequence.ts'

/**
 * Marks the results of non-idempotent operations, so that a retry recognizes them even if the async context was lost.
 * A mark is a sequence number, and applies only to older attempts: a client may throw one error object many times.
 */

const marks = new WeakMap<object, number>()

export const markNonRepeatable = (result: Result): void => {
  markReaders.isNonRepeatable = isNonRepeatable
  for (const subject of [result, getContent(result)])
    if (isObject(subject)) marks.set(subject, ++sequence.last)
}

/** Marks `cause` as `error` is marked, when `cause` is thrown in place of `error`. */
export const copyNonRepeatableMark = (error: object, cause: object): void => {
  if (marks.has(error)) marks.set(cause, marks.get(error)!)
}

/** Whether `result` is, contains or wraps the result of an operation that ended after `sequenceNumber`. */
export const isNonRepeatable = (result: Result, sequenceNumber: number): boolean =>
  [result, ...getCauseChain(getContent(result))].some(
    (subject) => (marks.get(subject as object) ?? 0) > sequenceNumber,
  )
