import { expect } from 'chai'
import { createReplica, SERVERS_WITH_HEADERS, startNginxLimiter } from '../../../benchmarks/quota/real.js'
import * as R from '../../../lib/index.ts'
import { describeWith, NGINX } from '../../support/programs.ts'
import { createArray, getTag, runSequentially } from '../../support/tools.ts'

describe('an adaptive rate limiter with a real server', () => {
  let server
  afterEach(() => server.stop())

  for (const [name, start] of Object.entries(SERVERS_WITH_HEADERS))
    it(`sends only the quota that ${name} reports`, async () => {
      server = await start({ limit: 10, periodMs: 600_000 })
      const limiter = R.makeRateLimiter({ adaptive: true, maxWaitMs: 0 })
      const send = R.withRateLimiter(limiter)(({ signal }) => fetch(server.url, { signal }))
      await send()
      expect(limiter.metrics().remaining).to.eql({ requests: 9 })
      const results = await Promise.all(createArray(20, () => send()))
      expect(results.map((result) => result.right?.status ?? getTag(result))).to.eql([
        ...createArray(9, () => 200),
        ...createArray(11, () => 'RateLimited'),
      ])
      expect((await fetch(server.url)).status).to.equal(429)
    })

  describeWith(NGINX, "that sends no headers, nginx's limit_req,", (program) => {
    it('finds the rate from throttled responses', async () => {
      server = await startNginxLimiter(program, 30)
      const statuses = []
      const send = createReplica(server.url, ({ status }) => statuses.push(status))
      await Promise.all(createArray(2, () => runSequentially(60, () => send({ waitForReady: true }))))
      const countStatus = (expected) => statuses.filter((status) => status === expected).length
      expect(countStatus(200)).to.equal(120)
      expect(countStatus(429)).to.be.within(1, 12)
    })
  })
})
