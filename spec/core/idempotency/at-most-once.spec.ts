import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { createJobQueue } from '../../support/job-queue.ts'
import {
  createArray,
  createDelayedSource,
  createLeftSource,
  delay,
  getTag,
  neverSettle,
  rejectWithError,
  resolveOk,
  right,
  testError,
  useClock,
} from '../../support/tools.ts'

const withRetry = R.withRetry({ backoff: 1, retryOn: () => true })
const withHedge = (source) => R.withHedge(R.makeHedge({ delayMs: 10 }))(source)

describe('a non-idempotent operation', () => {
  const clock = useClock()

  describe('in a replaced attempt', () => {
    const starters = {
      'with the context': (write, context) => write(context),
      'with the signal': (write, { signal }) => write({ signal }),
      'with no options': (write) => write(),
      'under a retry of its own': (write) => withRetry(write)(),
    }
    for (const [name, start] of Object.entries(starters))
      it(`does not start an hour after the call has ended, when run ${name}`, async () => {
        const work = sinon.spy(resolveOk)
        const write = R.unrepeatable(work)
        let lateResult
        const call = withRetry((context) =>
          context.attempt === 1
            ? Promise.all([
                rejectWithError(),
                delay(3_600_000).then(async () => (lateResult = await start(write, context))),
              ])
            : start(write, context),
        )()
        expect([await clock.runAllTimers(call), getTag(lateResult), work.callCount]).to.eql([
          right('ok'),
          'Cancelled',
          1,
        ])
      })

    it("does not start after a hedge's other attempt has won", async () => {
      const work = sinon.spy(resolveOk)
      await clock.runAllTimers(
        withHedge(({ attempt }) =>
          attempt === 1 ? delay(500).then(() => R.unrepeatable(work)()) : resolveOk(),
        )(),
      )
      expect(work.callCount).to.equal(0)
    })

    it("does not start from a failed load whose caller's retry has loaded again", async () => {
      const work = sinon.spy(resolveOk)
      const write = R.unrepeatable(work)
      const load = ({ attempt }) =>
        attempt === 1 ? Promise.all([rejectWithError(), delay(500).then(() => write())]) : write()
      await clock.runAllTimers(pipe(load, R.withCache(R.makeCache({ ttlMs: 0 }), 1), withRetry)())
      expect(work.callCount).to.equal(1)
    })

    it('starts in the next attempt if the replaced one memoized the task', async () => {
      let write
      const source = ({ attempt }) => {
        write ??= R.unrepeatable(resolveOk)
        return attempt === 1 ? rejectWithError() : write()
      }
      expect(await clock.runAllTimers(withRetry(source)())).to.eql(right('ok'))
    })
  })

  it('starts from the background of a failed load that nothing retries', async () => {
    const work = sinon.spy(resolveOk)
    const load = () => rejectWithError(void delay(10).then(() => R.unrepeatable(work)()))
    await clock.runAllTimers(R.withCache(R.makeCache({ ttlMs: 0 }), 1)(load)())
    expect(work.callCount).to.equal(1)
  })

  describe('in a job queue', () => {
    let enqueueJob
    beforeEach(() => (enqueueJob = createJobQueue()))
    const occupyQueue = () => withRetry(() => enqueueJob(createDelayedSource(50)))()
    /** Leaves the queue running in the async context of a replaced attempt whose call has ended. */
    const occupyQueueFromReplacedAttempt = async () => {
      const source = ({ attempt }) =>
        attempt === 1 ? rejectWithError(void enqueueJob(createDelayedSource(50))) : resolveOk()
      void withRetry(source)()
      await clock.tick(5)
    }

    const failingJobs = {
      'a Failed': [rejectWithError, (write) => write()],
      'a Left that is a string': [createLeftSource('lost'), (write) => write()],
      'an error that toPromise rethrows': [() => Promise.reject(new Error('lost')), R.toPromise],
      'an error that wraps its error': [
        rejectWithError,
        (write) => R.toPromise(write).catch((cause) => Promise.reject(new Error('job', { cause }))),
      ],
      'a TimedOut': [neverSettle, (write) => R.withTimeLimiter(5)(write)()],
      'a Response of 503': [async () => new Response(null, { status: 503 }), R.toPromise],
    }
    for (const [name, [source, runJob]] of Object.entries(failingJobs))
      it(`is not retried after ${name}, although the async context is lost`, async () => {
        const work = sinon.spy(source)
        const write = R.unrepeatable(work)
        await clock.runAllTimers(
          Promise.all([occupyQueue(), withRetry(() => enqueueJob(() => runJob(write)))()]),
        )
        expect(work.callCount).to.equal(1)
      })

    for (const [name, protect] of Object.entries({
      retry: (source) => withRetry(R.withTimeLimiter(20)(source)),
      hedge: withHedge,
    }))
      it(`starts once if a ${name} queues it several times`, async () => {
        const work = sinon.spy(resolveOk)
        await clock.runAllTimers(
          Promise.all([occupyQueue(), protect(() => enqueueJob(R.unrepeatable(work)))()]),
        )
        expect(work.callCount).to.equal(1)
      })

    const callers = {
      'a caller without a retry created it': () => enqueueJob(R.unrepeatable(resolveOk)),
      'another retry created it': () => withRetry(() => enqueueJob(R.unrepeatable(resolveOk)))(),
      'it is given a context': () =>
        R.fromPromise((context) => enqueueJob(() => R.toPromise(R.unrepeatable(resolveOk), context)))(),
    }
    for (const [name, call] of Object.entries(callers))
      it(`is not cancelled by another call's replaced attempt if ${name}`, async () => {
        await occupyQueueFromReplacedAttempt()
        expect(await clock.runAllTimers(call())).to.eql(right('ok'))
      })
  })

  it('does not stop the retries of a later read that throws the same error object', async () => {
    await R.toPromise(R.unrepeatable(rejectWithError)).catch(() => {})
    const read = sinon.spy(rejectWithError)
    const { left } = await clock.runAllTimers(withRetry(read)())
    expect([left.cause, read.callCount]).to.eql([testError, 3])
  })

  it('does not count for a retry if it was cancelled before it started', async () => {
    const source = async ({ attempt }) => {
      await R.unrepeatable(resolveOk)({ signal: AbortSignal.abort() })
      return attempt === 1 ? rejectWithError() : 'done'
    }
    expect(await clock.runAllTimers(withRetry(source)())).to.eql(right('done'))
  })

  describe("in a bracket's release", () => {
    const countAttempts = async (use) => {
      const source = sinon.spy(use)
      const task = R.bracket(
        resolveOk,
        () => source,
        () => R.unrepeatable(resolveOk),
      )
      await clock.runAllTimers(withRetry(R.withTimeLimiter(10)(task))())
      return source.callCount
    }

    it('stops the retry', async () => expect(await countAttempts(rejectWithError)).to.equal(1))

    it('does not stop the retry if its attempt has been replaced', async () => {
      const use = ({ attempt }) =>
        attempt === 1 ? createDelayedSource(15, rejectWithError)() : neverSettle()
      expect(await countAttempts(use)).to.equal(3)
    })
  })

  it('starts once for each of several concurrent calls whose first attempt timed out', async () => {
    const work = sinon.spy(resolveOk)
    const source = ({ attempt }) => (attempt === 1 ? neverSettle() : R.unrepeatable(work)())
    const results = await clock.runAllTimers(
      Promise.all(createArray(3, () => withRetry(R.withTimeLimiter(20)(source))())),
    )
    expect([results.map(getTag), work.callCount]).to.eql([['Right', 'Right', 'Right'], 3])
  })
})
