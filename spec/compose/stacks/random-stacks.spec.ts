import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import { extname } from 'node:path'
import { compileFunction } from 'node:vm'
import { expect } from 'chai'
import { buildSync } from 'esbuild'
import * as fc from 'fast-check'
import sinon from 'sinon'
import * as mainEntry from '../../../lib/index.ts'
import * as testingEntry from '../../../lib/integrations/testing/index.ts'
import { createJobQueue } from '../../support/job-queue.ts'
import { createArray, delay, installClock, left, neverSettle, testError } from '../../support/tools.ts'
import { COMBINATORS, scenario } from './scenario.ts'

const identity = (value) => value
const drainMicrotasks = () => new Promise((resolve) => setImmediate(resolve))
const callerStorage = new AsyncLocalStorage()

const compileLibrary = () => {
  const contents = ['index', 'integrations/testing/index']
    .map((entry) => `export * from '../../../lib/${entry}${extname(import.meta.url)}'`)
    .join('\n')
  const stdin = { contents, resolveDir: import.meta.dirname }
  const [{ text }] = buildSync({ stdin, bundle: true, globalName: 'library', write: false }).outputFiles
  return compileFunction(`${text}; return library`)
}
const evaluateLibrary = compileLibrary()

/** Hedges, fan-outs, retries and caches can run several attempts under one permit of an outer bulkhead. */
const getMaxConcurrency = (layers) => {
  const layer = layers.find(
    ({ kind, combinator }) =>
      ['Bulkhead', 'AdaptiveLimiter', 'Hedge', 'Retry', 'Cache'].includes(kind) || combinator === 'traverse',
  )
  const getLimit = (options) => options?.maxConcurrentCalls ?? options?.maxLimit ?? 0
  return Math.max(getLimit(layer?.options), getLimit(layer?.update?.options)) || Infinity
}

const runScenario = async ({ layers, isFreshProcess, calls, abortsAtMs, work, write, acquireMs, stream }) => {
  const clock = installClock()
  const R = isFreshProcess ? evaluateLibrary() : { ...mainEntry, ...testingEntry }
  // A predicate that throws at the end of a stream is logged, since the call has returned.
  sinon.stub(console, 'error')
  const violations = []
  const check = (condition, violation) => condition || violations.push(`${violation}, at ${clock.now} ms`)
  const controllers = abortsAtMs.map(() => new AbortController())
  const instances = layers.map(({ kind, options }) => kind && R[`make${kind}`](options))
  const hasCombinator = (pattern) => layers.some(({ combinator = '' }) => pattern.test(combinator))
  const sharesWork = layers.some(({ kind }) => kind === 'Cache')
  const startsWriteFromUserCode = write && (write.delayMs > 0 || write.origin !== 'startup')
  // Neither cancellation nor a bulkhead's knowledge of abandoned work crosses code that passes no context on.
  const isBare = startsWriteFromUserCode || hasCombinator(/^bare/)
  const usesJobQueue = write?.origin === 'jobQueue' || hasCombinator(/jobQueue/)
  const maxConcurrency = isBare ? Infinity : getMaxConcurrency(layers)
  const startedCallIds = []
  const startTimes = []
  let runningCount = 0

  const createSource = (callId, signal) => (context) => {
    const { outcome, durationMs, honorsSignal, actualTokens } = work[startTimes.push(clock.now) % work.length]
    check(usesJobQueue || callerStorage.getStore() === callId, 'work ran in the context of another call')
    // A load may continue for a caller that joined it, after its initiator has written through another load.
    const isSameOperation = (otherId) =>
      sharesWork ? calls[otherId].key === calls[callId].key : otherId === callId
    const maxWrites = calls.filter(
      ({ atMs }, otherId) => isSameOperation(otherId) && atMs <= clock.now,
    ).length
    startedCallIds.push(callId)
    check(
      !write || hasCombinator(/traverse/) || startedCallIds.filter(isSameOperation).length <= maxWrites,
      'a write started twice',
    )
    check(
      sharesWork || isBare || hasCombinator(/promiseAll/) || !signal?.aborted,
      'work started after its call was cancelled',
    )
    check(runningCount < maxConcurrency, 'more work ran than a bulkhead allows')
    context.reportCost({ tokens: actualTokens })
    if (outcome === 'throw') throw testError
    runningCount++
    return new Promise((resolve, reject) => {
      let timer
      let hasSettled = false
      const settle = (isAborted) => {
        check(!hasSettled || !isAborted, 'a signal aborted after its work had settled')
        if (hasSettled) return
        hasSettled = true
        runningCount--
        clearTimeout(timer)
        if (isAborted || outcome === 'reject') reject(testError)
        else resolve(outcome === 'left' ? left({ _tag: 'Custom' }) : 'ok')
      }
      if (durationMs === 0) return settle(false)
      timer = setTimeout(
        () => (context.signal.removeEventListener('abort', onAbort), settle(false)),
        durationMs,
      )
      const onAbort = () => settle(true)
      if (honorsSignal) context.signal.addEventListener('abort', onAbort)
    })
  }

  const openStreams = new Set()
  const openStream = () => {
    let sentCount = 0
    const close = () => openStreams.delete(iterator) && runningCount--
    const iterator = {
      [Symbol.asyncIterator]: () => iterator,
      async next() {
        await delay(stream.intervalMs)
        if (sentCount++ < stream.itemCount) return { done: false, value: sentCount }
        // Before the first item, only a time limiter would end the wait.
        if (stream.ending === 'hang' && stream.itemCount > 0) return neverSettle()
        close()
        return stream.ending === 'throw' ? Promise.reject(testError) : { done: true }
      },
      return: async () => (close(), { done: true }),
    }
    runningCount++
    openStreams.add(iterator)
    return iterator
  }
  const readStream = async (result) => {
    if (stream?.readCount && result.right?.[Symbol.asyncIterator])
      for await (const item of result.right) if (item >= stream.readCount) break
  }

  const enqueueWrite = createJobQueue()
  const createLeaf = (source) => {
    const leaf = stream
      ? R.fromStream((context) => source(context).then(openStream), { idleMs: 50 })
      : R.fromPromise(source)
    if (!write) return leaf
    const prebuiltWrite = write.origin === 'startup' && R.unrepeatable(leaf)
    if (!startsWriteFromUserCode) return prebuiltWrite
    const startWrite = () => {
      const task = prebuiltWrite || R.unrepeatable(leaf)
      return write.origin === 'jobQueue' ? enqueueWrite(task) : task()
    }
    return R.map(identity)(() => delay(write.delayMs).then(startWrite))
  }

  const acquiredResources = new Set()
  const pool = {
    async acquire() {
      await delay(acquireMs)
      const resource = { userCount: 0 }
      acquiredResources.add(resource)
      return resource
    },
    use: (resource, source) => async (context) => {
      resource.userCount++
      return R.map(identity)(source)(context).finally(() => resource.userCount--)
    },
    release: (resource) => async () =>
      check(
        acquiredResources.delete(resource) && resource.userCount === 0,
        'a resource was released twice or in use',
      ),
  }

  const jobQueues = layers.map(createJobQueue)
  const pendingCalls = new Set()
  let readerCount = 0
  for (const [
    callId,
    { atMs, key, signalIndex, tenant, cost, waitsForMs, timeoutMs = waitsForMs },
  ] of calls.entries()) {
    const signal = controllers[signalIndex]?.signal
    const applyLayer = (inner, { kind, combinator }, index) =>
      combinator
        ? COMBINATORS[combinator](inner, { R, pool, enqueueJob: jobQueues[index] })
        : R[`with${kind}`](instances[index], kind === 'Cache' ? key : undefined)(inner)
    const task = layers.reduce(applyLayer, createLeaf(createSource(callId, signal)))
    setTimeout(() => {
      const call = { signal, expiresAt: clock.now + (timeoutMs ?? Infinity) }
      pendingCalls.add(call)
      callerStorage
        .run(callId, R.map(identity)(task), {
          signal,
          timeoutMs,
          tenant,
          cost,
          waitForReady: Boolean(waitsForMs),
        })
        .then(
          async (result) => {
            check(
              pendingCalls.delete(call) && ['Left', 'Right'].includes(result._tag),
              'a call returned no Either',
            )
            readerCount++
            await readStream(result).catch(() => {})
            readerCount--
          },
          () => check(false, 'a call rejected'),
        )
    }, atMs)
  }
  for (const [index, atMs] of abortsAtMs.entries())
    if (atMs !== undefined) setTimeout(() => controllers[index].abort(), atMs)
  for (const [index, { update, abortsOnEventIndex }] of layers.entries()) {
    if (update) setTimeout(() => instances[index].update(update.options), update.atMs)
    let eventIndex = 0
    if (typeof abortsOnEventIndex === 'number')
      instances[index].subscribe(() => eventIndex++ === abortsOnEventIndex && controllers[0].abort())
  }

  for (let stepCount = 0; clock.countTimers() > 0 && stepCount < 50_000; stepCount++) {
    clock.next()
    await drainMicrotasks()
    for (const { signal, expiresAt } of pendingCalls) {
      check(!signal?.aborted, 'a cancelled call was still pending')
      check(clock.now <= expiresAt, 'a call was pending after its timeoutMs')
    }
    for (const { signal } of controllers)
      check(getEventListeners(signal, 'abort').length <= 1, 'a signal had several listeners')
  }

  check(pendingCalls.size === 0, 'a call never settled')
  check(readerCount === 0, 'a read never settled')
  check(openStreams.size === 0, 'a stream was left open')
  check(acquiredResources.size === 0, 'a resource was never released')
  check(clock.countTimers() === 0, 'a timer was left')
  for (const { signal } of controllers)
    check(getEventListeners(signal, 'abort').length === 0, 'a listener was left')
  clock.tick(1000)
  for (const instance of instances.flatMap((one) => (one ? [one, ...Object.values(one.parts ?? {})] : []))) {
    const { running = 0, queued = 0, loading = 0, available } = instance.metrics()
    check(
      running + queued + loading === 0 && available === (instance.limit ?? instance.options.limitForPeriod),
      `a ${instance.kind} was not idle`,
    )
  }
  if (layers[0].kind === 'RateLimiter' && !layers[0].update && !startsWriteFromUserCode) {
    const { limitForPeriod, periodMs } = layers[0].options
    check(
      startTimes.every(
        (time, index) => index < limitForPeriod || time - startTimes[index - limitForPeriod] >= periodMs,
      ),
      'a rate limit was exceeded',
    )
  }
  sinon.restore()
  expect(violations, violations.join('; ')).to.eql([])
}

/** A load whose only caller has timed out recovers from the cancellation, and then reaches its write. */
const RECOVERED_LOAD = {
  layers: [
    { combinator: 'recover' },
    { kind: 'Cache', options: { ttlMs: 0 } },
    { kind: 'TimeLimiter', options: { timeoutMs: 1 } },
    { kind: 'Retry', options: { maxAttempts: 2, backoff: 0 } },
  ],
  write: { delayMs: 1, origin: 'startup' },
  calls: [{ atMs: 0, key: 0 }],
  abortsAtMs: [],
  work: [{ outcome: 'ok', durationMs: 0 }],
}

/** A refresh reaches its write after its caller has failed. */
const LATE_REFRESH = {
  layers: [
    { combinator: 'bareChain' },
    { kind: 'Cache', options: { ttlMs: 0, staleWhileRevalidateMs: 1 } },
    { combinator: 'throwingMap' },
    { kind: 'Cache', options: { ttlMs: 0 } },
    { kind: 'Retry', options: { maxAttempts: 2, backoff: 0 } },
  ],
  write: { delayMs: 0, origin: 'startup' },
  calls: createArray(2, () => ({ atMs: 0, key: 0 })),
  abortsAtMs: [],
  work: [{ outcome: 'ok', durationMs: 0 }],
}

/** The retries of a hedge's attempts end after the hedge, and each leaves two attempts that reach the write. */
const LATE_INNER_RETRIES = {
  layers: [
    {
      kind: 'Policy',
      options: { timeLimiter: { timeoutMs: 1 }, bulkhead: { maxQueueSize: 0 } },
      update: { atMs: 0, options: { timeLimiter: { timeoutMs: 5 } } },
    },
    { combinator: 'recoverAll' },
    { kind: 'Retry', options: { maxAttempts: 2, backoff: 0, retryOnResult: () => true } },
    {
      kind: 'Hedge',
      options: { delayMs: 0, maxAttempts: 1 },
      update: { atMs: 0, options: { maxAttempts: 2 } },
    },
    { combinator: 'chaos' },
  ],
  write: { delayMs: 10, origin: 'startup' },
  calls: [
    { atMs: 0, key: 0, timeoutMs: 17 },
    { atMs: 0, key: 0 },
  ],
  abortsAtMs: [],
  work: [{ outcome: 'ok', durationMs: 1 }],
}

/** A child call outlives the failure of a call with `waitForReady`, during an outage that does not end. */
const WAITING_ORPHAN = {
  layers: [
    { kind: 'CircuitBreaker', options: { minimumNumberOfCalls: 1, waitDurationInOpenStateMs: 20 } },
    { kind: 'Retry', options: { maxAttempts: 2, backoff: 3 } },
    { combinator: 'promiseAll' },
  ],
  calls: [{ atMs: 0, key: 0, waitsForMs: 1110 }],
  abortsAtMs: [],
  work: [{ outcome: 'reject', durationMs: 54 }],
}

/** The items of a batch wait through an outage, inside a retry that does not wait. */
const RETRIED_BATCH = {
  layers: [
    { kind: 'CircuitBreaker', options: { minimumNumberOfCalls: 1, waitDurationInOpenStateMs: 20 } },
    { combinator: 'traverseStream' },
    { kind: 'Retry', options: { maxAttempts: 2, backoff: 2 } },
  ],
  calls: [{ atMs: 0, key: 0 }],
  abortsAtMs: [],
  work: [{ outcome: 'reject', durationMs: 5 }],
}

describe('random stacks of decorators', () => {
  after(() => callerStorage.disable())

  it('keep every guarantee under random outcomes, aborts, callback errors and updates', async function () {
    this.timeout(0)
    await fc.assert(fc.asyncProperty(scenario, runScenario), {
      seed: Number(process.env.SEED ?? 1),
      examples: [[RECOVERED_LOAD], [LATE_REFRESH], [LATE_INNER_RETRIES], [WAITING_ORPHAN], [RETRIED_BATCH]],
      numRuns: Number(process.env.RUNS ?? 1500),
    })
  })
})
