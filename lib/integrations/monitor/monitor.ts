import type { IncomingMessage, ServerResponse } from 'node:http'
import { page, policy } from '#dashboard'
import { registrySchema, type Registry } from '../../registry/registry.ts'
import { logCallbackError, createInstanceRule } from '../../core/instance/instance.ts'
import { validateOption, resolveOptions } from '../../core/instance/options.ts'
import { listEvents, getHealth, listInstances } from './actuator.ts'
import { getDashboardData } from './dashboard-data.ts'
import { forceState, type JsonReply } from './force-state.ts'
import { HystrixStream } from './hystrix-stream.ts'
import { MetricsCollector } from './metrics-collector.ts'
import { monitorSchema, type MonitorOptions } from './options.ts'
import { createPrometheusExporter } from './prometheus-exporter.ts'
import type { DecoratorDescriptor } from '../../core/instance/descriptor.ts'

/** A `node:http` request listener. */
export interface Monitor {
  (request: IncomingMessage, response: ServerResponse): void
  /** Unsubscribes from the instances and closes the open Hystrix streams. */
  close(): void
  /** Calls `close()`, for `using`. */
  [Symbol.dispose](): void
}

const sendResponse = (response: ServerResponse, status: number, type: string, body: string): void =>
  void response
    .writeHead(status, {
      'Content-Type': type,
      'Cache-Control': 'no-store',
      'X-Content-Type-Options': 'nosniff',
    })
    .end(body)

/**
 * Creates a request listener that serves the dashboard, metrics, health and events. It opens no port.
 *
 * @param registry The registry whose current and future instances are monitored.
 * @param options The mount path, authorization, and settings of the metrics, health and stream endpoints.
 */
export const makeMonitor = (registry: Registry<unknown>, options: MonitorOptions = {}): Monitor => {
  validateOption('Monitor', 'registry', registry, createInstanceRule(registrySchema))
  const settings = resolveOptions(monitorSchema, options)
  const collector = new MetricsCollector(registry)
  const prometheus = createPrometheusExporter(collector, settings)
  const hystrixStream = new HystrixStream(collector)

  /** Finds the descriptor for which `getPath`, in lower case, equals `path`. */
  const findDescriptor = (
    path: string,
    getPath: (descriptor: DecoratorDescriptor) => string,
  ): DecoratorDescriptor | undefined =>
    collector.descriptors.values().find((descriptor) => getPath(descriptor).toLowerCase() === path)

  /** Returns the JSON reply to send, or nothing if it has already written to `response`. */
  const routeRequest = async (
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<JsonReply | void> => {
    const [path = '', query] = (request.url ?? '').split('?')
    const isMounted = `${path}/`.startsWith(`${settings.basePath}/`)
    const [resource = '', name, eventType] = path
      .slice(isMounted ? settings.basePath.length : 0)
      .split('/')
      .filter(Boolean)
      .map(decodeURIComponent)
    const parameters = new URLSearchParams(query)

    // The dashboard names its process in `process`, because a proxy may route a request to another replica.
    if ((parameters.get('process') ?? collector.process.id) !== collector.process.id)
      return [409, { error: 'The request reached a process other than the one in the process parameter' }]
    // A proxy may decode `%2F` in a name. A path with a third segment must not match a shorter breaker name.
    const breakerName = eventType === undefined ? (name ?? parameters.get('name')) : null
    if (request.method === 'POST' && resource === 'circuitbreakers' && breakerName !== null)
      return forceState(request, breakerName, registry, settings)
    if (request.method !== 'GET' && request.method !== 'HEAD')
      return [
        405,
        {
          error: `Method ${request.method} is not allowed: use GET or HEAD, or POST on /circuitbreakers/{name}`,
        },
      ]
    const eventsDescriptor = findDescriptor(resource, (descriptor) => `${descriptor.schema.kind}events`)
    if (eventsDescriptor) return [200, listEvents(collector, eventsDescriptor, name, eventType)]
    if (name !== undefined) return [404, { error: 'Not found' }]

    switch (resource) {
      case '':
        return sendResponse(
          response.setHeader('Content-Security-Policy', policy),
          200,
          'text/html; charset=utf-8',
          page,
        )
      case 'dashboard.json':
        // The next poll requests only points newer than the newest in this reply, so every dependency must
        // have its latest sample.
        await collector.samplingDone
        return [200, getDashboardData(collector, parameters, settings.authorize !== undefined)]
      case 'metrics':
        return sendResponse(
          response,
          200,
          prometheus.registry.contentType,
          await prometheus.registry.metrics(),
        )
      case 'health': {
        const body = getHealth(registry, settings.allowHealthIndicatorToFail)
        return [body.status === 'DOWN' ? 503 : 200, body]
      }
      case 'hystrix.stream':
        if (request.method === 'HEAD') return [200, {}]
        return hystrixStream.connectionCount < settings.maxStreamConnections
          ? hystrixStream.addConnection(response)
          : [
              503,
              { error: `hystrix.stream: maxStreamConnections (${settings.maxStreamConnections}) is reached` },
            ]
      default: {
        const listDescriptor = findDescriptor(resource, (descriptor) => descriptor.plural)
        return listDescriptor
          ? [200, listInstances(registry, listDescriptor, parameters.has('metrics'))]
          : [404, { error: 'Not found' }]
      }
    }
  }

  const listener = (request: IncomingMessage, response: ServerResponse): void => {
    routeRequest(request, response)
      .catch((error: unknown): JsonReply => {
        if (error instanceof URIError) return [400, { error: 'The path has invalid percent-encoding' }]
        if (!request.errored) logCallbackError(error)
        return [500, { error: 'Internal error in the monitor; see the process log for the cause' }]
      })
      .then(
        (reply) =>
          reply &&
          sendResponse(response, reply[0], 'application/json; charset=utf-8', JSON.stringify(reply[1])),
      )
      .catch(logCallbackError)
  }

  const close = (): void => {
    hystrixStream.close()
    prometheus.close()
    collector.close()
  }
  return Object.assign(listener, { close, [Symbol.dispose]: close })
}
