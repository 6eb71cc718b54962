import { once } from 'node:events'
import { createServer, type RequestListener } from 'node:http'
import type { AddressInfo } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { pipe } from 'fp-ts/lib/function.js'
import * as R from 'resilience-ts'

const SLOW_MS = 4000
const HEALTHY_MS = 20

export interface Service {
  readonly url: string
  /** The number of requests received, the number in flight, and the maximum of `inFlight`. */
  readonly load: { total: number; inFlight: number; peak: number }
  close(): void
}

export const serve = async (
  handleRequest: (...args: Parameters<RequestListener>) => Promise<unknown>,
): Promise<Service> => {
  const load = { total: 0, inFlight: 0, peak: 0 }
  const server = createServer((request, response) => {
    load.total++
    load.peak = Math.max(load.peak, ++load.inFlight)
    void handleRequest(request, response).finally(() => load.inFlight--)
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  return { url: `http://127.0.0.1:${port}`, load, close: () => server.close().closeAllConnections() }
}

/** Like most servers, inventory finishes its work even after the client has disconnected. */
export const startInventory = (isSlow: () => boolean): Promise<Service> =>
  serve(async (_request, response) => {
    await sleep(isSlow() ? SLOW_MS : HEALTHY_MS, undefined, { ref: false })
    response.end('in stock')
  })

export const createInventoryClient =
  (inventory: Service) =>
  ({ signal }: R.CallOptions = {}): Promise<string> =>
    fetch(inventory.url, { signal: signal ?? null }).then((response) => response.text())

export const bulkhead = R.makeBulkhead({ name: 'inventory', maxConcurrentCalls: 10 })
export const timeLimiter = R.makeTimeLimiter({ name: 'inventory', timeoutMs: 250 })
export const breaker = R.makeCircuitBreaker({
  name: 'inventory',
  slidingWindowSize: 20,
  minimumNumberOfCalls: 10,
  waitDurationInOpenStateMs: 1000,
})

export const protect = (source: R.Source<never, string>): (() => Promise<string>) => {
  const task = pipe(
    source,
    R.withBulkhead(bulkhead),
    R.withTimeLimiter(timeLimiter),
    R.withCircuitBreaker(breaker),
    R.recover(['TimedOut', 'CircuitOpen', 'BulkheadFull'], () => 'stock unknown'),
  )
  return () => R.toPromise(task)
}

/** Serves up to 100 concurrent requests. `/order` calls inventory; `/browse` does not, and fails only by starvation. */
export const startOrders = async (checkStock: () => Promise<string>): Promise<Service> => {
  const orders: Service = await serve(async (request, response) => {
    if (orders.load.inFlight > 100) return response.writeHead(503).end('overloaded')
    if (request.url === '/browse') return response.end('catalogue')
    return checkStock().then(
      (stock) => response.end(stock),
      () => response.writeHead(500).end('error'),
    )
  })
  return orders
}
