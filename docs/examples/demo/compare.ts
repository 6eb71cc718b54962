import { setTimeout as sleep } from 'node:timers/promises'
import { createInventoryClient, breaker, protect, startInventory, startOrders } from './services.ts'

const DURATION_SECONDS = 12
const SLOW_FROM_SECOND = 2
const SLOW_UNTIL_SECOND = 8
const ORDERS_PER_SECOND = 80

interface Sample {
  readonly path: string
  readonly text: string
  readonly latencyMs: number
}

let startedAt = Infinity
const getElapsedSeconds = (): number => (performance.now() - startedAt) / 1000
const isSlow = (): boolean =>
  getElapsedSeconds() >= SLOW_FROM_SECOND && getElapsedSeconds() < SLOW_UNTIL_SECOND

const startVariant = async (
  wrap: (getStock: ReturnType<typeof createInventoryClient>) => () => Promise<string>,
) => {
  const inventory = await startInventory(isSlow)
  const orders = await startOrders(wrap(createInventoryClient(inventory)))
  const samples: Sample[] = []
  const sendRequest = async (path: string): Promise<void> => {
    const sentAt = performance.now()
    const text = await fetch(orders.url + path).then((response) => response.text())
    samples.push({ path, text, latencyMs: performance.now() - sentAt })
  }
  return { inventory, orders, samples, sendRequest }
}

const states: string[] = [breaker.state]
breaker.subscribe((event) => event._tag === 'StateChanged' && states.push(event.to))

const variants = [await startVariant((getStock) => getStock), await startVariant(protect)]
type Variant = (typeof variants)[number]

const printRow = (label: string, cells: readonly string[]): void =>
  console.log(label.padEnd(34) + cells.map((cell) => cell.padStart(24)).join(''))
const printMetric = (label: string, getValue: (variant: Variant) => string | number): void =>
  printRow(
    label,
    variants.map((variant) => String(getValue(variant))),
  )
const countSamples = ({ samples }: Variant, matches: (sample: Sample) => boolean): number =>
  samples.filter(matches).length
const formatOrderLatency = ({ samples }: Variant, quantile: number): string => {
  const served = samples.filter(({ path, text }) => path === '/order' && text !== 'overloaded')
  const sorted = served.map(({ latencyMs }) => latencyMs).toSorted((a, b) => a - b)
  return `${sorted[Math.floor(quantile * (sorted.length - 1))]?.toFixed(0)} ms`
}

console.log(
  `Two order services each receive ${ORDERS_PER_SECOND} orders and as many catalogue requests per second.`,
)
console.log(
  `From second ${SLOW_FROM_SECOND} to second ${SLOW_UNTIL_SECOND}, their inventory service takes 4 s per call.\n`,
)
printRow('', ['unprotected', 'protected', 'breaker'])

const requests: Promise<void>[] = []
startedAt = performance.now()
for (let sentCount = 1; sentCount <= DURATION_SECONDS * ORDERS_PER_SECOND; sentCount++) {
  for (const variant of variants) requests.push(variant.sendRequest('/order'), variant.sendRequest('/browse'))
  await sleep(Math.max(0, 1000 * (sentCount / ORDERS_PER_SECOND - getElapsedSeconds())))
  if (sentCount % ORDERS_PER_SECOND !== ORDERS_PER_SECOND / 2) continue
  const inFlight = variants.map(({ orders }) => `${orders.load.inFlight} in flight`)
  printRow(`${getElapsedSeconds().toFixed(1).padStart(4)} s  inventory is ${isSlow() ? 'SLOW' : 'healthy'}`, [
    ...inFlight,
    breaker.state,
  ])
}
await Promise.all(requests)

console.log()
printRow('', ['unprotected', 'protected'])
printMetric('Succeeded within 1 s', (variant) => {
  const successCount = countSamples(
    variant,
    ({ text, latencyMs }) => latencyMs < 1000 && text !== 'overloaded' && text !== 'error',
  )
  return `${((100 * successCount) / variant.samples.length).toFixed(0)}%`
})
printMetric('Orders with real stock, in 1 s', (variant) =>
  countSamples(variant, ({ text, latencyMs }) => text === 'in stock' && latencyMs < 1000),
)
printMetric('Orders with the fallback', (variant) =>
  countSamples(variant, ({ text }) => text === 'stock unknown'),
)
printMetric('Orders rejected (503)', (variant) =>
  countSamples(variant, ({ path, text }) => path === '/order' && text === 'overloaded'),
)
printMetric('Catalogue rejected (503)', (variant) =>
  countSamples(variant, ({ path, text }) => path === '/browse' && text === 'overloaded'),
)
printMetric('Order latency, median', (variant) => formatOrderLatency(variant, 0.5))
printMetric('Order latency, p99', (variant) => formatOrderLatency(variant, 0.99))
printMetric('Peak concurrency of orders', ({ orders }) => orders.load.peak)
printMetric('Peak concurrency of inventory', ({ inventory }) => inventory.load.peak)
printMetric('Calls that inventory received', ({ inventory }) => inventory.load.total)
printRow('Breaker at the end', ['none', breaker.state])
console.log(`\nBreaker states: ${states.join(' > ')}`)

for (const { orders, inventory } of variants) for (const service of [orders, inventory]) service.close()
