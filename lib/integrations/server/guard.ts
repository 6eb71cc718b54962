import type { Http2SecureServer, Http2Server } from 'node:http2'
import { Server } from 'node:net'
import { UNPROCESSED_HEADER } from '../../core/idempotency/unprocessed-header.ts'
import { Instance } from '../../core/instance/instance.ts'
import type { DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { validateOption, duration } from '../../core/instance/options.ts'
import { now } from '../../core/time/clock.ts'
import { serverGuardDescriptor } from './descriptor.ts'
import {
  serverGuardSchema,
  type GuardSettings,
  type RequestHead,
  type ServerGuardOptions,
} from './options.ts'
import { Scheduler, type AdmissionResult } from './scheduler.ts'
import type { ServerGuardEvent, ServerGuardMetrics } from './telemetry.ts'
import { createRetryAfterHeader } from './status.ts'
import type { Emit, QueuedRequest } from './queued-request.ts'
import { getPriority, getTenant } from './request-classifier.ts'
import { createQueuedRequest } from './request-factory.ts'
import { ServerCloser } from './server-closer.ts'
import { ShutdownController } from './shutdown-controller.ts'

const EVENT_TAGS = {
  admitted: 'Admitted',
  refused: 'Refused',
  expired: 'Expired',
  abandoned: 'Abandoned',
} as const

const DEFAULT_DRAIN_TIMEOUT_MS = 30_000

const guardedServers = new WeakSet<Server>()

/** Admission control and load shedding for an HTTP server. Created by `guardServer`. */
export class ServerGuard extends Instance<GuardSettings, ServerGuardEvent> {
  declare readonly kind: 'ServerGuard'
  /** @internal */
  override readonly descriptor: DecoratorDescriptor = serverGuardDescriptor
  readonly #scheduler = new Scheduler(this)
  readonly #counts = { admitted: 0, refused: 0, expired: 0, abandoned: 0 }
  readonly #originalEmit: Emit
  readonly #shutdown: ShutdownController

  /** @internal */
  constructor(server: Server, options: ServerGuardOptions) {
    super(serverGuardSchema, options)
    validateOption(this.kind, 'server', server, {
      allowed: 'a net.Server, such as the result of http.createServer()',
      test: (value) => value instanceof Server,
    })
    if (guardedServers.has(server))
      throw new RangeError('ServerGuard: server already has a guard; call guardServer once per server')
    guardedServers.add(server)
    this.#originalEmit = server.emit.bind(server)
    const closer = new ServerCloser(server)
    this.#shutdown = new ShutdownController(closer, this.#scheduler)
    // Replacing `emit` intercepts a request before every listener, including listeners that are added later.
    const emit: Emit = (event, ...args) => {
      if (event === 'connection') this.#scheduler.recordConnection()
      const request = createQueuedRequest(event, args)
      if (!request) return closer.interceptEvent(event, args[0]) || this.#originalEmit(event, ...args)
      this.#receiveRequest(request)
      return true
    }
    server.emit = emit
  }

  metrics(): ServerGuardMetrics {
    const state = this.#shutdown.isKeepAliveDisabled
      ? 'draining'
      : this.#scheduler.isShedding(now())
        ? 'shedding'
        : 'serving'
    return { state, queued: this.#scheduler.size, running: this.#shutdown.runningCount, ...this.#counts }
  }

  /**
   * From now on, responds 503 to each new request unless its priority is `'exempt'`, and disables keep-alive. Waits
   * for the queued and running requests to end.
   *
   * @param timeoutMs The maximum time to wait. Default 30 000.
   * @returns `true` when all requests have ended, or `false` after `timeoutMs`.
   */
  drain(timeoutMs: number = DEFAULT_DRAIN_TIMEOUT_MS): Promise<boolean> {
    validateOption(this.kind, 'timeoutMs', timeoutMs, duration)
    return this.#shutdown.drainRequests(timeoutMs)
  }

  /**
   * Closes the server without losing a request. Stops listening, disables keep-alive, and serves the requests of the
   * open connections until all have closed or have been idle for 5 s. Later calls return the same promise.
   *
   * @param timeoutMs The time after which the remaining connections are destroyed. Default 30 000.
   * @returns `false` if that interrupted a request, and otherwise `true`.
   */
  closeServer(timeoutMs: number = DEFAULT_DRAIN_TIMEOUT_MS): Promise<boolean> {
    validateOption(this.kind, 'timeoutMs', timeoutMs, duration)
    return this.#shutdown.closeServer(timeoutMs)
  }

  /** Calls `drain()` with the default `timeoutMs`, for `await using`. Does not close the server. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.drain()
  }

  /**
   * @internal Records `result`, then starts the handler (`admitted`) or responds with 503 (`refused`) or 504
   * (`expired`). `abandoned` means that the client has disconnected, so there is no response.
   */
  applyAdmissionResult(request: QueuedRequest, result: AdmissionResult): void {
    this.#counts[result]++
    this.emit?.({ _tag: EVENT_TAGS[result], priority: request.priority, waitedMs: now() - request.arrivedAt })
    if (this.#shutdown.isKeepAliveDisabled) request.disableKeepAlive()
    if (result === 'admitted') {
      this.#shutdown.addRunningRequest(request)
      request.onClose(() => {
        this.#scheduler.recordCompletion()
        this.#shutdown.deleteRunningRequest(request)
      })
      return request.runInAsyncScope(() => request.startHandler(this.#originalEmit))
    }
    const headers = { [UNPROCESSED_HEADER]: 'true' }
    if (result === 'abandoned') request.abandon()
    else if (result === 'expired') request.sendRejection(504, headers)
    else request.sendRejection(503, { ...headers, ...createRetryAfterHeader(this.options.retryAfterMs) })
    this.#shutdown.notifyIfIdle()
  }

  #receiveRequest(request: QueuedRequest): void {
    request.tenant = getTenant(this.options, request.head)
    const priority = getPriority(this.options, request.head)
    if (priority === 'exempt') {
      if (this.#shutdown.isKeepAliveDisabled) request.disableKeepAlive()
      return request.startHandler(this.#originalEmit)
    }
    request.priority = priority
    if (this.#shutdown.rejectsNewRequests || request.isAfterLastResponse)
      this.applyAdmissionResult(request, 'refused')
    else if (request.deadline <= request.arrivedAt) this.applyAdmissionResult(request, 'expired')
    else this.#scheduler.enqueueRequest(request)
  }
}

/**
 * Adds admission control and load shedding to `server`.
 *
 * @param server A Node HTTP, HTTPS or HTTP/2 server that has no guard yet.
 * @param options Queue limits and the functions that assign a request's priority and tenant.
 */
export function guardServer(
  server: Http2Server | Http2SecureServer,
  options?: ServerGuardOptions<RequestHead>,
): ServerGuard
export function guardServer(server: Server, options?: ServerGuardOptions): ServerGuard
export function guardServer(server: Server, options: ServerGuardOptions = {}): ServerGuard {
  return new ServerGuard(server, options)
}
