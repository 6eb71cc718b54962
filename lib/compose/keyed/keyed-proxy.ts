import { createUsageFailure, failed } from '../../core/errors.ts'
import type { Layer } from '../../core/execution/step.ts'
import type { Budget } from '../../core/idempotency/budget.ts'
import type { InternalInstance } from '../../core/instance/instance.ts'
import { getRejectionTag } from '../../core/instance/rejection-tag.ts'
import { left } from '../../core/result.ts'
import type { UnsafeAny } from '../../core/types.ts'

/** These methods run on `original`, so they neither reinsert an evicted key nor delay its eviction. */
const READ_ONLY_METHODS: readonly PropertyKey[] = ['metrics', 'subscribe', 'snapshot', 'isAtRest']
/** These are not forwarded. `get` and `preload` of a cache or collapser call `this.run`, which must be the proxy's. */
const DEFERRED_METHODS: readonly PropertyKey[] = ['constructor', 'get', 'preload']

/** The `retryAfterMs` of a rejection at `maxKeys`. */
const RETRY_AFTER_MS = 1000

/** Creates the methods of an instance that rejects every call with `error`, and of a budget that permits no retry. */
const createRejectingStub = (error: object): Layer & Partial<Budget> => ({
  run: (_inner, _scope, done) => done(left(error)),
  tryWithdrawToken: () => false,
  authorizeRetry: () => undefined,
})

/** Creates the error that the kind of `instance` rejects calls with. */
const createRejection = (instance: InternalInstance, message: string): object => {
  const { name } = instance
  const _tag = getRejectionTag(instance)
  if (!_tag) return { ...createUsageFailure(new RangeError(message)), name }
  const hasRetryAfter = _tag === 'CircuitOpen' || _tag === 'RateLimited'
  return { _tag, message, name, ...(hasRetryAfter && { retryAfterMs: RETRY_AFTER_MS }) }
}

/**
 * Creates a proxy for `original`, which may be evicted while a caller holds the proxy. Methods are forwarded to the
 * result of `getOrInsertInstance`, or to a rejecting stub if that is undefined. `original` is not modified, because other
 * code may use it directly.
 */
export const createKeyedProxy = <I extends InternalInstance>(
  original: I,
  maxKeys: number,
  getOrInsertInstance: () => I | undefined,
): I => {
  const createStub = (): object => {
    const message = `keyed: cannot add instance "${original.name}": maxKeys (${maxKeys}) is reached and no instance is evictable`
    return createRejectingStub(createRejection(original, message))
  }
  const getReceiver = (method: PropertyKey): UnsafeAny => {
    if (READ_ONLY_METHODS.includes(method)) return original
    try {
      const current = getOrInsertInstance() ?? createStub()
      return method in current ? current : original
    } catch (cause) {
      // The contract of `run` is to pass an error to `done`, not to throw it.
      if (method === 'run') return createRejectingStub(failed(cause))
      throw cause
    }
  }
  return new Proxy(original, {
    get(_target, property) {
      const value: unknown = Reflect.get(original, property)
      if (typeof value !== 'function' || DEFERRED_METHODS.includes(property)) return value
      return (...args: unknown[]) => getReceiver(property)[property](...args)
    },
  })
}
