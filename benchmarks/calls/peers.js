// Each case maps each variant to a function that takes the work and returns the call to time.
import { pipe } from 'fp-ts/lib/function.js'
import * as R from '../../dist/esm/index.js'

const HIGH_LIMIT = 2000
const rejectWithError = () => Promise.reject(new Error('down'))

const createLibraryStack = () => {
  const bulkhead = R.makeBulkhead({ maxConcurrentCalls: HIGH_LIMIT })
  const breaker = R.makeCircuitBreaker()
  return (work) =>
    pipe(
      work,
      R.withBulkhead(bulkhead),
      R.withTimeLimiter(1000),
      R.withCircuitBreaker(breaker),
      R.withRetry({ maxAttempts: 3 }),
    )
}

const createCockatielVariant = (selectPolicy) => async (work) => {
  const C = await import('cockatiel')
  const policy = selectPolicy({
    wrap: C.wrap,
    retry: C.retry(C.handleAll, { maxAttempts: 2, backoff: new C.ExponentialBackoff() }),
    breaker: C.circuitBreaker(C.handleAll, { halfOpenAfter: 5000, breaker: new C.ConsecutiveBreaker(5) }),
    timeout: C.timeout(1000, { strategy: C.TimeoutStrategy.Aggressive, abortOnReturn: false }),
    bulkhead: C.bulkhead(HIGH_LIMIT),
  })
  return () => policy.execute(work)
}

const cockatielStack = createCockatielVariant(({ wrap, retry, breaker, timeout, bulkhead }) =>
  wrap(retry, breaker, timeout, bulkhead),
)

const createOpossumBreaker = async (work) => {
  const { default: Breaker } = await import('opossum')
  return new Breaker(work, {
    // A timeout of 1000 ms would share Node's timer list with opossum's rolling window, which is atypical.
    timeout: 750,
    capacity: HIGH_LIMIT,
    resetTimeout: 1e6,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
  })
}

const withSignalRead = (variant) => (work) =>
  variant(({ signal }) => (signal.aborted ? rejectWithError() : work()))

export const cases = {
  'bare call': { library: (work) => work },
  'retry + breaker + time limiter + bulkhead': {
    library: (work) => createLibraryStack()(work),
    cockatiel: cockatielStack,
    async effect(work) {
      const { Effect, Scope, Semaphore } = await import('effect')
      const { CircuitBreaker } = await import('effect/persistence')
      const breaker = await Effect.runPromise(
        CircuitBreaker.make({ tripPolicy: CircuitBreaker.consecutive(5), openDuration: 5000 }).pipe(
          Effect.provide(CircuitBreaker.layerStoreMemory()),
          Effect.provideService(Scope.Scope, Scope.makeUnsafe()),
        ),
      )
      const semaphore = Semaphore.makeUnsafe(HIGH_LIMIT)
      const effect = Effect.tryPromise(() => work()).pipe(
        semaphore.withPermits(1),
        Effect.timeout(1000),
        breaker.execute({ key: 'work' }),
        Effect.retry({ times: 2 }),
      )
      return () => Effect.runPromise(effect)
    },
  },
  'the same, decorated per call': {
    library(work) {
      const protect = createLibraryStack()
      return () => protect(work)()
    },
    cockatiel: cockatielStack,
  },
  'the default policy with retry': {
    library: R.withPolicy(R.makePolicy({ retry: {} })),
    cockatiel: cockatielStack,
  },
  'the four decorators, reading the signal': {
    library: withSignalRead((work) => createLibraryStack()(work)),
    cockatiel: withSignalRead(cockatielStack),
  },
  'breaker + time limiter + bulkhead': {
    library: (work) =>
      pipe(
        work,
        R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: HIGH_LIMIT })),
        R.withTimeLimiter(1000),
        R.withCircuitBreaker(R.makeCircuitBreaker()),
      ),
    async opossum(work) {
      const breaker = await createOpossumBreaker(work)
      return () => breaker.fire()
    },
  },
  'rejection by an open breaker': {
    library(work) {
      const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 1e6 })
      breaker.transitionTo('open')
      return R.withCircuitBreaker(breaker)(work)
    },
    async opossum(work) {
      const breaker = await createOpossumBreaker(work)
      breaker.open()
      return () => breaker.fire().catch((error) => error)
    },
  },
  'time limiter': {
    library: R.withTimeLimiter(1000),
    cockatiel: createCockatielVariant(({ timeout }) => timeout),
  },
  'bulkhead of 8 with a queue': {
    library: (work) =>
      R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 8, maxQueueSize: HIGH_LIMIT }))(work),
    async 'p-limit'(work) {
      const limit = (await import('p-limit')).default(8)
      return () => limit(work)
    },
  },
  breaker: {
    library: (work) => R.withCircuitBreaker(R.makeCircuitBreaker())(work),
    cockatiel: createCockatielVariant(({ breaker }) => breaker),
  },
  retry: {
    library: (work) => R.withRetry()(work),
    async 'p-retry'(work) {
      const { default: pRetry } = await import('p-retry')
      const options = { retries: 2 }
      return () => pRetry(work, options)
    },
    cockatiel: createCockatielVariant(({ retry }) => retry),
  },
  'rate limiter': {
    library: (work) => R.withRateLimiter(R.makeRateLimiter({ limitForPeriod: 1e9, periodMs: 1000 }))(work),
    'p-throttle': async (work) => (await import('p-throttle')).default({ limit: 1e9, interval: 1000 })(work),
  },
  'cache hit': {
    library: (work) => R.withCache(R.makeCache({ ttlMs: 1e6 }), 'key')(work),
    async 'lru-cache'(work) {
      const { LRUCache } = await import('lru-cache')
      const cache = new LRUCache({ max: 10_000, ttl: 1e6, fetchMethod: work })
      return () => cache.fetch('key')
    },
  },
}
