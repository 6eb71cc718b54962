import { expect } from 'chai'
import sinon from 'sinon'
import {
  makeRequestCollapser,
  runInRequest,
  withRequestCache,
} from '../../../lib/integrations/request/index.ts'
import { createJobQueue } from '../../support/job-queue.ts'
import {
  createArray,
  delay,
  rejectWithError,
  resolveOk,
  right,
  testError,
  useClock,
} from '../../support/tools.ts'

describe('isolation of requests', () => {
  const clock = useClock()

  it("bypasses the cache for a task that a job queue runs in another request's context", async () => {
    const enqueueJob = createJobQueue()
    const serve = (user) =>
      runInRequest(() =>
        enqueueJob(withRequestCache('user')(async () => user)).then((result) => delay(1).then(() => result)),
      )
    expect(await clock.runAllTimers(Promise.all([serve('alice'), serve('bob')]))).to.eql([
      right('alice'),
      right('bob'),
    ])
  })

  it('bypasses the cache in a request that has ended', async () => {
    const load = sinon.spy(resolveOk)
    const task = withRequestCache('user')(load)
    await runInRequest(async () => {
      await task()
      setTimeout(task, 10)
    })
    await clock.tick(10)
    expect(load.callCount).to.equal(2)
  })

  it('keeps the cache of a request whose function returns no promise', async () => {
    const load = sinon.spy(resolveOk)
    runInRequest(() => void createArray(2, (index) => setTimeout(withRequestCache('user')(load), index)))
    await clock.tick(10)
    expect(load.callCount).to.equal(1)
  })

  it("adds no key of another request's task to a batch", async () => {
    const source = sinon.spy((keys) => async () => new Map(keys.map((key) => [key, key])))
    const collapser = makeRequestCollapser(source)
    const otherTask = runInRequest(() => collapser.get('bob'))
    await runInRequest(() => Promise.all([collapser.get('alice')(), otherTask()]))
    expect(source.args).to.eql([[['alice']], [['bob']]])
  })

  it('passes on the rejection of the function', async () =>
    expect(await runInRequest(rejectWithError).catch((error) => error)).to.equal(testError))
})
