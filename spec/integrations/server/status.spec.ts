import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { fetch as guardedFetch } from '../../../lib/integrations/fetch/index.ts'
import { statusOf } from '../../../lib/integrations/server/index.ts'
import { neverSettle, resolveOk, throwError } from '../../support/tools.ts'
import { useGuardedServers } from './test-servers.ts'

describe('statusOf', () => {
  const { serveHandler } = useGuardedServers()

  it('maps a library error to the same status whether it is a value, thrown or wrapped', async () => {
    const { url } = await serveHandler(({ url: path }, response) =>
      path === '/reset'
        ? response.destroy()
        : response.writeHead(Number(path.slice(1)), path === '/429' ? { 'retry-after': '7' } : {}).end(),
    )
    const breaker = R.makeCircuitBreaker({ waitDurationInOpenStateMs: 2500 })
    breaker.transitionTo('open')
    const limiter = R.makeRateLimiter({ limitForPeriod: 1, periodMs: 60_000 })
    await R.withRateLimiter(limiter)(resolveOk)()
    const cases = [
      [R.withCircuitBreaker(breaker)(resolveOk), 503, '3'],
      [R.withRateLimiter(limiter)(resolveOk), 503, '60'],
      [R.withRateLimiter(limiter, { permits: 2 })(resolveOk), 413],
      [R.withBulkhead(R.makeBulkhead({ maxConcurrentCalls: 0 }))(resolveOk), 503, '1'],
      [R.withTimeLimiter(1)(neverSettle), 504],
      [() => R.fromPromise(neverSettle)({ timeoutMs: 1 }), 504],
      [() => R.fromPromise(neverSettle)({ signal: AbortSignal.abort() }), 499],
      [guardedFetch(`${url}/404`), 502],
      [guardedFetch(`${url}/429`), 503, '7'],
      [guardedFetch(`${url}/reset`), 502],
      [R.makeCollapser(() => async () => new Map()).get(1), 404],
    ]
    for (const [task, status, retryAfter] of cases) {
      const thrownError = await R.toPromise(task).catch((error) => error)
      for (const error of [
        (await task()).left,
        thrownError,
        new Error('An SDK failed', { cause: thrownError }),
      ])
        expect(statusOf(error)).to.eql({ status, headers: retryAfter ? { 'retry-after': retryAfter } : {} })
    }
  })

  it('maps any other Failed to 500', async () => {
    expect(statusOf((await R.fromPromise(throwError)()).left).status).to.equal(500)
  })

  it('returns undefined for a value that is not a library error', () => {
    expect([statusOf(new Error('application error')), statusOf(null)]).to.eql([undefined, undefined])
  })
})
