export { makeCache, withCache } from './decorators/cache/cache.ts'
export type { Cache } from './decorators/cache/cache.ts'
export type { CacheEvent, CacheMetrics } from './decorators/cache/types.ts'
export type { CacheOptions } from './decorators/cache/options.ts'

export { makeRetry, withRetry } from './decorators/retry/retry.ts'
export type { Retry, RetryEvent, RetryMetrics } from './decorators/retry/retry.ts'
export type { RetryOptions } from './decorators/retry/options.ts'

export { makeTimeLimiter, withTimeLimiter } from './decorators/time-limiter/time-limiter.ts'
export type {
  TimeLimiter,
  TimeLimiterEvent,
  TimeLimiterMetrics,
  TimeLimiterOptions,
} from './decorators/time-limiter/time-limiter.ts'

export { makeCircuitBreaker, withCircuitBreaker } from './decorators/circuit-breaker/circuit-breaker.ts'
export type { CircuitBreaker } from './decorators/circuit-breaker/circuit-breaker.ts'
export type { CircuitBreakerEvent, CircuitBreakerMetrics } from './decorators/circuit-breaker/types.ts'
export type { CircuitState } from './decorators/circuit-breaker/state-machine.ts'
export type { CircuitBreakerSnapshot } from './decorators/circuit-breaker/snapshot.ts'
export type { CircuitBreakerOptions } from './decorators/circuit-breaker/options.ts'

export { makeRateLimiter, withRateLimiter } from './decorators/rate-limiter/rate-limiter.ts'
export type {
  RateLimiter,
  RateLimiterEvent,
  RateLimiterMetrics,
} from './decorators/rate-limiter/fixed-rate-limiter.ts'
export type { RateLimiterOptions } from './decorators/rate-limiter/settings.ts'

export { makeBulkhead, withBulkhead } from './decorators/bulkhead/bulkhead.ts'
export type { Bulkhead, BulkheadOptions } from './decorators/bulkhead/bulkhead.ts'
export type { BulkheadEvent, BulkheadMetrics } from './core/concurrency/concurrency-limiter.ts'

export type {
  AnyError,
  CallOptions,
  Context,
  Cost,
  Decoder,
  Decorator,
  Guarded,
  Source,
  StandardSchema,
} from './core/types.ts'
export type {
  BulkheadFull,
  Cancelled,
  CircuitOpen,
  ErrorHints,
  Failed,
  NoEndpoint,
  RateLimited,
  TimedOut,
} from './core/errors.ts'
export type { NameOption } from './core/instance/instance.ts'
export type { OptionsInput } from './core/instance/options.ts'
export type { Key } from './core/instance/key.ts'
export type { Store } from './core/instance/backend.ts'
export {
  constantBackoff,
  decorrelatedBackoff,
  exponentialBackoff,
  jitter,
  linearBackoff,
  type Backoff,
} from './core/time/backoff.ts'

export { fromEither, fromPromise, of, type FromPromiseOptions } from './compose/combinators/sources.ts'
export { unrepeatable, type UnrepeatableOptions } from './compose/combinators/unrepeatable.ts'
export { filterOrElse, flatMap, map, tap } from './compose/combinators/transform.ts'
export {
  mapError,
  matchError,
  orElse,
  recover,
  recoverAll,
  recoverWith,
} from './compose/combinators/recover.ts'
export { toPromise } from './compose/combinators/to-promise.ts'
export { apS, bind, bindTo, Do, let_ as let } from './compose/combinators/do.ts'
export { bracket, ensuring } from './compose/combinators/bracket.ts'
export { through, toReaderTaskEither } from './compose/combinators/fp-ts.ts'
export { ApplicativePar, ApplicativeSeq, Functor, Monad } from './compose/combinators/instances.ts'
export { fromStream, type StreamOptions } from './compose/streams/from-stream.ts'
export type { StreamBroken, StreamIdle } from './compose/streams/errors.ts'
export { withDecoder, type DecodeFailed } from './compose/combinators/decode.ts'
export { all, traverse } from './compose/combinators/traverse.ts'
export { traverseStream } from './compose/batch/traverse-stream.ts'
export type { ItemResult, TraverseStreamOptions } from './compose/batch/traverse-stream.ts'
export { pollUntil } from './compose/combinators/poll-until.ts'
export type { PollOptions } from './compose/combinators/poll-until.ts'
export type { FanOutOptions } from './core/concurrency/fan-out.ts'

export { makeAdaptiveLimiter, withAdaptiveLimiter } from './decorators/adaptive-limiter/adaptive-limiter.ts'
export type { AdaptiveLimiter, AdaptiveLimiterEvent } from './decorators/adaptive-limiter/adaptive-limiter.ts'
export type { AdaptiveLimiterOptions } from './decorators/adaptive-limiter/options.ts'
export type { Priority } from './core/concurrency/priority.ts'

export { makeHedge, withHedge } from './decorators/hedge/hedge.ts'
export type { Hedge, HedgeEvent, HedgeMetrics, HedgeOptions } from './decorators/hedge/hedge.ts'

export { balance, makeBalancer } from './decorators/balancer/balancer.ts'
export type { BalancerEvent } from './decorators/balancer/outlier-detector.ts'
export type { Balancer, BalancerMetrics, EndpointMetrics } from './decorators/balancer/balancer.ts'
export type { BalancerOptions } from './decorators/balancer/options.ts'

export { makeRetryBudget } from './decorators/retry-budget/retry-budget.ts'
export type {
  RetryBudget,
  RetryBudgetEvent,
  RetryBudgetMetrics,
  RetryBudgetOptions,
} from './decorators/retry-budget/retry-budget.ts'

export { makePolicy, withPolicy } from './compose/policy/policy.ts'
export type { Policy, PolicyEvent, PolicyMetrics } from './compose/policy/policy.ts'
export type { PolicyError, PolicyOptions, PolicyParts } from './compose/policy/options.ts'

export { makeCollapser } from './compose/collapser/collapser.ts'
export type {
  BatchSource,
  Collapser,
  CollapserEvent,
  CollapserMetrics,
  CollapserOptions,
  Missing,
} from './compose/collapser/collapser.ts'

export { makeRegistry, type Registry, type RegistryEvent } from './registry/registry.ts'
export { logEvents, type Logger } from './registry/logging/log-events.ts'
export { defineDecorator, type CustomDecorator, type CustomKind } from './compose/define/define.ts'
export type { DecoratedCall, DecoratorDefinition, OptionsOf } from './compose/define/definition.ts'
export { rules, type RuleFor } from './compose/define/rules.ts'
export { keyed, type Keyed, type KeyedOptions } from './compose/keyed/keyed.ts'
export { guarded, guardedTask } from './compose/combinators/method.ts'
export { observe, toObservable, type Observable, type Observer } from './compose/combinators/observable.ts'
