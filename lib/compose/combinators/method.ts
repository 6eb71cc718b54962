import type { Either } from 'fp-ts/lib/Either.js'
import type { Cancelled, Failed } from '../../core/errors.ts'
import { getStep, runCall } from '../../core/execution/task.ts'
import { callback, validateOption } from '../../core/instance/options.ts'
import type { Guarded } from '../../core/types.ts'
import { createMethodStep } from './acquisition.ts'
import { unwrapResult } from './to-promise.ts'
import { fromPromise } from './sources.ts'

type Method<This, Args extends unknown[], Returned> = (this: This, ...args: Args) => Returned

/** Supports both signatures: standard `(method, context)`, and experimental `(target, key, descriptor)`. */
type MethodDecorator<This, Args extends unknown[], Returned> = (
  target: Method<This, Args, Returned> | This,
  context: ClassMethodDecoratorContext<This, Method<This, Args, Returned>> | string | symbol,
  descriptor?: TypedPropertyDescriptor<Method<This, Args, Returned>>,
) => Method<This, Args, Returned> & PropertyDescriptor

/** The functions that the reflect-metadata package adds to `Reflect`. */
interface ReflectMetadata {
  getOwnMetadataKeys?(target: object): unknown[]
  getOwnMetadata(key: unknown, target: object): unknown
  defineMetadata(key: unknown, value: unknown, target: object): void
}

/** Copies the name, own properties and metadata of `method` to `wrapper`. Frameworks such as NestJS read them. */
const copyMethodMetadata = <F extends object>(method: F, wrapper: F): F => {
  const { prototype: _prototype, ...properties } = Object.getOwnPropertyDescriptors<object>(method)
  const metadata = Reflect as unknown as ReflectMetadata
  for (const key of metadata.getOwnMetadataKeys?.(method) ?? [])
    metadata.defineMetadata(key, metadata.getOwnMetadata(key, method), wrapper)
  return Object.defineProperties(wrapper, properties)
}

const createMethodDecorator = <This, Args extends unknown[], Returned>(
  owner: string,
  decorate: unknown,
  wrapMethod: (method: Method<This, Args, Returned>) => Method<This, Args, Returned>,
): MethodDecorator<This, Args, Returned> =>
  ((target, context, descriptor) => {
    const isStandard = typeof context === 'object'
    const method = (isStandard ? context.kind === 'method' && target : descriptor?.value) as Method<
      This,
      Args,
      Returned
    >
    validateOption(owner, 'decorate', decorate, callback)
    validateOption(owner, 'the decorated member', method, { ...callback, allowed: 'a method' })
    const value = copyMethodMetadata(method, wrapMethod(method))
    return isStandard ? value : Object.assign(descriptor!, { value })
  }) as MethodDecorator<This, Args, Returned>

/** Makes `guarded` a compile error on a method that resolves to an Either. `any` and `never` are accepted. */
type NoEither<A> = 0 extends 1 & A
  ? unknown
  : [A] extends [never]
    ? unknown
    : [A] extends [Either<unknown, unknown>]
      ? 'Return a task, and use @guardedTask'
      : unknown

/**
 * Decorates an async method. Its return type stays `Promise<A>`, so errors are thrown as by `toPromise`.
 * @param decorate Wraps each call. It also receives the arguments and `this`, to select a cache key or an instance.
 */
export const guarded = <This, Args extends unknown[], A>(
  decorate: NoInfer<
    ((source: Guarded<Failed | Cancelled, A>, args: Args, self: This) => Guarded<unknown, A>) & NoEither<A>
  >,
): MethodDecorator<This, Args, Promise<A>> =>
  createMethodDecorator(
    '@guarded',
    decorate,
    (method) =>
      async function (...args) {
        const source = fromPromise(() => method.apply(this, args))
        const step = getStep(decorate(source, args, this))
        return unwrapResult(await runCall<unknown, A>(createMethodStep(step, [method, this, ...args])))
      },
  )

/**
 * Decorates a method that returns a task. Its declared error type must include the errors that `decorate` adds.
 * @param decorate Wraps each returned task. It also receives the arguments and `this`.
 */
export const guardedTask = <This, Args extends unknown[], E, A>(
  decorate: NoInfer<(source: Guarded<E, A>, args: Args, self: This) => Guarded<E, A>>,
): MethodDecorator<This, Args, Guarded<E, A>> =>
  createMethodDecorator(
    '@guardedTask',
    decorate,
    (method) =>
      function (...args) {
        return decorate(method.apply(this, args), args, this)
      },
  )
