import { AsyncLocalStorage } from 'node:async_hooks'
import { once } from 'node:events'
import { Readable } from 'node:stream'
import { setImmediate as waitForTurn } from 'node:timers/promises'
import { expect } from 'chai'
import * as fc from 'fast-check'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { createSeededRandom } from '../../../lib/integrations/testing/seeded-random.ts'
import { runCommand } from '../../support/consumer.ts'
import {
  createArray,
  createDelayedSource,
  delay,
  getTag,
  neverSettle,
  rejectWithError,
  resolveOk,
  right,
  testError,
  throwError,
  useClock,
} from '../../support/tools.ts'

const throwFields = (fields) => Promise.reject(Object.assign(new Error('failed'), fields))

/** An input of `count` integers that records how many were read, and whether it was closed. */
const createInput = (count, isAsync = false) => {
  const state = { readCount: 0, isClosed: false }
  function* generate() {
    try {
      while (state.readCount < count) yield state.readCount++
    } finally {
      state.isClosed = true
    }
  }
  async function* generateAsync() {
    for (const item of generate()) yield delay(1).then(() => item)
  }
  return Object.assign(state, { items: isAsync ? generateAsync() : generate() })
}

/** Reads `results` to their end. */
const collect = (results) => {
  const state = { entries: [], error: undefined, endedAt: undefined }
  void (async () => {
    try {
      for await (const entry of results) state.entries.push(entry)
    } catch (error) {
      state.error = error
    }
    state.endedAt = performance.now()
  })()
  return state
}

const getFailedItems = ({ entries }) =>
  entries
    .filter(({ result }) => result.left)
    .map(({ item }) => item)
    .toSorted((a, b) => a - b)
const getTags = ({ entries }) => entries.map(({ result }) => getTag(result))

describe('traverseStream', () => {
  const clock = useClock()
  beforeEach(() => sinon.replace(Math, 'random', createSeededRandom(8)))
  const runToEnd = async (results) => {
    const output = collect(results)
    while (output.endedAt === undefined) await clock.tick(100)
    return output
  }

  it('yields each item with its index and result, in completion order', async () => {
    const { entries } = await runToEnd(
      R.traverseStream([30, 10], (ms, index) => createDelayedSource(ms, () => index)),
    )
    expect(entries).to.eql([
      { item: 10, index: 1, result: right(1) },
      { item: 30, index: 0, result: right(0) },
    ])
    expect(clock.countTimers()).to.equal(0)
  })

  it('yields Failed for an item whose function throws', async () =>
    expect((await runToEnd(R.traverseStream([1], throwError))).entries[0].result.left.cause).to.equal(
      testError,
    ))

  it('runs each item in the async context of the consumer', async () => {
    const storage = new AsyncLocalStorage()
    const readStore = () => async () => {
      const value = storage.getStore()
      await delay(1)
      storage.enterWith('item')
      return value
    }
    const { entries } = await storage.run('consumer', () =>
      runToEnd(R.traverseStream(createInput(30).items, readStore)),
    )
    expect(new Set(entries.map(({ result }) => result.right))).to.eql(new Set(['consumer']))
  })

  for (const [argument, args] of Object.entries({
    items: [5, resolveOk],
    f: [[], 'task'],
    concurrency: [[], resolveOk, { concurrency: 0 }],
    signal: [[], resolveOk, { signal: new AbortController() }],
    outageTimeoutMs: [[], resolveOk, { outageTimeoutMs: '10' }],
  })) {
    it(`throws at once for an invalid ${argument}`, () =>
      expect(() => R.traverseStream(...args)).to.throw(RangeError, `traverseStream: ${argument} must be`))
  }

  it('is named by the error of traverse for an async iterable', () =>
    expect(() => R.traverse(createInput(1, true).items, () => resolveOk)).to.throw(
      RangeError,
      'traverseStream',
    ))

  for (const isAsync of [false, true]) {
    describe(`of ${isAsync ? 'an async' : 'a synchronous'} input`, () => {
      it('reads 10 items ahead of a consumer that has stopped', async () => {
        const input = createInput(100, isAsync)
        void R.traverseStream(input.items, () => resolveOk).next()
        await clock.tick(1000)
        expect(input.readCount).to.equal(10)
      })

      it('yields a result for every item read before an abort', async () => {
        const input = createInput(100, isAsync)
        const controller = new AbortController()
        const output = collect(
          R.traverseStream(input.items, (item) => (item < 3 ? resolveOk : neverSettle), {
            signal: controller.signal,
          }),
        )
        await clock.tick(5)
        controller.abort()
        await clock.tick(5)
        expect(getTags(output)).to.eql(
          createArray(input.readCount, (item) => (item < 3 ? 'Right' : 'Cancelled')),
        )
        expect([output.error, output.endedAt < 10, input.isClosed]).to.eql([undefined, true, true])
      })

      it('reads nothing if the signal has already aborted', async () => {
        const input = createInput(100, isAsync)
        await runToEnd(R.traverseStream(input.items, () => resolveOk, { signal: AbortSignal.abort() }))
        expect(input.readCount).to.equal(0)
      })

      it('throws the error of the input after the results of the running items', async () => {
        const items = createInput(3).items.map((item) => (item < 2 ? item : throwError()))
        const input = isAsync
          ? (async function* () {
              yield* items
            })()
          : items
        const output = await runToEnd(R.traverseStream(input, () => createDelayedSource(50)))
        expect([getTags(output), output.error]).to.eql([['Right', 'Right'], testError])
      })

      it('releases everything when the consumer leaves its loop', async () => {
        const input = createInput(100, isAsync)
        const signals = []
        const responses = createArray(2, () => new Response('body'))
        const results = R.traverseStream(
          input.items,
          (item) =>
            ({ signal }) =>
              responses[item] ? delay(20).then(() => responses[item]) : (signals.push(signal), neverSettle()),
        )
        void results.next()
        await clock.tick(50)
        await results.return()
        await clock.tick(10)
        expect(responses.map(({ bodyUsed }) => bodyUsed)).to.eql([false, true])
        expect([signals.filter(({ aborted }) => aborted).length, input.isClosed, clock.countTimers()]).to.eql(
          [8, true, 0],
        )
      })
    })
  }

  it('cancels its items when a Node stream that waits for one is destroyed', async () => {
    const source = sinon.spy(neverSettle)
    const stream = Readable.from(R.traverseStream([1], () => source)).resume()
    await waitForTurn()
    stream.destroy()
    await once(stream, 'close')
    expect(source.firstCall.args[0].signal.aborted).to.equal(true)
  })

  it('ends 1 s after an abort if a read never completes', async () => {
    const controller = new AbortController()
    const idleQueue = { [Symbol.asyncIterator]: () => ({ next: neverSettle }) }
    const output = collect(R.traverseStream(idleQueue, () => resolveOk, { signal: controller.signal }))
    await clock.tick(10)
    controller.abort()
    await clock.tick(2000)
    expect(output.endedAt).to.equal(1010)
  })

  describe('through a policy', () => {
    const runBatch = (input, send, options, policy = R.makePolicy({ retry: {} })) =>
      runToEnd(R.traverseStream(input.items, (item) => R.withPolicy(policy)(() => send(item)), options))
    const FAULTS = {
      'unrecognised errors': rejectWithError,
      'refused connections': () => throwFields({ code: 'ECONNREFUSED' }),
      hangs: neverSettle,
    }
    const createOutage =
      (fault, startMs, endMs, latencyMs = 20) =>
      () =>
        performance.now() > startMs && performance.now() < endMs ? delay(1).then(fault) : delay(latencyMs)

    for (const [name, fault] of Object.entries(FAULTS))
      for (const concurrency of [1, 3, 10, 50]) {
        it(`loses no item to ${name} at concurrency ${concurrency}`, async () => {
          const output = await runBatch(createInput(20 * concurrency), createOutage(fault, 100, 40_000), {
            concurrency,
          })
          expect([output.entries.length, getFailedItems(output), output.error]).to.eql([
            20 * concurrency,
            [],
            undefined,
          ])
        })
      }

    it('loses no item to responses that started before the outage', async () => {
      const send = createOutage(rejectWithError, 1000, 20_000)
      const output = await runBatch(createInput(500), (item) =>
        item % 10 || performance.now() > 1000 ? send() : delay(900),
      )
      expect(getFailedItems(output)).to.eql([])
    })

    for (const concurrency of [2, 5, 10])
      for (const outageMs of [350, 700, 1500, 3000]) {
        it(`loses no item to an outage of ${outageMs} ms at concurrency ${concurrency}`, async () => {
          const output = await runBatch(
            createInput(200),
            createOutage(rejectWithError, 100, 100 + outageMs),
            { concurrency },
          )
          expect(getFailedItems(output)).to.eql([])
        })
      }

    it('loses no item to a dependency that is down for 3.5 s in every 5 s', async () => {
      const send = () => (performance.now() % 5000 < 1500 ? delay(20) : delay(1).then(rejectWithError))
      expect(getFailedItems(await runBatch(createInput(2000), send))).to.eql([])
    })

    for (const [downMs, upMs] of [
      [300, 300],
      [1000, 1000],
      [2100, 230],
    ]) {
      it(`loses no item to ${downMs} ms of 503 responses after every ${upMs} ms`, async () => {
        const isDown = () => performance.now() % (downMs + upMs) > upMs
        const send = () => (isDown() ? delay(20).then(() => throwFields({ status: 503 })) : delay(20))
        // The last two items to complete are too few to show an outage.
        const tags = getTags(await runBatch(createInput(1000), send))
        expect(tags.slice(0, -2)).to.eql(createArray(998, () => 'Right'))
      })
    }

    it('loses no item to an outage in which some calls are throttled', async () => {
      const fault = () => throwFields({ status: Math.random() < 0.2 ? 429 : 500 })
      expect(getFailedItems(await runBatch(createInput(300), createOutage(fault, 100, 10_000)))).to.eql([])
    })

    describe('with operations that cannot be repeated', () => {
      const rejectWithStatus = (status) => delay(1).then(() => throwFields({ status, repeatable: false }))
      const NON_REPEATABLE_FAULTS = {
        'a hint': () => throwFields({ status: 500, repeatable: false }),
        'a Response': () => new Response(null, { status: 503 }),
        unrepeatable: () => R.toPromise(R.unrepeatable(() => throwFields({ status: 503 }))),
      }

      for (const [name, fault] of Object.entries(NON_REPEATABLE_FAULTS))
        for (const concurrency of [1, 20, 100]) {
          it(`loses few items to an outage at concurrency ${concurrency}, marked by ${name}`, async () => {
            const spy = sinon.spy(fault)
            const send = () => createOutage(spy, 1000, 6000, 40 * Math.random())()
            const output = await runBatch(createInput(100 * concurrency), send, { concurrency })
            expect(output.entries.length).to.equal(100 * concurrency)
            expect(spy.callCount).to.be.within(12, concurrency + 30)
          })
        }

      for (const [name, getStatus] of Object.entries({
        'client errors': (item) => item < 1500 && 422,
        'scattered failures': () => Math.random() < 0.3 && 500,
      }))
        it(`keeps its speed with ${name}`, async () => {
          const statuses = createArray(2000, getStatus)
          const send = (item) => (statuses[item] ? rejectWithStatus(statuses[item]) : delay(100))
          const output = await runBatch(createInput(2000), send, { concurrency: 50 })
          const workMs = statuses.reduce((sum, status) => sum + (status ? 1 : 100), 0)
          expect(output.endedAt).to.be.at.most(workMs / 50 + 100)
        })

      for (const [failedCount, expectedDelayMs] of [
        [11, 0],
        [12, 50],
        [13, 99],
        [500, 1961],
      ])
        it(`is delayed by ${expectedDelayMs} ms by ${failedCount} adjacent items that fail`, async () => {
          const createSource = (item) => () => (item < failedCount ? rejectWithStatus(500) : delay(1))
          const output = await runToEnd(
            R.traverseStream(createInput(600).items, createSource, { concurrency: 1 }),
          )
          expect(output.endedAt).to.equal(600 + expectedDelayMs)
        })

      it('ends at once if it is aborted between two probes', async () => {
        const controller = new AbortController()
        const { signal } = controller
        const output = collect(
          R.traverseStream(createInput(100).items, () => () => rejectWithStatus(503), { signal }),
        )
        await clock.tick(500)
        controller.abort()
        await clock.tick()
        expect([output.endedAt, clock.countTimers()]).to.eql([500, 0])
      })
    })

    it('loses no item of a slow input', async () => {
      async function* items() {
        for (let item = 0; item < 40; item++) yield delay(500).then(() => item)
      }
      expect(
        getFailedItems(await runBatch({ items: items() }, createOutage(rejectWithError, 1000, 30_000))),
      ).to.eql([])
    })

    it('loses no item to an outage of a primary whose fallback refuses every call', async () => {
      const balancer = R.makeBalancer({
        endpoints: [createOutage(rejectWithError, 100, 20_000)],
        fallbacks: [() => throwFields({ status: 401 })],
      })
      const task = R.withPolicy(R.makePolicy({ retry: {} }))(R.balance(balancer, (source) => source))
      expect(getFailedItems(await runToEnd(R.traverseStream(createInput(300).items, () => task)))).to.eql([])
      expect(balancer.metrics().endpoints[0].failed).to.be.below(100)
    })

    it('excludes the waits for a rate limiter and for the next poll from outageTimeoutMs', async () => {
      const limiter = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 10_000 })
      const tasks = [
        R.withRateLimiter(limiter)(resolveOk),
        R.withRateLimiter(limiter)(resolveOk),
        R.pollUntil((time) => time > 30_000)(async () => performance.now()),
      ]
      const output = await runToEnd(
        R.traverseStream(tasks, (task) => task, { concurrency: 1, outageTimeoutMs: 2000 }),
      )
      expect([getTags(output), output.error]).to.eql([['Right', 'Right', 'Right'], undefined])
    })

    it('reads one more item for every five failures of an outage', async () => {
      const input = createInput(1000)
      const send = sinon.spy(FAULTS['refused connections'])
      await runBatch(input, send, { outageTimeoutMs: 30_000 })
      expect(input.readCount).to.be.within(11, 10 + send.callCount / 5)
      expect(send.callCount).to.be.below(70)
    })

    it('completes the other items beside items that always hang', async () => {
      const output = await runBatch(createInput(3000), (item) =>
        item % 50 === 7 ? neverSettle() : delay(10),
      )
      expect([getFailedItems(output).length, output.error]).to.eql([60, undefined])
      // 60 items that each hold one of 10 permits for three timeouts of 1 s, and 2940 for 10 ms, take 21 s.
      expect(output.endedAt).to.be.below(3 * 21_000)
    })

    for (const [name, isInvalid] of Object.entries({
      'the only item': (item) => item === 0,
      'every twentieth item': (item) => item % 20 === 0,
      'every other item': (item) => item % 2 === 0,
      'the first 40 items': (item) => item < 40,
      'the last 5 items': (item) => item >= 195,
    }))
      for (const concurrency of [1, 10]) {
        it(`yields a Left for ${name}, which always fails, at concurrency ${concurrency}`, async () => {
          const count = name === 'the only item' ? 1 : 200
          const send = (item) => delay(10).then(() => isInvalid(item) && throwError())
          const output = await runBatch(createInput(count), send, { concurrency })
          expect([output.entries.length, output.error]).to.eql([count, undefined])
          expect(getFailedItems(output)).to.eql(createArray(count, (item) => item).filter(isInvalid))
        })
      }

    it('reports the running items and throws after outageTimeoutMs', async () => {
      const input = createInput(1000)
      const output = await runBatch(input, createOutage(FAULTS['refused connections'], 30, Infinity), {
        outageTimeoutMs: 5000,
      })
      expect(getTags(output)).to.eql(
        createArray(input.readCount, (index) => (index < 20 ? 'Right' : 'Cancelled')),
      )
      expect([input.readCount < 40, output.endedAt, output.error.name]).to.eql([true, 5050, 'TimedOut'])
    })

    it('excludes a server delay from outageTimeoutMs', async () => {
      const throttle = () => throwFields({ status: 429, headers: { 'retry-after': '60' } })
      const output = await runBatch(createInput(50), createOutage(throttle, 30, 100_000), {
        outageTimeoutMs: 5000,
      })
      expect([output.entries.length, getFailedItems(output), output.error]).to.eql([50, [], undefined])
    })

    it('excludes an idle input from outageTimeoutMs', async () => {
      async function* items() {
        for (const item of [0, 1]) yield delay(10_000).then(() => item)
      }
      const output = await runBatch({ items: items() }, () => delay(900), { outageTimeoutMs: 1000 })
      expect([getTags(output), output.error]).to.eql([['Right', 'Right'], undefined])
    })

    it('yields each item once within its concurrency, for any mix of outages and invalid items', async () => {
      const scenario = fc.record({
        concurrency: fc.integer({ min: 1, max: 12 }),
        isAsync: fc.boolean(),
        items: fc.array(
          fc.record({ latencyMs: fc.nat(300), isInvalid: fc.nat(9).map((value) => value === 0) }),
          { maxLength: 60, size: 'max' },
        ),
        outage: fc.tuple(fc.nat(1000), fc.nat(8000)),
        abortAtMs: fc.option(fc.nat(5000), { freq: 2 }),
      })
      const property = fc.asyncProperty(
        scenario,
        async ({ concurrency, isAsync, items, outage, abortAtMs }) => {
          const [input, controller, startedAt] = [
            createInput(items.length, isAsync),
            new AbortController(),
            performance.now(),
          ]
          const completedItems = []
          let [runningCount, maxRunningCount] = [0, 0]
          const send = async (item) => {
            const sinceOutageMs = performance.now() - startedAt - outage[0]
            maxRunningCount = Math.max(maxRunningCount, ++runningCount)
            await delay(items[item].latencyMs)
            runningCount--
            if (sinceOutageMs > 0 && sinceOutageMs < outage[1]) await throwFields({ status: 503 })
            if (items[item].isInvalid) throwError()
            completedItems.push(item)
          }
          if (abortAtMs !== null) setTimeout(() => controller.abort(), abortAtMs)
          const policy = R.makePolicy({ retry: {} })
          const { entries } = await runBatch(
            input,
            send,
            { concurrency, signal: controller.signal, outageTimeoutMs: 60_000 },
            policy,
          )
          await clock.tick(5000)
          expect(entries.map(({ item }) => item).toSorted((a, b) => a - b)).to.eql(
            createArray(input.readCount, (item) => item),
          )
          expect(new Set(completedItems).size).to.equal(completedItems.length)
          expect(maxRunningCount).to.be.at.most(concurrency)
          expect([policy.metrics().running, clock.countTimers()]).to.eql([0, 0])
        },
      )
      await fc.assert(property, {
        seed: Number(process.env.SEED ?? 1),
        numRuns: Number(process.env.RUNS ?? 100),
      })
    })
  })
})

describe('an iterator of traverseStream that is dropped without return', () => {
  const runWithGc = (statements) => {
    const code = `
      import { getEventListeners } from 'node:events'
      import * as R from './dist/esm/index.js'
      const controller = new AbortController()
      const collectGarbage = async () => {
        for (let iteration = 0; iteration < 5; iteration++) await new Promise(setImmediate).then(() => gc())
      }
      ${statements}`
    return runCommand(process.execPath, ['--expose-gc', '--input-type=module', '-e', code])
  }

  describe('under fake time', () => {
    const clock = useClock()

    it('has no timer once its running items have ended', async () => {
      const results = R.traverseStream(createArray(100, Number), () => createDelayedSource(10), {
        concurrency: 3,
      })
      void results.next()
      await clock.tick(10)
      await clock.tick(10)
      expect(clock.countTimers()).to.equal(0)
    })

    it('counts the time of items that are shorter than the sampling interval toward outageTimeoutMs', async () => {
      const fail = () => delay(1).then(throwError)
      const results = R.traverseStream(createArray(5000, Number), () => fail, {
        concurrency: 1,
        outageTimeoutMs: 1000,
      })
      const error = await clock.runAllTimers(Array.fromAsync(results).catch((cause) => cause))
      expect(error._tag).to.equal('TimedOut')
      expect(performance.now()).to.be.within(1000, 1010)
    })
  })

  it('is garbage collected, and then leaves its signal and closes its input', () => {
    const output = runWithGc(`
      let isClosed = false
      function* generateItems() { try { for (;;) yield 1 } finally { isClosed = true } }
      const dropIterator = async (options) => {
        const createSource = () => async () => 1
        await R.traverseStream(generateItems(), createSource, options).next()
        return new WeakRef(createSource)
      }
      const references = [await dropIterator({ outageTimeoutMs: Infinity }), await dropIterator({ signal: controller.signal })]
      await collectGarbage()
      console.log(references.filter((reference) => reference.deref()).length, getEventListeners(controller.signal, 'abort').length, isClosed)`)
    expect(output).to.equal('0 0 true')
  })

  it('still ends at its signal if only a pending read refers to it', () => {
    const output = runWithGc(`
      const idleInput = { [Symbol.asyncIterator]: () => ({ next: () => new Promise(() => {}) }) }
      void R.traverseStream(idleInput, () => async () => 1, { signal: controller.signal }).next().then(({ done }) => console.log(done))
      await collectGarbage()
      controller.abort()`)
    expect(output).to.equal('true')
  })
})
