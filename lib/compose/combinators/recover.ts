import { failed, getMessage, getTag, type Cancelled, type Failed, type TimedOut } from '../../core/errors.ts'
import type { CallTimeout } from '../../core/execution/interruption.ts'
import { left, right, type Result } from '../../core/result.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { catchErrors, createFallbackStep } from './catch-errors.ts'

type TagOf<E> = E extends { readonly _tag: infer Tag extends string } ? Tag : never
type Tagged<E, Tag> = Extract<E, { readonly _tag: Tag }>
type Without<E, Tag> = Exclude<E, { readonly _tag: Tag }>

/** A plain function can reject, which gives `Failed`. The type of a task already lists its errors. */
type RejectionError<Fallback> = Fallback extends (context: never) => Promise<Result> ? never : Failed

/** The return type of a value fallback. `TaskValue` is inferred only for a task, which would never be run. */
type FallbackValue<B, TaskValue> = B | ((context: never) => Promise<TaskValue>)

/** If `TaskValue` was inferred, makes the argument a type error that quotes `Message`. */
type ForbidTask<TaskValue, Message> = [TaskValue] extends [never] ? unknown : Message

/** A plain function can return both `Failed` and `Cancelled`, so only a handler of both accepts one. */
type HandledSource<E, A> = Guarded<E, A> | (Failed | Cancelled extends E ? Source<E, A> : never)

const createTagMatcher =
  (tags: string | readonly string[]) =>
  (tag: string | undefined): boolean =>
    typeof tags === 'string' ? tags === tag : tags.includes(tag!)

const isNotCancelled = (tag: string | undefined): boolean => tag !== 'Cancelled'

const toTimedOut = ({ reason, timeoutMs }: CallTimeout): TimedOut => ({
  _tag: 'TimedOut',
  message: getMessage(reason),
  name: 'timeoutMs',
  timeoutMs,
})

/**
 * Maps the error of a task.
 * @param f Returns the new error.
 */
export const mapError =
  <E = Failed | Cancelled, E2 = never>(f: (error: E) => E2) =>
  <A>(source: HandledSource<E, A>): Guarded<E2, A> =>
    catchErrors(source, { handlesTag: () => true, replace: (error) => left(f(error)) })

/**
 * Replaces some errors with a value, and removes them from the error type. A fallback for `TimedOut` also applies when
 * the caller's `timeoutMs` expires.
 * @param tags The `_tag` of each error to replace.
 * @param f Returns the value.
 */
export const recover =
  <E, const Tag extends TagOf<E>, B, TaskValue = never>(
    tags: Tag | readonly Tag[],
    f: (error: Tagged<E, Tag>) => FallbackValue<B, TaskValue>,
  ) =>
  <A>(
    task: Guarded<E, A> & ForbidTask<TaskValue, 'The fallback is a task: use recoverWith'>,
  ): Guarded<Without<E, Tag>, A | B> => {
    const handlesTag = createTagMatcher(tags)
    const convertCallTimeout = handlesTag('TimedOut') && !handlesTag('Cancelled') ? toTimedOut : undefined
    return catchErrors(task, { handlesTag, replace: (error) => right(f(error)), convertCallTimeout })
  }

/**
 * Replaces every error except `Cancelled` with a value.
 * @param f Returns the value. If the caller's `timeoutMs` expires, it receives `Failed` with a `TimeoutError` as `cause`.
 */
export const recoverAll =
  <E, B, TaskValue = never>(f: (error: Without<E, 'Cancelled'>) => FallbackValue<B, TaskValue>) =>
  <A>(
    task: Guarded<E, A> & ForbidTask<TaskValue, 'The fallback is a task: use orElse'>,
  ): Guarded<Tagged<E, 'Cancelled'>, A | B> =>
    catchErrors(task, {
      handlesTag: isNotCancelled,
      replace: (error) => right(f(error)),
      convertCallTimeout: ({ reason }) => failed(reason),
    })

/**
 * Replaces some errors with the result of another task.
 * @param tags The `_tag` of each error to replace.
 * @param f Returns the fallback task.
 */
export const recoverWith =
  <E, const Tag extends TagOf<E>, Fallback, E2 = never, B = never>(
    tags: Tag | readonly Tag[],
    f: (error: Tagged<E, Tag>) => Source<E2, B> & Fallback,
  ) =>
  <A>(task: Guarded<E, A>): Guarded<Without<E, Tag> | E2 | RejectionError<Fallback>, A | B> =>
    catchErrors(task, {
      handlesTag: createTagMatcher(tags),
      replace: (error) => createFallbackStep(f(error)),
    })

/**
 * Replaces every error except `Cancelled` with the result of another task.
 * @param f Returns the fallback task.
 */
export const orElse =
  <E, Fallback, E2 = never, B = never>(f: (error: Without<E, 'Cancelled'>) => Source<E2, B> & Fallback) =>
  <A>(task: Guarded<E, A>): Guarded<Cancelled | E2 | RejectionError<Fallback>, A | B> =>
    catchErrors(task, { handlesTag: isNotCancelled, replace: (error) => createFallbackStep(f(error)) })

type Cases<E> = { readonly [Tag in TagOf<E>]: (error: Tagged<E, Tag>) => unknown }
type CaseValue<F> = F extends (error: never) => infer B ? B : never

/**
 * Replaces every tagged error with a value.
 * @param cases A handler for each `_tag`. A missing or misspelled tag is a type error.
 */
export const matchError =
  <E, A, C extends Cases<E>>(
    cases: C & NoInfer<keyof C extends TagOf<E> ? unknown : Record<Exclude<keyof C, TagOf<E>>, never>>,
  ) =>
  (task: Guarded<E, A>): Guarded<Without<E, string>, A | CaseValue<C[keyof C]>> =>
    catchErrors(task, {
      handlesTag: createTagMatcher(Object.keys(cases)),
      replace: (error) => right((cases as Cases<E>)[getTag(error) as TagOf<E>](error)),
    })
