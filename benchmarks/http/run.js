// The throughput of a loopback HTTP client with protection, as a ratio of the same client without it.
// Usage: node run.js [part of a row's name]
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { startServer } from '../dependency.js'
import { MACHINE_DESCRIPTION, mean, formatPercent, printTable } from '../report.js'
import { createClientPairs } from './clients.js'

const ROUNDS = Number(process.env.ROUNDS ?? 5)
const CONNECTIONS = 8
const SLICE_MS = 100
const SLICE_COUNT = 12
const WARM_UP_MS = 1000

const server = await startServer()

const startVariant = async (name, variant) => {
  const child = fork(new URL('variant.js', import.meta.url), [server.url, name, variant])
  await once(child, 'message')
  const measureRate = async (sliceMs) => {
    child.send({ connections: CONNECTIONS, sliceMs })
    return (await once(child, 'message'))[0]
  }
  await measureRate(WARM_UP_MS)
  return { measureRate, rates: [], stop: () => child.disconnect() }
}

/** Alternates short time slices in random order, so that drift affects both variants equally. */
const measurePair = async (name) => {
  const variants = [await startVariant(name, 0), await startVariant(name, 1)]
  for (let slice = 0; slice < SLICE_COUNT; slice++)
    for (const variant of Math.random() < 0.5 ? variants : variants.toReversed())
      variant.rates.push(await variant.measureRate(SLICE_MS))
  for (const variant of variants) variant.stop()
  return variants.map(({ rates }) => mean(rates))
}

const rows = []
const names = Object.keys(await createClientPairs(server.url)).filter((name) =>
  new RegExp(process.argv[2] ?? '').test(name),
)
for (const name of names) {
  const rounds = []
  for (let count = 0; count < ROUNDS; count++) rounds.push(await measurePair(name))
  const ratios = rounds.map(([unprotectedRate, protectedRate]) => protectedRate / unprotectedRate)
  const range = `${formatPercent(Math.min(...ratios), 1)} to ${formatPercent(Math.max(...ratios), 1)}`
  rows.push([
    name,
    mean(rounds.map(([unprotectedRate]) => unprotectedRate)).toFixed(0),
    formatPercent(mean(ratios), 1),
    range,
  ])
}
console.log(`\n${CONNECTIONS} connections, ${ROUNDS} pairs of processes per row. ${MACHINE_DESCRIPTION}\n`)
printTable(['Client', 'Unprotected, calls/s', 'Protected', 'Range'], rows)
server.stop()
process.exit()
