/**
 * Replaces an HTTP/2 connection that has died silently. An abort closes an HTTP/1.1 socket, but resets only one
 * HTTP/2 stream, and undici detects a dead connection only after two PING intervals of 60 s.
 *
 * An abort is therefore followed by a PING. If nothing arrives in time, the connection is retired as after a graceful
 * GOAWAY: new requests use another one, and running requests continue, in case the server was only blocked.
 * Connections are found through Node's diagnostics channels, so this needs no dispatcher of its own.
 */

import type { ClientHttp2Stream, Http2Session } from 'node:http2'
import { now } from '../../core/time/clock.ts'
import { setDeadlineTimer } from '../../core/time/deadline-timer.ts'
import { setTimer } from '../../core/time/timer.ts'
import { getDiagnosticsChannels } from './diagnostics-channels.ts'

/** A PING may take this long, plus two round trips. */
const PROBE_MARGIN_MS = 100
/** Applies to a connection whose handshake was not observed. */
const DEFAULT_ROUND_TRIP_MS = 100
const MAX_ROUND_TRIP_MS = 1000
/** The time after which a retired connection that is still silent is destroyed. It is undici's limit for a PING. */
const RETIRED_TIMEOUT_MS = 60_000
const NO_ERROR = 0
/** As the last stream ID of a GOAWAY, it lets every running stream finish (RFC 9113, 6.8). */
const MAX_STREAM_ID = 2 ** 31 - 1

export interface Probe {
  readonly expiresAt: number
  /** Resolves when the connection has proved alive, or has been retired. */
  readonly ended: Promise<void>
}

class ConnectionMonitor {
  readonly #session: Http2Session
  #roundTripMs = DEFAULT_ROUND_TRIP_MS
  #lastResponseAt = -Infinity
  #probe: Probe | undefined
  #endProbe: (() => void) | undefined

  constructor(session: Http2Session) {
    this.#session = session
    const createdAt = now()
    if (session.pendingSettingsAck)
      session.once(
        'localSettings',
        () => (this.#roundTripMs = Math.min(now() - createdAt, MAX_ROUND_TRIP_MS)),
      )
  }

  recordResponse(): void {
    this.#lastResponseAt = now()
    this.#endProbe?.()
  }

  /** Returns the running probe or starts one, unless the connection is closing or has just responded. */
  requestProbe(): Probe | undefined {
    const timeoutMs = PROBE_MARGIN_MS + 2 * this.#roundTripMs
    if (this.#session.closed || this.#session.destroyed || now() - this.#lastResponseAt < timeoutMs)
      return undefined
    return (this.#probe ??= this.#startProbe(timeoutMs))
  }

  #startProbe(timeoutMs: number): Probe {
    const session = this.#session
    const { bytesRead } = session.socket
    // The acknowledgement may be queued behind the data of other streams.
    const isSilent = (): boolean => !session.destroyed && session.socket.bytesRead === bytesRead
    const { promise: ended, resolve } = Promise.withResolvers<void>()
    const endProbe = (): void => {
      timer.cancel()
      this.#probe = this.#endProbe = undefined
      resolve()
    }
    const timer = setDeadlineTimer(timeoutMs, now(), () => {
      if (isSilent()) retireSession(session, isSilent)
      endProbe()
    })!
    this.#endProbe = endProbe
    session.ping((error) => (error ? this.#endProbe?.() : this.recordResponse()))
    return { expiresAt: timer.dueAt, ended }
  }
}

const retireSession = (session: Http2Session, isSilent: () => boolean): void => {
  // A closed session waits for the peer's FIN, and no longer exposes its socket.
  const destroySocket = session.socket.destroySoon.bind(session.socket)
  session.emit('goaway', NO_ERROR, MAX_STREAM_ID)
  setTimer(RETIRED_TIMEOUT_MS, () => {
    if (isSilent()) {
      const message = `The HTTP/2 connection did not acknowledge a PING within ${RETIRED_TIMEOUT_MS} ms`
      session.destroy(Object.assign(new Error(message), { code: 'ETIMEDOUT' }))
    }
    if (session.destroyed) destroySocket()
  }).unref()
}

const monitors = new WeakMap<Http2Session, ConnectionMonitor>()
/** The probes that followed a timeout, by the origin of its request. */
const probesByOrigin = new Map<string, Probe>()
let isWatching = false

const getMonitor = (message: unknown): ConnectionMonitor | undefined => {
  const { session } = (message as { stream: ClientHttp2Stream }).stream
  if (session && !monitors.has(session)) monitors.set(session, new ConnectionMonitor(session))
  return session && monitors.get(session)
}

/** Starts to record the round-trip time and the last response of each HTTP/2 connection. */
export const watchConnections = (): void => {
  if (isWatching) return
  isWatching = true
  const channels = getDiagnosticsChannels()
  channels?.subscribe('http2.client.stream.created', getMonitor)
  channels?.subscribe('http2.client.stream.finish', (message) => getMonitor(message)?.recordResponse())
}

/** Calls `abortRequest`, and probes the connection of the HTTP/2 stream that it closes, if any. */
export const probeAfterAbort = (abortRequest: () => void): Probe | undefined => {
  const channels = getDiagnosticsChannels()
  let monitor: ConnectionMonitor | undefined
  const onStreamClose = (message: unknown): void => void (monitor ??= getMonitor(message))
  channels?.subscribe('http2.client.stream.close', onStreamClose)
  abortRequest()
  channels?.unsubscribe('http2.client.stream.close', onStreamClose)
  return monitor?.requestProbe()
}

/** Makes `findProbe` return `probe` for `origin`, until it ends. */
export const registerProbe = (origin: string, probe: Probe): void => {
  if (probesByOrigin.get(origin) === probe) return
  probesByOrigin.set(origin, probe)
  void probe.ended.then(() => probesByOrigin.get(origin) === probe && probesByOrigin.delete(origin))
}

/** Reads `request.origin`, which builds a string, only while some probe is running. */
export const findProbe = (request: { readonly origin: string }): Probe | undefined =>
  probesByOrigin.size > 0 ? probesByOrigin.get(request.origin) : undefined
