import { expect } from 'chai'
import { pipe } from 'fp-ts/lib/function.js'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createDelayedSource,
  getTag,
  neverSettle,
  resolveOk,
  right,
  trackResult,
  useClock,
} from '../../support/tools.ts'

describe("the caller's expired timeoutMs", () => {
  const clock = useClock()
  const hangingTask = R.withTimeLimiter(1000)(neverSettle)
  const runWithTimeout = (task, timeoutMs = 20) => clock.runAllTimers(task({ timeoutMs }))

  for (const timeoutMs of [0, 20]) {
    it(`of ${timeoutMs} reaches recoverAll as Failed with a TimeoutError`, async () => {
      const task = R.recoverAll(({ _tag, cause }) => [_tag, cause.name])(hangingTask)
      expect(await runWithTimeout(task, timeoutMs)).to.eql(right(['Failed', 'TimeoutError']))
    })

    it(`of ${timeoutMs} reaches a value fallback for TimedOut`, async () => {
      const { right: error } = await runWithTimeout(
        R.recover('TimedOut', (error) => error)(hangingTask),
        timeoutMs,
      )
      expect(error).to.include({ _tag: 'TimedOut', name: 'timeoutMs', timeoutMs })
    })

    it(`of ${timeoutMs} gets a stale value`, async () => {
      const withCache = R.withCache(R.makeCache({ ttlMs: 1, staleIfErrorMs: 1000 }), 1)
      await withCache(resolveOk)()
      await clock.tick(10)
      expect(await runWithTimeout(withCache(hangingTask), timeoutMs)).to.eql(right('ok'))
    })
  }

  it('reaches a fallback for Cancelled unchanged', async () =>
    expect(
      await runWithTimeout(R.recover(['TimedOut', 'Cancelled'], ({ _tag }) => _tag)(hangingTask)),
    ).to.eql(right('Cancelled')))

  it('is not handled by a fallback for other errors', async () =>
    expect(getTag(await runWithTimeout(R.recover('Failed', () => 0)(hangingTask)))).to.equal('Cancelled'))

  it('gets the fallback of each item of a traverse', async () => {
    const task = R.traverse(
      [5, 50, 50, 5],
      (ms) => R.recoverAll(() => 'fallback')(R.fromPromise(createDelayedSource(ms))),
      { concurrency: 2 },
    )
    const call = trackResult(task({ timeoutMs: 20 }))
    await clock.tick(20)
    expect(call.result).to.eql(right(['ok', 'fallback', 'fallback', 'fallback']))
  })

  it('starts no fallback task, later step or refresh', async () => {
    const work = sinon.spy(resolveOk)
    const withCache = R.withCache(R.makeCache({ ttlMs: 0, staleWhileRevalidateMs: 1000 }), 1)
    await withCache(resolveOk)()
    await runWithTimeout(withCache(work), 0)
    await runWithTimeout(R.orElse(() => work)(hangingTask))
    await runWithTimeout(
      pipe(
        hangingTask,
        R.recoverAll(() => 0),
        R.flatMap(() => work),
      ),
    )
    expect(work.callCount).to.equal(0)
  })

  it('gives no fallback to a child call, whose function has been abandoned', async () => {
    const fallback = sinon.spy()
    await runWithTimeout(R.fromPromise((context) => R.recoverAll(fallback)(hangingTask)(context)))
    expect(fallback.callCount).to.equal(0)
  })

  it('gives no fallback to a caller that has aborted', async () => {
    const task = R.recoverAll(() => 'fallback')(hangingTask)
    expect(getTag(await task({ signal: AbortSignal.abort(), timeoutMs: 0 }))).to.equal('Cancelled')
  })
})
