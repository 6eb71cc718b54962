import type { Either } from 'fp-ts/lib/Either.js'
import type { NameOption } from '../../core/instance/instance.ts'
import type { Field, OptionsInput } from '../../core/instance/options.ts'
import type { AnyError, CallOptions, Context } from '../../core/types.ts'
import type { RuleFor } from './rules.ts'

export type AnyFields = Record<string, Field<unknown>>

/** The type of the options that `Fields` defines. */
export type OptionsOf<Fields extends AnyFields> = {
  readonly [Key in keyof Fields]:
    | (Fields[Key]['rule'] extends RuleFor<infer A> ? A : unknown)
    | (Fields[Key] extends { byDefault: unknown } | { isNeeded: true } ? never : undefined)
}

export type RequiredKeys<Fields> = {
  [Key in keyof Fields]: Fields[Key] extends { isNeeded: true } ? Key : never
}[keyof Fields]

declare const INNER: unique symbol

/** A type brand on the results of the inner task, which distinguishes them from a decorator's own errors. */
export interface Inner {
  readonly [INNER]: true
}

/** The argument of a custom decorator's `run`. */
export interface DecoratedCall {
  /** Runs the inner task with the call's deadline and permits. `options` can cancel it earlier. */
  next(this: void, options?: CallOptions): Promise<Either<AnyError & Inner, Inner>>
  /**
   * Waits for `delayMs`, and rejects if the call is cancelled or times out. The delay counts as queue time, or
   * with `isWork` as the dependency's execution time.
   */
  sleep(this: void, delayMs: number, options?: { readonly isWork?: boolean }): Promise<void>
  readonly context: Context
}

/** The argument of `create`: the options and the event emitter of one instance. */
export interface DecoratorContext<Options, Tag> {
  /** The current options. Read them on each call, since they can be updated. */
  readonly options: Options & NameOption
  emit(this: void, tag: Tag, details?: object): void
}

export interface DecoratorImplementation<Metric extends string, Output> {
  run(call: DecoratedCall): Promise<Output>
  metrics(): Record<Metric, number>
  /** Called after the options have changed. */
  onUpdate?(): void
  /** Whether `keyed` may evict the instance while no call is running. Default `true`. */
  isAtRest?(): boolean
}

/** The argument of `defineDecorator`. */
export interface DecoratorDefinition<
  Fields extends AnyFields,
  Metric extends string,
  Tag extends string,
  Output,
> {
  /** Letters and digits. It names the metrics and the config section. */
  readonly kind: string
  readonly options: Fields
  /** Returns the defaults that depend on other options. */
  readonly derive?: (
    input: OptionsInput<OptionsOf<NoInfer<Fields>>>,
  ) => Partial<OptionsOf<NoInfer<Fields>>> | false
  readonly metrics: Record<Metric, { readonly type: 'counter' | 'gauge'; readonly help: string }>
  /** The log level of each event. The monitor omits `'routine'` events, which healthy calls emit. */
  readonly events?: Record<Tag, 'routine' | 'notable'>
  /** The position in a policy, relative to all built-in parts. Default `'outermost'`. */
  readonly position?: 'outermost' | 'innermost'
  /** Creates the state and the implementation of one instance. */
  create(
    this: void,
    self: DecoratorContext<OptionsOf<NoInfer<Fields>>, Tag>,
  ): DecoratorImplementation<NoInfer<Metric>, Output>
}
