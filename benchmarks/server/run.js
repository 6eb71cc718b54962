// Usage: node run.js [regular expression for row names]. VARIANTS=library,none selects the variants.
// `node run.js --quick` runs the library alone on a subset, in under 4 minutes.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { MACHINE_DESCRIPTION, median, formatPercent, printTable, quantile } from '../report.js'
import { runClosedLoop, runOpenLoop, CONNECTION_MODES } from './load.js'

const IS_QUICK = process.argv[2] === '--quick'
const ROW_PATTERN = IS_QUICK
  ? /^(3|10)x, work .* (1|30) ms.*open sockets|^3x after|^2x, a grow|^5x, a socket|^A (burst|closed)|^1,000|handler, 100/
  : new RegExp(process.argv[2] ?? '')
const VARIANTS =
  process.env.VARIANTS?.split(',') ??
  (IS_QUICK ? ['library'] : ['none', 'under-pressure', 'overload-protection', 'library'])
const DURATIONS = { warmUpMs: 2500, measureMs: Number(process.env.MEASURE_MS ?? 4000) }

const MIXED = { cpuMs: [1.5, 12] }
const dependency = createServer({ noDelay: true }, (socket) =>
  socket.on('error', () => {}).on('data', (bytes) => setTimeout(() => socket.write(bytes), bytes[0])),
).unref()
await once(dependency.listen(0, '127.0.0.1'), 'listening')
const AFTER_IO = { ...MIXED, waitMs: 30, ioPort: dependency.address().port }
const AFTER_TIMER = { ...MIXED, waitMs: 30 }

const withService = async (variant, work, use) => {
  const child = fork(new URL('service.js', import.meta.url), [variant, JSON.stringify(work)])
  const [port] = await once(child, 'message')
  const result = await use(port)
  child.kill('SIGKILL')
  await once(child, 'exit')
  return result
}

/** Returns the requests per second that the handler's CPU time alone allows. No real server reaches it. */
const computeCapacity = ({ cpuMs: [minMs, maxMs] }) => 2000 / (minMs + maxMs)

const runOverload = (variant, work, mode, load, options) =>
  withService(variant, work, (port) =>
    runOpenLoop(port, CONNECTION_MODES[mode], load * computeCapacity(work), { ...DURATIONS, ...options }),
  )

const getLatencies = (calls, work) =>
  calls.filter(({ status }) => status === 200).map(({ ms }) => ms - (work.waitMs ?? 0))
const formatP99 = (latencies) => `${latencies.length > 0 ? quantile(latencies, 0.99).toFixed(0) : '-'} ms`

const formatSummary = (calls, work) => {
  const served = getLatencies(calls, work)
  const goodput = served.length / (DURATIONS.measureMs / 1000) / computeCapacity(work)
  const noResponseRatio = calls.filter(({ status }) => status === 0).length / calls.length
  return `${formatPercent(goodput)}, ${formatP99(served)}, ${formatPercent(noResponseRatio)}`
}

const measureTable = async (title, rows, measureCell) => {
  const lines = []
  for (const [name, ...row] of rows.filter(([label]) => ROW_PATTERN.test(label))) {
    const cells = []
    for (const variant of VARIANTS) cells.push(await measureCell(variant, ...row))
    lines.push([name, ...cells])
    console.error(lines.at(-1).join(' | '))
  }
  if (lines.length > 0) printTable([title, ...VARIANTS], lines)
}

const modes = Object.keys(CONNECTION_MODES)
console.log(
  `\nGoodput as a ratio of capacity, p99 of successful requests less the handler's wait, and requests with no response. ${MACHINE_DESCRIPTION}\n`,
)
const measureOverload = async (variant, work, mode, load) =>
  formatSummary(await runOverload(variant, work, mode, load), work)

await measureTable(
  'Load',
  [
    ...[2, 5, 10].flatMap((load) => modes.map((mode) => [`${load}x, ${mode}`, MIXED, mode, load])),
    ['3x of 1.5 ms each, a socket for each request', { cpuMs: [1.5, 1.5] }, modes[2], 3],
    ['10x of 1.5 ms each, 2,000 open sockets', { cpuMs: [1.5, 1.5] }, modes[1], 10],
    ['3x after 30 ms of I/O, a socket for each request', AFTER_IO, modes[2], 3],
  ],
  measureOverload,
)

const BEFORE_WAIT_RATIOS = Object.entries({ before: 1, around: 0.5, after: 0 })
const createWaitingRows = (waits) =>
  waits.flatMap(([load, waitName, work, mode]) =>
    BEFORE_WAIT_RATIOS.map(([position, beforeWaitRatio]) => [
      `${load}x, work ${position} ${waitName}, ${mode}`,
      { ...work, beforeWaitRatio },
      mode,
      load,
    ]),
  )

await measureTable(
  'Handlers that wait',
  createWaitingRows(
    modes.slice(1).flatMap((mode) =>
      [1, 10, 30].flatMap((waitMs) => [
        [3, `a timer of ${waitMs} ms`, { ...AFTER_TIMER, waitMs }, mode],
        [10, `${waitMs} ms of I/O`, { ...AFTER_IO, waitMs }, mode],
      ]),
    ),
  ),
  measureOverload,
)

// The scheduler's constants were not tuned on these loads.
await measureTable(
  'Validation loads',
  createWaitingRows([
    [4, '20 ms of I/O, 1 to 5 ms of CPU', { ...AFTER_IO, waitMs: 20, cpuMs: [1, 5] }, modes[0]],
    [7, 'a timer of 4 ms, 3 to 7 ms of CPU', { waitMs: 4, cpuMs: [3, 7] }, modes[1]],
    [5, 'a timer of 15 ms, 6 to 14 ms of CPU', { waitMs: 15, cpuMs: [6, 14] }, modes[2]],
  ]),
  measureOverload,
)

// The service passes the path to the guard as the priority or the tenant. Paths other than 'normal' are measured.
const selectPriority = () => (Math.random() < 0.1 ? 'high' : 'normal')
const selectTenant = () => (Math.random() < 6 / 6.3 ? 'normal' : `light${Math.floor(10 * Math.random())}`)
await measureTable(
  'Served, and p99',
  [
    ['High priority, a tenth of 5x', { ...MIXED, pathOption: 'priority' }, 5, selectPriority],
    ...[
      ['with no tenant function', MIXED],
      ['with a tenant function', { ...MIXED, pathOption: 'tenant' }],
      ['with a tenant function, after 10 ms of I/O', { ...AFTER_IO, waitMs: 10, pathOption: 'tenant' }],
    ].map(([name, work]) => [`Ten tenants at 0.03x each beside one at 6x, ${name}`, work, 6.3, selectTenant]),
  ],
  async (variant, work, load, selectPath) => {
    const calls = await runOverload(variant, work, modes[1], load, { selectPath })
    const measured = calls.filter(({ path }) => path !== 'normal')
    const latencies = getLatencies(measured, work)
    return `${formatPercent(latencies.length / measured.length, 1)}, ${formatP99(latencies)}`
  },
)

await measureTable(
  'No overload: rejections, and responses per second',
  [
    ['A burst of 130, about 0.9 s of work', MIXED, 130, 0],
    ['A closed loop of 100', MIXED, 100, 4000],
    ['A closed loop of 100, after 30 ms of I/O', AFTER_IO, 100, 4000],
    ['A closed loop of 100, after a timer of 30 ms', AFTER_TIMER, 100, 4000],
    ['1,000 waiting for 500 ms', { waitMs: 500 }, 1000, 3000],
    ['A closed loop of 100, with 20 ms of background work per iteration', { backgroundMs: 20 }, 100, 5000],
  ],
  async (variant, work, connections, durationMs) => {
    const { rejected, perSecond } = await withService(variant, work, (port) =>
      runClosedLoop(port, connections, durationMs),
    )
    return `${rejected}, ${perSecond.toFixed(0)}`
  },
)

// Alternates between two servers in short time slices, so that drift affects both equally.
const measureRelativeThroughput = (variant, connections) =>
  withService('none', {}, (unguardedPort) =>
    withService(variant, {}, async (port) => {
      const ratios = []
      for (let slice = 0; slice < 24; slice++) {
        const [first, second] = slice % 2 ? [unguardedPort, port] : [port, unguardedPort]
        const rates = {
          [first]: await runClosedLoop(first, connections, 200),
          [second]: await runClosedLoop(second, connections, 200),
        }
        ratios.push(rates[port].perSecond / rates[unguardedPort].perSecond)
      }
      return formatPercent(median(ratios.slice(4)))
    }),
  )
await measureTable(
  'Ratio to unguarded throughput',
  [10, 100].map((count) => [`An empty handler, ${count} connections`, count]),
  measureRelativeThroughput,
)
