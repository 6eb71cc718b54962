import type { Either, Left, Right } from 'fp-ts/lib/Either.js'
import type { Cancelled, Failed } from '../../core/errors.ts'
import { isCallTimeout, toCancelledResult } from '../../core/execution/interruption.ts'
import { DEFAULT_DISPOSER, isAcquiring, type Scope, type Step } from '../../core/execution/scope.ts'
import { getStep } from '../../core/execution/task.ts'
import { onPendingWorkSettled } from '../../core/lifetime/pending-work.ts'
import { getOwnedResources, transferOwnership } from '../../core/lifetime/resource-ownership.ts'
import { left, right, type Result } from '../../core/result.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { continueWith, runContinuation, toResultOrStep } from './continuation.ts'

/**
 * Maps the value of a source.
 * @param f Returns the new value.
 */
export const map =
  <A, B>(f: (value: A) => B) =>
  <E = never>(source: Source<E, A>): Guarded<E | Failed | Cancelled, B> =>
    continueWith(source, (result) => (result._tag === 'Right' ? right(f(result.right)) : result))

/**
 * Runs a second source after the first has succeeded.
 * @param f Returns the second source for the value of the first.
 */
export const flatMap =
  <A, E2 = never, B = never>(f: (value: A) => Source<E2, B>) =>
  <E = never>(source: Source<E, A>): Guarded<E | E2 | Failed | Cancelled, B> =>
    continueWith(source, (result) => (result._tag === 'Right' ? getStep(f(result.right)) : result))

/** Runs `effect` and returns `input`, unless `effect` fails. In a bracket's `acquire`, `input` is then released. */
const createEffectStep =
  (input: Right<unknown>, effect: (scope: Scope) => Result | Step): Step =>
  (scope, done) => {
    const effectScope = Object.assign(scope.fork(), { disposer: DEFAULT_DISPOSER })
    runContinuation(
      () => effect(scope),
      right(undefined),
      effectScope,
      (result) => {
        scope.resume()
        // Closes the resources that the effect returned, except those that the value contains.
        if (result._tag === 'Right') transferOwnership(getOwnedResources(result.right), left(input.right))
        else if (isAcquiring(scope)) onPendingWorkSettled(effectScope, () => scope.disposer.dispose(input))
        done(result._tag === 'Left' ? result : input)
      },
    )
  }

const addEffect = <E, A, E2>(
  source: Source<E, A>,
  effect: (value: A, scope: Scope) => Result | Step,
): Guarded<E2, A> =>
  continueWith(source, (result) =>
    result._tag === 'Left' ? result : createEffectStep(result, (scope) => effect(result.right, scope)),
  )

/** Makes a function, which `tap` would run as a task, a type error that quotes `Message`. */
interface ForbidFunction<Message> {
  readonly [Symbol.hasInstance]?: Message
}

type Primitive = string | number | boolean | null | void

type Effect<E, B> = Source<E, B> | Promise<Either<E, B> | B> | Primitive

type LeftType<Returned> = 0 extends 1 & Returned ? never : Returned extends Left<infer E> ? E : never

/**
 * Runs an effect on the value of a source, and keeps the value.
 * @param f The effect. A task, promise or Either that it returns can fail the call.
 */
export const tap =
  <A, Returned, E2 = never, B = never>(
    f: (
      value: A,
    ) => Returned &
      (Effect<E2, B> | (object & ForbidFunction<'tap would call this function: write tap(() => void f())'>)),
  ) =>
  <E = never>(source: Source<E, A>): Guarded<E | E2 | LeftType<Awaited<Returned>> | Failed | Cancelled, A> =>
    addEffect(source, (value, { interruption }) => {
      // The value is a fallback for the expired timeout, and `f` itself may start work.
      if (isCallTimeout(interruption)) return toCancelledResult(interruption)
      const effect: unknown = f(value)
      return typeof effect === 'function'
        ? getStep(effect as Source<unknown, unknown>)
        : toResultOrStep(effect)
    })

/**
 * Fails a call whose value does not satisfy a predicate.
 * @param refinement The predicate.
 * @param onFalse Returns the error for such a value.
 */
export function filterOrElse<A, B extends A, E2>(
  refinement: (value: A) => value is B,
  onFalse: (value: A) => E2,
): <E = never>(source: Source<E, A>) => Guarded<E | E2 | Failed | Cancelled, B>
export function filterOrElse<A, E2>(
  predicate: (value: A) => boolean,
  onFalse: (value: A) => E2,
): <E = never, B extends A = A>(source: Source<E, B>) => Guarded<E | E2 | Failed | Cancelled, B>
export function filterOrElse<A>(predicate: (value: A) => boolean, onFalse: (value: A) => unknown) {
  return (source: Source<unknown, A>): Guarded<unknown, A> =>
    addEffect(source, (value) => (predicate(value) ? right(value) : left(onFalse(value))))
}
