import { LinkedList } from '../../core/collections/linked-list.ts'
import { now } from '../../core/time/clock.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import type { QueuedRequest } from './queued-request.ts'
import type { ServerCloser } from './server-closer.ts'

/**
 * `closeServer` leaves idle connections open for this long, since a request may be in transit. It is Node's default
 * `keepAliveTimeout`, before which Node's clients close a connection themselves.
 */
const IDLE_TIMEOUT_MS = 5000

/** Implements `drain` and `closeServer` of a guard, for which it tracks the running requests. */
export class ShutdownController {
  isKeepAliveDisabled = false
  rejectsNewRequests = false
  readonly #closer: ServerCloser
  readonly #queue: { readonly size: number }
  readonly #runningRequests = new LinkedList<QueuedRequest>()
  /** Called whenever a request ends and no other is queued or running. */
  readonly #idleListeners = new Set<() => void>()
  #closeResult: Promise<boolean> | undefined

  constructor(closer: ServerCloser, queue: { readonly size: number }) {
    this.#closer = closer
    this.#queue = queue
  }

  get runningCount(): number {
    return this.#runningRequests.size
  }

  addRunningRequest(request: QueuedRequest): void {
    this.#runningRequests.push(request)
  }

  deleteRunningRequest(request: QueuedRequest): void {
    this.#runningRequests.delete(request)
    this.notifyIfIdle()
  }

  drainRequests(timeoutMs: number): Promise<boolean> {
    this.rejectsNewRequests = true
    this.#disableKeepAlive()
    return this.#waitUntilIdle(timeoutMs, 0)
  }

  closeServer(timeoutMs: number): Promise<boolean> {
    return (this.#closeResult ??= this.#closeServerBy(now() + timeoutMs))
  }

  #disableKeepAlive(): void {
    this.isKeepAliveDisabled = true
    this.#closer.closeSessions()
    for (let request = this.#runningRequests.first; request; request = request.next)
      request.disableKeepAlive()
  }

  async #closeServerBy(deadline: number): Promise<boolean> {
    const { promise: connectionsClosed, resolve } = Promise.withResolvers<void>()
    // Listening stops first, so that the clients which lose their connection do not reconnect to this server.
    await this.#closer.stopListening(deadline, resolve)
    this.#disableKeepAlive()
    const isIdle = await this.#waitUntilIdle(
      Math.max(0, deadline - now()),
      IDLE_TIMEOUT_MS,
      connectionsClosed,
    )
    await this.#closer.destroyConnections()
    return isIdle
  }

  get #isIdle(): boolean {
    return this.#runningRequests.size + this.#queue.size === 0
  }

  /** Must be called after each request that leaves the queue without starting. */
  notifyIfIdle(): void {
    if (this.#idleListeners.size > 0 && this.#isIdle) this.#idleListeners.forEach((listener) => listener())
  }

  /**
   * Waits until no request has been queued or running for `idleMs`, or until `connectionsClosed` resolves.
   *
   * @returns `false` if a request is still queued or running after `timeoutMs`.
   */
  async #waitUntilIdle(
    timeoutMs: number,
    idleMs: number,
    connectionsClosed?: Promise<void>,
  ): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<boolean>()
    const resolveIfIdle = (): unknown => this.#isIdle && resolve(true)
    const deadlineTimer = setDeadlineTimer(timeoutMs, now(), () => resolve(this.#isIdle))
    const idleTimer = idleMs > 0 ? setTimeout(resolveIfIdle, idleMs) : undefined
    const onIdle = (): unknown => idleTimer?.refresh() ?? resolve(true)
    this.#idleListeners.add(onIdle)
    this.notifyIfIdle()
    void connectionsClosed?.then(() => resolve(true))
    const isIdle = await promise
    this.#idleListeners.delete(onIdle)
    deadlineTimer?.cancel()
    clearTimeout(idleTimer)
    return isIdle
  }
}
