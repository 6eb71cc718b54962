import type { Cancelled, Failed } from '../../core/errors.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { of } from './sources.ts'
import { flatMap, map } from './transform.ts'
import { zipWith } from './traverse.ts'

type WithField<A, Name extends string, B> = {
  readonly [Key in keyof A | Name]: Key extends keyof A ? A[Key] : B
}

/** One step of Do-notation: it adds the field `Name` to the record `A`, and `E2` to the error type. */
type DoStep<A, Name extends string, E2, B> = <E = never>(
  source: Source<E, A>,
) => Guarded<E | E2 | Failed | Cancelled, WithField<A, Name, B>>

const addField = <A, Name extends string, B>(record: A, name: Name, value: B): WithField<A, Name, B> =>
  ({ ...record, [name]: value }) as WithField<A, Name, B>

/** Begins Do-notation with an empty record. */
export const Do: Guarded<never, {}> = /* @__PURE__ */ of({})

/**
 * Begins Do-notation with a record that contains the value of a task.
 * @param name The field name for the value.
 */
export const bindTo =
  <Name extends string>(name: Name) =>
  <E = never, A = never>(
    source: Source<E, A>,
  ): Guarded<E | Failed | Cancelled, { readonly [Key in Name]: A }> =>
    map((value: A) => ({ [name]: value }) as Record<Name, A>)(source)

/**
 * Runs a task that depends on the record, and adds its value to the record.
 * @param name The new field name.
 * @param f Creates the task from the record.
 */
export const bind = <Name extends string, A, E2 = never, B = never>(
  name: Exclude<Name, keyof A>,
  f: (record: A) => Source<E2, B>,
): DoStep<A, Name, E2, B> =>
  flatMap((record: A) => map((value: B) => addField(record, name as Name, value))(f(record)))

/**
 * Adds a computed value to the record.
 * @param name The new field name.
 * @param f Computes the value from the record.
 */
export const let_ = <Name extends string, A, B>(
  name: Exclude<Name, keyof A>,
  f: (record: A) => B,
): DoStep<A, Name, never, B> => map((record: A) => addField(record, name as Name, f(record)))

/**
 * Runs a task concurrently with the preceding steps, and adds its value. The first error cancels the other tasks.
 * @param name The new field name.
 * @param task The task, which does not depend on the record.
 */
export const apS =
  <Name extends string, A, E2 = never, B = never>(
    name: Exclude<Name, keyof A>,
    task: Source<E2, B>,
  ): DoStep<A, Name, E2, B> =>
  (source) =>
    zipWith(source, task, (record, value) => addField(record, name as Name, value))
