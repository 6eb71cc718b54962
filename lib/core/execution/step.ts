import { createUsageFailure } from '../errors.ts'
import { left } from '../result.ts'
import { toCancelledResult } from './interruption.ts'
import type { ResultCallback, Scope, Step } from './scope.ts'
import { stack } from './stack-depth.ts'

/** The most tasks that may start inside each other synchronously. */
export const MAX_NESTING_DEPTH = 256

/** An instance that calls pass through. `detail` is the decorator's second argument, such as a cache key. */
export interface Layer<Detail = undefined> {
  run(inner: Step, scope: Scope, done: ResultCallback, detail: Detail): void
}

/** Creates the step that passes a call through `layer` to `inner`, unless the call is already interrupted. */
export const createLayerStep =
  <Detail>(layer: Layer<Detail>, inner: Step, detail: Detail): Step =>
  (scope, done) =>
    scope.interruption ? done(toCancelledResult(scope.interruption)) : layer.run(inner, scope, done, detail)

/** Fails a call at `MAX_NESTING_DEPTH`. A stack overflow inside a step would leak its permits and timers. */
export const limitNesting =
  (step: Step): Step =>
  (scope, done) => {
    if (stack.depth >= MAX_NESTING_DEPTH) {
      const message = `resilience-ts: tasks are nested more than ${MAX_NESTING_DEPTH} deep; recurse through flatMap`
      return done(left(createUsageFailure(new RangeError(message))))
    }
    stack.depth++
    try {
      step(scope, done)
    } finally {
      stack.depth--
    }
  }
