// The cost of a scrape, a monitor sample and a config load, for 100 to 10,000 instances.
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import sinon from 'sinon'
import { loadConfig, makeRegistry } from '../dist/esm/integrations/config/index.js'
import * as R from '../dist/esm/index.js'
import { makeMonitor } from '../dist/esm/integrations/monitor/index.js'
import { MetricsCollector } from '../dist/esm/integrations/monitor/metrics-collector.js'
import { MACHINE_DESCRIPTION, median, printTable } from './report.js'

const measureDuration = async (f) => {
  const samples = []
  for (let round = 0; round < 7; round++) {
    const startedAt = performance.now()
    await f()
    samples.push(performance.now() - startedAt)
  }
  return `${median(samples).toFixed(1)} ms`
}

/** Measures the maximum event-loop delay while `f` runs. */
const measureMaxEventLoopDelay = async (f) => {
  const delays = []
  for (let round = 0; round < 7; round++) {
    let [maxDelayMs, lastIterationAt, isDone] = [0, performance.now(), false]
    const running = f().then(() => (isDone = true))
    do {
      await yieldToEventLoop()
      maxDelayMs = Math.max(maxDelayMs, performance.now() - lastIterationAt)
      lastIterationAt = performance.now()
    } while (!isDone)
    await running
    delays.push(maxDelayMs)
  }
  return `${median(delays).toFixed(1)} ms`
}

const measureOperations = async (instances) => {
  const names = Array.from({ length: instances / 5 }, (_, index) => `service-${index}`)
  const renderSection = (name, setting) =>
    `resilience4j.${name}.instances:\n${names.map((instanceName) => `  ${instanceName}:\n    ${setting}\n`).join('')}`
  const directory = mkdtempSync(join(tmpdir(), 'bench-'))
  const file = join(directory, 'application.yml')
  const settings = {
    circuitbreaker: 'slidingWindowSize: 50',
    retry: 'maxAttempts: 2',
    bulkhead: 'maxConcurrentCalls: 9',
    timelimiter: 'timeoutDuration: 2s',
  }
  writeFileSync(
    file,
    Object.entries(settings)
      .map((pair) => renderSection(...pair))
      .join(''),
  )
  const config = (await loadConfig(file)()).right

  const clock = sinon.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  const registry = makeRegistry(config)
  const monitor = makeMonitor(registry)
  const server = createServer(monitor).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const url = `http://127.0.0.1:${server.address().port}`
  const fetchText = (path) => fetch(url + path).then((response) => response.text())
  const callAllPolicies = () =>
    Promise.all(names.map((name) => R.withPolicy(registry.policy(name))(async () => 1)()))
  await callAllPolicies()
  clock.tick(1000)
  // A real scraper runs in another process, so the body is discarded without decoding.
  const scrapeMetrics = async () => (await fetch(`${url}/metrics`)).body.pipeTo(new WritableStream())

  const results = {
    'Load the YAML file': await measureDuration(loadConfig(file)),
    Reload: await measureDuration(() => registry.reload(config)),
    '/metrics': await measureDuration(scrapeMetrics),
    '/metrics, maximum event-loop delay': await measureMaxEventLoopDelay(scrapeMetrics),
    '/metrics, size': `${((await fetchText('/metrics')).length / 1000).toFixed(0)} kB`,
    '/health': await measureDuration(() => fetchText('/health')),
    'A poll of the dashboard': await measureDuration(() =>
      fetchText(`/dashboard.json?since=${Date.now() - 1}`),
    ),
  }
  monitor.close()
  const collector = new MetricsCollector(registry)
  const takeSample = () => {
    clock.tick(1000)
    return collector.samplingDone
  }
  await callAllPolicies()
  results['The monitor’s sample, once per second'] = await measureDuration(takeSample)
  results['The sample, maximum event-loop delay'] = await measureMaxEventLoopDelay(takeSample)
  collector.close()
  clock.restore()
  server.close().closeAllConnections()
  rmSync(directory, { recursive: true })
  return results
}

const sizes = [100, 1000, 10_000]
const columns = []
for (const size of sizes) columns.push(await measureOperations(size))
console.log(`\nPolicies of four parts, so five instances per dependency. ${MACHINE_DESCRIPTION}\n`)
printTable(
  ['Instances', ...sizes.map((size) => size.toLocaleString('en'))],
  Object.keys(columns[0]).map((name) => [name, ...columns.map((column) => column[name])]),
)
