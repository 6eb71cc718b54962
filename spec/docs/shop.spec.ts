import { once } from 'node:events'
import { copyFile, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect } from 'chai'
import * as R from 'resilience-ts'
import { makeShop } from '../../docs/examples/shop/service.ts'
import { runSequentially, waitUntil, useServers } from '../support/tools.ts'

describe('the shop example', () => {
  const serve = useServers()
  const product = {
    sku: 'A-1',
    price: { cents: 1999 },
    availability: 'in stock',
    reviews: [{ stars: 5, text: 'Good' }],
  }
  const respondWithJson = (body) => (response) => response.end(JSON.stringify(body))
  const respondWithStatus = (code) => (response) => response.writeHead(code).end()
  const neverRespond = () => {}
  let directory, configPath, handlers, calls, shop, url

  const getJson = async (path, init?) => {
    const response = await fetch(url + path, init)
    return [response.status, await response.json()]
  }
  const editConfig = async (from, to) =>
    writeFile(configPath, (await readFile(configPath, 'utf8')).replace(from, to))
  const startShop = async () => {
    const urls = {}
    for (const name of Object.keys(handlers)) {
      urls[name] = await serve((_request, response) => {
        calls[name].push(response)
        handlers[name](response)
      })
    }
    shop = await R.toPromise(makeShop(configPath, urls))
    await once(shop.server.listen(0, '127.0.0.1'), 'listening')
    url = `http://127.0.0.1:${shop.server.address().port}`
  }

  beforeEach(async () => {
    directory = await mkdtemp(join(tmpdir(), 'shop-'))
    configPath = join(directory, 'application.yml')
    await copyFile('docs/examples/shop/application.yml', configPath)
    // Longer than the test timeout, so that no time limiter expires unless a test shortens it.
    await editConfig(/timeoutDuration: \w+/g, 'timeoutDuration: 1m')
    handlers = {
      inventory: respondWithJson({ count: 3 }),
      pricing: respondWithJson(product.price),
      reviews: respondWithJson(product.reviews),
    }
    calls = { inventory: [], pricing: [], reviews: [] }
  })

  afterEach(async () => {
    await shop?.close()
    await rm(directory, { recursive: true })
  })

  it('combines the responses of the three dependencies', async () => {
    await startShop()
    expect(await runSequentially(2, () => getJson('/products/A-1'))).to.eql([
      [200, product],
      [200, product],
    ])
  })

  it('caches only the price', async () => {
    await startShop()
    await runSequentially(2, () => getJson('/products/A-1'))
    expect([calls.inventory.length, calls.pricing.length, calls.reviews.length]).to.eql([2, 1, 2])
  })

  it('uses the inventory and reviews fallbacks before and after their circuits open', async () => {
    Object.assign(handlers, { inventory: respondWithStatus(500), reviews: respondWithJson('not a list') })
    await startShop()
    for (const result of await runSequentially(12, () => getJson('/products/A-1')))
      expect(result).to.eql([200, { ...product, availability: 'unknown', reviews: [] }])
    expect([calls.inventory.length, calls.reviews.length]).to.eql([10, 10])
  })

  it('serves a stale price when pricing fails', async () => {
    await editConfig('ttl: 5s', 'ttl: 1ms')
    await startShop()
    await getJson('/products/A-1')
    handlers.pricing = respondWithStatus(500)
    await waitUntil(async () => {
      expect(await getJson('/products/A-1')).to.eql([200, product])
      return calls.pricing.length > 1
    })
  })

  it('responds with 502 when pricing fails and no price is cached', async () => {
    handlers.pricing = respondWithStatus(500)
    await startShop()
    expect(await getJson('/products/B-2')).to.eql([502, { error: 'HttpError' }])
  })

  it('responds with 404 for an unknown product without a retry', async () => {
    handlers.pricing = respondWithStatus(404)
    await startShop()
    expect([(await getJson('/products/Z-9'))[0], calls.pricing.length]).to.eql([404, 1])
  })

  it('responds with 404 for an unknown path', async () => {
    await startShop()
    expect([(await getJson('/opsx'))[0], calls.pricing.length]).to.eql([404, 0])
  })

  it('aborts every dependency request when the client disconnects', async () => {
    handlers = { inventory: neverRespond, pricing: neverRespond, reviews: neverRespond }
    await startShop()
    const client = new AbortController()
    const call = getJson('/products/A-1', { signal: client.signal }).catch((error) => error.name)
    const getOpenResponses = () => Object.values(calls).flat()
    await waitUntil(() => getOpenResponses().length === 3)
    client.abort()
    expect(await call).to.equal('AbortError')
    await waitUntil(() => getOpenResponses().every((response) => response.closed))
  })

  it("responds with 504 when its caller's deadline expires", async () => {
    handlers.pricing = neverRespond
    await startShop()
    expect(await getJson('/products/A-1', { headers: { 'grpc-timeout': '200m' } })).to.eql([
      504,
      { error: 'Cancelled' },
    ])
  })

  it('applies an edit of the config file', async () => {
    await startShop()
    await getJson('/products/A-1')
    await editConfig('ttl: 5s', 'ttl: 0')
    handlers.pricing = respondWithJson({ cents: 999 })
    // Shorter than the old TTL of 5 s.
    await waitUntil(async () => (await getJson('/products/A-1'))[1].price.cents === 999, 4000)
  })

  it('does not start with an invalid config file', async () => {
    await editConfig('maxAttempts', 'maxAtempts')
    expect((await makeShop(configPath, {})()).left.message).to.include('did you mean maxAttempts?')
  })

  it('serves the monitor under /ops', async () => {
    await startShop()
    await getJson('/products/A-1')
    expect((await fetch(`${url}/ops`)).headers.get('content-type')).to.include('text/html')
    const metrics = await (await fetch(`${url}/ops/metrics`)).text()
    for (const name of Object.keys(handlers)) expect(metrics).to.include(`name="${name}"`)
  })
})
