// Usage: node run.js <peers | paths> [part of a case's name]
import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { renderBarChart, MACHINE_DESCRIPTION, median, printTable, saveChart } from '../report.js'

const ROUNDS = Number(process.env.ROUNDS ?? 5)
const LOADS = ['sequential', 'concurrent']
const [suite = 'peers', filter = ''] = process.argv.slice(2)
const { cases } = await import(`./${suite}.js`)

const measureVariant = (...args) =>
  Number(
    execFileSync(process.execPath, [fileURLToPath(new URL('variant.js', import.meta.url)), suite, ...args]),
  )

const results = []
for (const [name, variants] of Object.entries(cases).filter(([title]) => new RegExp(filter).test(title))) {
  const samples = Object.fromEntries(Object.keys(variants).map((variant) => [variant, LOADS.map(() => [])]))
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, load] of LOADS.entries()) {
      for (const variant in variants) samples[variant][index].push(measureVariant(name, variant, load))
    }
  }
  const { library, ...peers } = samples
  const ns = library.map(median)
  const compared = Object.entries(peers).map(([peer, times]) => ({
    name,
    ns,
    peer,
    peerNs: times.map(median),
  }))
  results.push(...(compared.length > 0 ? compared : [{ name, ns }]))
  console.error(`timed: ${name}`)
}

const formatPair = (values, digits) => values?.map((value) => value.toFixed(digits)).join(' / ') ?? ''
const computeSpeedups = ({ ns, peerNs }) => peerNs?.map((value, index) => value / ns[index])

console.log(
  `\nns per call, sequential / 1,000 concurrent. Median of ${ROUNDS} processes. ${MACHINE_DESCRIPTION}\n`,
)
printTable(
  ['Case', 'Library, ns', 'Peer', 'Peer, ns', 'Ratio'],
  results.map((result) => [
    result.name,
    formatPair(result.ns, 0),
    result.peer ?? '',
    formatPair(result.peerNs, 0),
    formatPair(computeSpeedups(result), 2),
  ]),
)

const bars = results
  .filter(({ peer }) => peer)
  .map((result) => ({ label: `${result.name}: ${result.peer}`, values: computeSpeedups(result) }))
saveChart(
  'speed',
  renderBarChart(
    `Speedup over the peer, on Node ${process.versions.node}`,
    ['sequential', '1,000 concurrent'],
    bars,
  ),
)
