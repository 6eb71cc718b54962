import * as fc from 'fast-check'
import * as TE from 'fp-ts/lib/TaskEither.js'
import { createArray, delay, testError, throwError } from '../../support/tools.ts'

const integer = (min, max) => fc.integer({ min, max })
const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 })
const record = (model) => fc.record(model, { noNullPrototype: true })
const predicate = optional(
  fc.constantFrom(
    () => true,
    () => false,
    throwError,
  ),
)
const identity = (value) => value

const OPTIONS_BY_KIND = {
  TimeLimiter: record({ timeoutMs: integer(1, 60) }),
  Retry: record({
    maxAttempts: integer(1, 3),
    backoff: integer(0, 20),
    retryOn: predicate,
    retryOnResult: predicate,
  }),
  CircuitBreaker: record({
    slidingWindowType: fc.constantFrom('count', 'time'),
    slidingWindowSize: integer(1, 4),
    minimumNumberOfCalls: integer(1, 3),
    waitDurationInOpenStateMs: integer(0, 40),
    permittedNumberOfCallsInHalfOpenState: integer(1, 3),
    ignoreError: predicate,
    failOnResult: predicate,
  }),
  Bulkhead: record({
    maxConcurrentCalls: integer(1, 3),
    maxQueueSize: integer(0, 5),
    maxWaitMs: optional(integer(0, 50)),
    orphanTimeoutMs: fc.constant(Infinity),
  }),
  AdaptiveLimiter: record({
    maxLimit: integer(1, 3),
    maxQueueSize: integer(0, 5),
    orphanTimeoutMs: fc.constant(Infinity),
  }),
  RateLimiter: record({
    limitForPeriod: integer(1, 4),
    periodMs: integer(5, 50),
    maxWaitMs: fc.constantFrom(0, 30, Infinity),
    adaptive: optional(fc.boolean()),
    limits: optional(record({ tokens: record({ limitForPeriod: integer(3, 9), periodMs: integer(5, 50) }) })),
  }),
  Cache: record({
    ttlMs: integer(0, 30),
    maxEntries: integer(1, 2),
    staleWhileRevalidateMs: optional(integer(1, 50)),
    staleIfErrorMs: optional(integer(1, 50)),
    maxLoadAgeMs: integer(5, 60),
  }),
  Hedge: record({ delayMs: integer(0, 30), maxAttempts: integer(1, 3) }),
  Policy: record({
    timeLimiter: record({ timeoutMs: integer(1, 60) }),
    bulkhead: record({ maxQueueSize: integer(0, 5) }),
  }),
}

/** The layers without an instance. Cancellation stops at those whose name starts with `bare`. */
export const COMBINATORS = {
  map: (source, { R }) => R.map(identity)(source),
  throwingMap: (source, { R }) => R.map(throwError)(source),
  through: (source, { R }) => R.through(TE.map(identity))(source),
  bareMap: (source) => TE.map(identity)(source),
  bareChain: (source) => TE.chain(() => source)(TE.right(1)),
  barePromiseAll:
    (source) =>
    async ({ attempt = 1 } = {}) => {
      const failOnce = delay(3).then(() => attempt === 1 && Promise.reject(testError))
      return (await Promise.all([delay(attempt === 1 ? 40 : 0).then(() => source()), failOnce]))[0]
    },
  promiseAll:
    (source, { R }) =>
    async (context) => {
      const failOnce = delay(3).then(() => context?.attempt === 1 && Promise.reject(testError))
      return (await Promise.all([R.map(identity)(source)(context), failOnce]))[0]
    },
  jobQueue: (source, { R, enqueueJob }) =>
    R.map(identity)((context) => enqueueJob(() => R.map(identity)(source)(context))),
  throughChain: (source, { R }) => R.through(TE.chain(() => source))(R.of(1)),
  balance: (source, { R }) => R.balance(R.makeBalancer({ endpoints: [1, 2], fallbacks: [3] }), () => source),
  bracket: (source, { R, pool }) =>
    R.bracket(pool.acquire, (resource) => pool.use(resource, source), pool.release),
  ensuring: (source, { R }) => R.ensuring(() => delay(1))(source),
  recover: (source, { R }) => R.recover(['Cancelled', 'TimedOut'], () => 'recovered')(source),
  recoverAll: (source, { R }) => R.recoverAll(() => 'recovered')(source),
  wrapper:
    (source, { R }) =>
    (context) =>
      R.map(identity)(source)(context),
  traverse: (source, { R }) => R.traverse([1, 2], () => source),
  traverseStream: (source, { R }) =>
    R.map(identity)(async ({ signal, remainingMs }) => {
      const timeoutMs = Math.min(500, remainingMs())
      const run = () => (context) => R.map(identity)(source)({ signal: context.signal, timeoutMs })
      return (await Array.fromAsync(R.traverseStream([1], run, { signal })))[0].result
    }),
  defined(source, { R }) {
    const create = () => ({ metrics: () => ({}), run: ({ next }) => next() })
    const { make, decorate } = R.defineDecorator({ kind: 'PassThrough', options: {}, metrics: {}, create })
    return decorate(make())(source)
  },
  chaos: (source, { R }) =>
    R.withChaos(R.makeChaos({ latencyRate: 0.5, latencyMs: 7, failureRate: 0.2 }))(source),
}

const layer = fc.oneof(
  ...Object.entries(OPTIONS_BY_KIND).map(([kind, options]) =>
    record({
      kind: fc.constant(kind),
      options,
      update: optional(record({ atMs: integer(0, 100), options })),
      abortsOnEventIndex: optional(integer(0, 30)),
    }),
  ),
  { weight: 7, arbitrary: record({ combinator: fc.constantFrom(...Object.keys(COMBINATORS)) }) },
)

export const scenario = record({
  layers: fc.array(layer, { minLength: 1, maxLength: 5 }),
  /** Whether the library's modules are evaluated anew, so that a write is the first of its process. */
  isFreshProcess: integer(0, 19).map((value) => value === 19),
  /** Makes the work a non-idempotent operation, which starts after `delayMs`. */
  write: optional(
    record({
      delayMs: fc.oneof(fc.constant(0), integer(1, 80)),
      origin: fc.constantFrom('startup', 'startup', 'attempt', 'jobQueue'),
    }),
  ),
  acquireMs: integer(0, 40),
  /** Makes the work return a stream, of which the caller reads `readCount` items. */
  stream: optional(
    record({
      itemCount: integer(0, 3),
      intervalMs: integer(0, 30),
      ending: fc.constantFrom('end', 'throw', 'hang'),
      readCount: fc.constantFrom(0, 1, 2, Infinity),
    }),
  ),
  calls: fc.array(
    record({
      atMs: integer(0, 100),
      key: integer(0, 2),
      signalIndex: optional(integer(0, 2)),
      tenant: optional(integer(0, 2)),
      cost: optional(record({ tokens: integer(0, 4) })),
      timeoutMs: fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, integer(0, 80)),
      /** A call that waits always has a timeout, because a limit may be 0. */
      waitsForMs: fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, integer(1, 3000)),
    }),
    { minLength: 1, maxLength: 12 },
  ),
  abortsAtMs: fc.tuple(...createArray(3, () => optional(integer(0, 150)))),
  work: fc.array(
    record({
      outcome: fc.constantFrom('ok', 'ok', 'reject', 'throw', 'left'),
      durationMs: fc.oneof(fc.constant(0), integer(1, 80)),
      honorsSignal: fc.boolean(),
      actualTokens: optional(integer(0, 4)),
    }),
    { minLength: 1, maxLength: 8 },
  ),
})
