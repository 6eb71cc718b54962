import { createServer as createHttp2Server } from 'node:http2'
import { text } from 'node:stream/consumers'
import { expect } from 'chai'
import sinon from 'sinon'
import { callOptionsOf } from '../../../lib/integrations/server/index.ts'
import { throwError } from '../../support/tools.ts'
import { useGuardedServers } from './test-servers.ts'

describe('the tenant option of guardServer', () => {
  const { serveHandler, startServer } = useGuardedServers()
  const respondWithTenant = (request, response) =>
    response.end(JSON.stringify([callOptionsOf(request).tenant]))
  const fetchTenant = async (options) => {
    const { url } = await serveHandler(respondWithTenant, options)
    return (await (await fetch(url)).json())[0]
  }

  for (const tenant of ['acme', '', 0, 7])
    it(`passes ${JSON.stringify(tenant)} to callOptionsOf`, async () =>
      expect(await fetchTenant({ tenant: () => tenant })).to.equal(tenant))

  it('passes the tenant of an exempt request to callOptionsOf', async () =>
    expect(await fetchTenant({ tenant: () => 'acme', priority: () => 'exempt' })).to.equal('acme'))

  for (const [behavior, tenant, errorCount] of [
    ['returns undefined', () => undefined, 0],
    ['returns null', () => null, 0],
    ['throws', throwError, 1],
    ['returns an array', () => ['acme'], 1],
    ['returns NaN', () => NaN, 1],
  ])
    it(`serves a request without a tenant if the function ${behavior}`, async () => {
      const logError = sinon.stub(console, 'error')
      expect([await fetchTenant({ tenant }), logError.callCount]).to.eql([null, errorCount])
    })

  it('rejects invalid tenantWeights', async () => {
    const { guard } = await serveHandler(respondWithTenant)
    expect(() => guard.update({ tenantWeights: { acme: 0 } })).to.throw(RangeError, 'tenantWeights')
  })

  describe('with HTTP/2 requests that arrive together', () => {
    const getTenant = ({ url }) => url.slice(1)
    /** Returns the tenants in the order in which their handlers started. */
    const sendRequests = async (tenants, options, onHandlerStart = (_guard) => {}) => {
      const startedTenants = []
      const server = createHttp2Server((request, response) => {
        startedTenants.push(getTenant(request))
        onHandlerStart(guard)
        response.end()
      })
      const { guard, openSession } = await startServer(server, options)
      const session = await openSession()
      await Promise.all([...tenants].map((tenant) => text(session.request({ ':path': `/${tenant}` }))))
      return startedTenants.join('')
    }

    it('starts the tenants in turn', async () =>
      expect(await sendRequests('aaabbc', { tenant: getTenant })).to.equal('abcaba'))

    it('rejects from the tenant with the largest backlog', async () =>
      expect(await sendRequests('aaaab', { tenant: getTenant, maxQueueSize: 3 })).to.equal('aba'))

    it('serves the queued requests after an update removes the function', async () => {
      const removeTenant = (guard) => guard.update({ tenant: undefined })
      expect(await sendRequests('aaabbc', { tenant: getTenant }, removeTenant)).to.equal('abcaba')
    })

    it('serves the queued requests after an update adds the function', async () => {
      const addTenant = (guard) => guard.update({ tenant: getTenant })
      expect(await sendRequests('aaabbc', {}, addTenant)).to.equal('aaabbc')
    })
  })
})
