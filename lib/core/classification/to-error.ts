import { getMessage, getPropertySafely, getTag, type Failed } from '../errors.ts'
import { copyNonRepeatableMark } from '../idempotency/non-repeatable-result.ts'
import { annotateError, readHints } from './classify-result.ts'

/** Converts `error` to an `Error` to throw, which has the same classification if a task catches it. */
export const toError = (error: unknown): Error => {
  const _tag = getTag(error)
  const thrown = _tag === 'Failed' ? getPropertySafely(error, 'cause') : error
  if (thrown instanceof Error) {
    if (thrown === error) return thrown
    // The hints and the mark of the `Failed` would be lost with it.
    annotateError(thrown, readHints(error as Failed))
    copyNonRepeatableMark(error as Failed, thrown)
    return thrown
  }
  const hasMessage = _tag === undefined || getPropertySafely(error, 'message') !== undefined
  const wrapper = new Error(hasMessage ? getMessage(error) : _tag, { cause: error })
  return _tag === undefined ? wrapper : Object.assign(wrapper, { name: _tag, _tag })
}
