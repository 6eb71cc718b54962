import { expect } from 'chai'
import { runCommand } from '../../support/consumer.ts'

const runWithoutAsyncLocalStorage = (code) =>
  runCommand(process.execPath, [
    '--input-type=module',
    '-e',
    `delete process.getBuiltinModule; const R = await import('./dist/esm/index.js'); ${code}`,
  ])

describe('a runtime without AsyncLocalStorage', () => {
  const countAttemptsBeside = (concurrentTasks) =>
    runWithoutAsyncLocalStorage(`
      const write = R.unrepeatable(async () => {})
      const ineffectiveWrite = R.unrepeatable(() => Promise.reject(1), { hadNoEffect: () => true })
      await write()
      let attemptCount = 0
      const read = () => new Promise((_resolve, reject) => setImmediate(reject, attemptCount++))
      await Promise.all([R.withRetry({ backoff: 0, maxAttempts: 2 })(read), ${concurrentTasks}].map((task) => task()))
      console.log(attemptCount)`)

  it('retries a call that started after the last operation', () =>
    expect(countAttemptsBeside('')).to.equal('2'))

  it('stops the retries of a call that overlaps any operation', () =>
    expect([countAttemptsBeside('write'), countAttemptsBeside('ineffectiveWrite, write')]).to.eql(['1', '1']))

  it('ignores an operation that had no effect', () =>
    expect(countAttemptsBeside('ineffectiveWrite')).to.equal('2'))

  it('stops a retry when an abandoned attempt starts an operation during the backoff', () => {
    const code = `
      let writeCount = 0
      const retry = R.makeRetry({ backoff: 5 })
      const retrying = new Promise((resolve) => retry.subscribe(resolve))
      const source = () => retrying.then(() => R.unrepeatable(async () => writeCount++)())
      console.log((await R.withRetry(retry)(R.withTimeLimiter(1)(source))()).left._tag, writeCount)`
    expect(runWithoutAsyncLocalStorage(code)).to.equal('TimedOut 1')
  })

  it('detects a load that requests its own key synchronously', () => {
    const code = `
      const load = R.withCache(R.makeCache({ ttlMs: 0 }), 1)(() => load())
      console.log((await load()).left.message)`
    expect(runWithoutAsyncLocalStorage(code)).to.include('waits for its own key')
  })
})
