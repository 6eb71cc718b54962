import { inspect } from 'node:util'
import { context } from '@opentelemetry/api'
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { TracerProvider } from '@opentelemetry/sdk-trace'
import { expect } from 'chai'
import { pino } from 'pino'
import * as R from '../../../lib/index.ts'
import { fetch as guardedFetch } from '../../../lib/integrations/fetch/index.ts'
import { instrument } from '../../../lib/integrations/opentelemetry/index.ts'
import { resolveOk, useServers } from '../../support/tools.ts'
import { useMonitor } from './tools.ts'

class ManualMetricReader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

const LIMITS = { tokens: { limitForPeriod: 1000, periodMs: 60_000 } }
const TENANT = 'acme-tenant'
const PATHS = [
  '/metrics',
  '/health',
  '/ratelimiters?metrics',
  '/ratelimiterevents',
  '/policies',
  '/policyevents',
  '/retryevents',
  '/circuitbreakerevents',
]

describe('a quota in the monitor, logs and OpenTelemetry', () => {
  const startMonitor = useMonitor()
  const startServer = useServers()
  let controller
  let stopFunctions
  beforeEach(() => {
    controller = new AbortController()
    context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable())
  })
  afterEach(() => {
    controller.abort()
    for (const stop of stopFunctions) stop()
    context.disable()
  })

  /** Registers the policy `chat` with every exporter. */
  const setUpExporters = async (rateLimiter, parts) => {
    const { registry, clock, url, getText, getJson } = await startMonitor()
    const [logLines, spans, reader] = [[], [], new ManualMetricReader()]
    stopFunctions = [
      R.logEvents(registry, pino({ level: 'debug', base: {} }, { write: (line) => logLines.push(line) })),
      instrument(registry, {
        meterProvider: new MeterProvider({ readers: [reader] }),
        tracerProvider: new TracerProvider({
          spanProcessors: [{ onStart: (span) => spans.push(span), onEnd() {} }],
        }),
      }),
    ]
    const policy = registry.register(R.makePolicy({ name: 'chat', rateLimiter, ...parts }))
    const collectMetrics = async () => (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics
    const getDashboard = async () => {
      clock.tick(1000)
      const { dependencies, detail } = await getJson('/dashboard.json?selected=chat')
      return { row: dependencies[0], detail, details: Object.fromEntries(detail.rows) }
    }
    const readHystrixRecords = async () => {
      const { body } = await fetch(`${url}/hystrix.stream`)
      clock.tick(500)
      let text = ''
      for await (const chunk of body.pipeThrough(new TextDecoderStream()))
        if (/HystrixCommand.*\n/.test((text += chunk))) break
      // Hystrix itself sends null for this property.
      return text.replace('ThreadPoolKeyOverride":null', '')
    }
    return {
      getJson,
      getDashboard,
      call: (cost, source = resolveOk) =>
        R.withPolicy(policy)(source)({ cost, tenant: TENANT, signal: controller.signal }),
      getPrometheusGauges: async () =>
        (await getText('/metrics')).match(/(?<=^resilience4j_ratelimiter_)(?!calls).*/gm),
      getOtelPoints: async (name) =>
        (await collectMetrics())
          .find(({ descriptor }) => descriptor.name === `resilience4j.ratelimiter.${name}`)
          .dataPoints.map(({ attributes, value }) => [attributes, value]),
      /** Returns all that is exported, as text by destination. */
      async getOutputs() {
        const { row, detail } = await getDashboard()
        const outputs = {
          // A point has null for a gap in a chart.
          dashboard: JSON.stringify([{ ...row, points: [] }, detail]),
          hystrix: await readHystrixRecords(),
          logs: logLines.join(''),
          spans: inspect(
            spans.map(({ attributes, events, status }) => [attributes, events, status]),
            { depth: Infinity },
          ),
          otel: inspect(
            (await collectMetrics()).map(({ dataPoints }) =>
              dataPoints.map(({ attributes, value }) => [attributes, value.sum ?? value]),
            ),
            { depth: Infinity },
          ),
        }
        for (const path of PATHS) outputs[path] = await getText(path)
        return outputs
      },
    }
  }

  it('shows what remains of each dimension, and the calls that wait', async () => {
    const { call, getJson, getDashboard, getPrometheusGauges, getOtelPoints } = await setUpExporters({
      limitForPeriod: 10,
      periodMs: 60_000,
      limits: LIMITS,
      maxWaitMs: Infinity,
    })
    await call({ tokens: 750 })
    void call({ tokens: 500 })
    const remaining = { requests: 9, tokens: 250 }
    expect(await getPrometheusGauges()).to.have.members([
      'available_permissions{name="chat"} 9',
      'remaining_quota{name="chat",dimension="requests"} 9',
      'remaining_quota{name="chat",dimension="tokens"} 250',
      'waiting_threads{name="chat"} 1',
    ])
    expect(await getOtelPoints('remaining.quota')).to.have.deep.members([
      [{ name: 'chat', dimension: 'requests' }, 9],
      [{ name: 'chat', dimension: 'tokens' }, 250],
    ])
    expect(await getOtelPoints('waiting_threads')).to.eql([[{ name: 'chat' }, 1]])
    expect((await getJson('/ratelimiters?metrics')).rateLimiters.chat).to.deep.include({
      remaining,
      queued: 1,
    })
    expect((await getJson('/health')).components.rateLimiters.details.chat).to.eql({
      status: 'UNKNOWN',
      details: { availablePermissions: 9, remaining, numberOfWaitingThreads: 1 },
    })
    const { row, details } = await getDashboard()
    expect(row).to.include({ saturation: 0.75, queued: 1 })
    expect(details).to.include({
      'Rate limit': '10 requests in 60000 ms, 1000 tokens in 60000 ms',
      'Quota remaining': '9 requests, 250 tokens',
      'Waiting for quota': '1',
    })
  })

  it('shows a quota once an adaptive limiter has learned it', async () => {
    const { call, getDashboard, getPrometheusGauges } = await setUpExporters(
      { adaptive: true },
      { bulkhead: false },
    )
    const reportRemaining = (count) =>
      call(undefined, async () => new Response(null, { headers: { ratelimit: `"default";r=${count};t=60` } }))
    const getFigures = async () => {
      const { row, details } = await getDashboard()
      return [row.saturation, details['Rate limit'], details['Quota remaining']]
    }
    expect(await getPrometheusGauges()).to.eql(['waiting_threads{name="chat"} 0'])
    expect(await getFigures()).to.eql([undefined, 'adaptive', 'not reported'])
    await reportRemaining(1)
    expect(await getPrometheusGauges()).to.include('remaining_quota{name="chat",dimension="requests"} 1')
    await reportRemaining(0)
    expect(await getFigures()).to.eql([1, 'adaptive', '0 requests'])
  })

  for (const options of [{ adaptive: true }, { limits: LIMITS }, { limits: {} }])
    it(`shows no tenant and no placeholder for a limit, with ${JSON.stringify(options)}`, async () => {
      const { call, getOutputs } = await setUpExporters({ ...options, maxWaitMs: 0 })
      const expectNoPlaceholders = async () => {
        for (const [destination, text] of Object.entries(await getOutputs()))
          expect(text, destination).not.to.match(
            new RegExp(`Infinity|\\} [+-]Inf|NaN|null|e\\+15|(?<![\\d.])\\d{15}|${TENANT}`, 'i'),
          )
      }
      await call({ tokens: 1 })
      await call({ tokens: 2000 })
      await expectNoPlaceholders()
      await call(undefined, async () => new Response(null, { status: 429, headers: { 'retry-after': '30' } }))
      expect((await call()).left._tag).to.equal('RateLimited')
      await expectNoPlaceholders()
    })

  it('reports a call that can never fit without a delay', async () => {
    const { call, getOutputs } = await setUpExporters({ limits: LIMITS })
    expect((await call({ tokens: 2000 })).left.retryAfterMs).to.equal(Infinity)
    const outputs = await getOutputs()
    expect(outputs['/ratelimiterevents']).to.include('FAILED_ACQUIRE').and.not.include('retryAfterMs')
    for (const text of [outputs.logs, outputs.spans])
      expect(text).to.include('Refused').and.include('can never admit').and.not.include('retryAfterMs')
  })

  it('shows no header of an HttpError', async () => {
    const headers = { 'set-cookie': 'session=hunter', 'x-account': 'hunter' }
    const url = await startServer((_request, response) => response.writeHead(503, headers).end())
    const { call, getOutputs } = await setUpExporters({ adaptive: true }, { retry: { backoff: 0 } })
    expect((await call(undefined, guardedFetch(url))).left.headers.get('x-account')).to.equal('hunter')
    const outputs = await getOutputs()
    for (const destination of ['logs', 'spans', 'dashboard', '/retryevents', '/policyevents'])
      expect(outputs[destination], destination).to.include('status 503')
    expect(Object.values(outputs).join()).not.to.match(/hunter|cookie|x-account/i)
  })
})
