// Run with: node docs/examples/shop/main.ts
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import { fileURLToPath } from 'node:url'
import * as R from 'resilience-ts'
import { makeShop } from './service.ts'

const listen = async (server: Server) => {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const address = server.address()
  if (address === null || typeof address === 'string') throw new Error('Expected a TCP address')
  return `http://127.0.0.1:${address.port}`
}

const startStub = (body: unknown, { failureRate = 0, maxDelayMs = 20 }) =>
  listen(
    createServer((_request, response) => {
      response.statusCode = Math.random() < failureRate ? 500 : 200
      setTimeout(() => response.end(JSON.stringify(body)), Math.random() * maxDelayMs)
    }),
  )

// Each stub is occasionally failing or slow, to exercise the fallbacks and the dashboard.
const urls = {
  inventory: await startStub({ count: 3 }, { failureRate: 0.2 }),
  pricing: await startStub({ cents: 1999 }, { failureRate: 0.1 }),
  reviews: await startStub([{ stars: 5, text: 'Does the job.' }], { maxDelayMs: 400 }),
}

const configPath = fileURLToPath(new URL('application.yml', import.meta.url))
const shop = await R.toPromise(makeShop(configPath, urls))
const url = await listen(shop.server)
process.once('SIGINT', () => void shop.close().then(() => process.exit()))

console.log(`Product    ${url}/products/A-1
Dashboard  ${url}/ops
Config     ${configPath} (edits apply as you save)`)
