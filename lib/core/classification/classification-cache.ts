import type { Result } from '../result.ts'
import type { Classification } from './types.ts'

/** The classification of each error and failed `Response`, so that all the layers of a call share one computation. */
export const classificationCache: WeakMap<object, Classification> = /* @__PURE__ */ new WeakMap()

/** Call with each result from user code, which may return one object many times, or mutate it. */
export const invalidateClassification = (result: Result): void => {
  if (result._tag === 'Left') classificationCache.delete(result.left as object)
}
