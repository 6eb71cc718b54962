import { isIdempotentRequest } from '../../core/classification/clients/http-idempotency.ts'
import { getPropertySafely } from '../../core/errors.ts'
import { redactPath } from '../../core/redaction.ts'
import { copyReplayableBody, isBodyUsed, isStream, snapshotBody, removeBlobType } from './request-body.ts'
import type { Context } from '../../core/types.ts'
import type { RequestTarget } from './errors.ts'

/** The platform's `RequestInit`, with five additional options. */
export interface FetchInit extends RequestInit {
  /** Whether the request is safe to send twice. Default `true`, except for a POST or PATCH with no Idempotency-Key. */
  readonly idempotent?: boolean | undefined
  /** Whether to send the time until the deadline in a `grpc-timeout` header. Default `false`. */
  readonly sendDeadline?: boolean | undefined
  /** The maximum size of the response body, after decompression. Default 32 MiB. */
  readonly maxBodyBytes?: number | undefined
  /** How long a read of the body of `fetch` may wait for a byte. The default depends on Content-Length. */
  readonly idleMs?: number | undefined
  /** Statuses of 400 or more that return the response instead of an `HttpError`. */
  readonly allowStatus?: readonly number[] | undefined
}

export type FetchInput = string | URL | Request

/** A copy of a caller's `FetchInit` and of its headers, which the caller cannot mutate. */
export type OwnedInit = FetchInit & { headers: Headers }

/** The value of `grpc-timeout` is positive and has at most eight digits. This is over 27 hours. */
const GRPC_TIMEOUT_LIMIT_MS = 1e8

const canConstructRequest = (input: FetchInput, init: RequestInit): boolean => {
  const body = isStream(init.body) ? new ReadableStream() : (init.body ?? null)
  try {
    return Boolean(new Request(input, { ...init, body, signal: null }))
  } catch {
    return false
  }
}

/** Returns a copy of `headers` with `grpc-timeout` set, unless `remainingMs` is too large for that header. */
const addDeadlineHeader = (headers: Headers, remainingMs: number): Headers => {
  const sentHeaders = new Headers(headers)
  if (remainingMs < GRPC_TIMEOUT_LIMIT_MS)
    sentHeaders.set('grpc-timeout', `${Math.max(1, Math.floor(remainingMs))}m`)
  return sentHeaders
}

/** Matches by structure, to accept the `Request` class of any implementation of `fetch`. */
export const isRequest = (input: FetchInput): input is Request =>
  typeof getPropertySafely(input, 'clone') === 'function'

/** Returns a new `URL` for `input`, or throws a `TypeError`. */
export const parseUrl = (input: FetchInput): URL =>
  new URL(isRequest(input) ? input.url : input, globalThis.location?.href)

/** A request that is captured once, for all its attempts. */
export class PreparedRequest {
  readonly headers: Headers
  readonly idleMs: number | undefined
  readonly signal: AbortSignal | null | undefined
  readonly isRepeatable: boolean
  /** A stream body is consumed by the first send, so it cannot be resent even if the request had no effect. */
  readonly hasStreamBody: boolean
  readonly #input: Request | string
  readonly #url: URL
  readonly #method: string
  readonly #init: FetchInit
  readonly #platformFetch: typeof fetch
  /** The `Request` whose body is sent, unless `init.body` replaces it. */
  readonly #bodyOwner: Request | undefined
  readonly #replayableCopy: Request | undefined
  #bufferedBody: Promise<Blob> | undefined
  #streamSendCount = 0
  #wasStreamUsed = false

  /**
   * Throws only for arguments that `platformFetch` also rejects.
   *
   * @param url The parsed URL of `input`.
   * @param init Its `body` is replaced by a snapshot.
   */
  constructor(input: FetchInput, url: URL, init: OwnedInit, platformFetch: typeof fetch) {
    const request = isRequest(input) ? input : undefined
    if (init.signal && typeof init.signal.addEventListener !== 'function')
      throw new TypeError('fetch: init.signal must be an AbortSignal')
    if (init.body) init.body = snapshotBody(init.body)
    this.#input = isRequest(input) ? input : String(input)
    this.#url = url
    this.#method = (init.method ?? request?.method ?? 'GET').toUpperCase()
    // Passing any `init` resets the referrer of a `Request`, so it is copied explicitly.
    this.#init = request
      ? { referrer: request.referrer, referrerPolicy: request.referrerPolicy, ...init }
      : init
    this.#platformFetch = platformFetch
    this.#bodyOwner = request?.body && (init.body ?? null) === null ? request : undefined
    this.#replayableCopy =
      this.#bodyOwner instanceof Request ? copyReplayableBody(this.#bodyOwner) : undefined
    this.headers = init.headers
    this.idleMs = init.idleMs
    this.signal = init.signal === undefined ? request?.signal : init.signal
    this.hasStreamBody = this.#bodyOwner ? !this.#replayableCopy : isStream(init.body)
    this.isRepeatable =
      (init.idempotent ?? isIdempotentRequest(this.#method, this.headers)) && !this.hasStreamBody
  }

  get origin(): string {
    return this.#url.origin
  }

  /** Computed on demand, because only an error needs the redacted path. */
  get target(): RequestTarget {
    return { method: this.#method, url: this.origin + redactPath(this.#url.pathname) }
  }

  /** Sends the request once. May throw synchronously. */
  send(context: Context): Promise<Response> {
    if (this.hasStreamBody) this.#recordStreamSend()
    if (!this.#replayableCopy) return this.#callFetch(context, this.#init)
    // The `Request` itself is sent, with the buffered body in `init`, because a clone would lose its dispatcher.
    this.#bufferedBody ??= this.#replayableCopy.blob().then(removeBlobType)
    return this.#bufferedBody.then((body) => this.#callFetch(context, { ...this.#init, body }))
  }

  /** After `send` has failed, returns why the request is invalid, or `undefined` for a network failure. */
  getInvalidReason(thrown: unknown): string | undefined {
    const method = this.#method
    if (this.#wasStreamUsed) return 'the request body is a stream that has already been consumed'
    if (this.#init.body && (method === 'GET' || method === 'HEAD'))
      return `a ${method} request cannot have a body`
    // A network error has a `code`. An error from a body stream or a dispatcher has none, and any message.
    const cause = getPropertySafely(thrown, 'cause')
    const isLocalCause = cause !== undefined && getPropertySafely(cause, 'code') === undefined
    if (isLocalCause && this.hasStreamBody)
      return 'the request body is a stream that failed, or that a redirect requires to be resent'
    const isValid =
      !(isLocalCause && cause instanceof TypeError) &&
      canConstructRequest(this.#url, { ...this.#init, method })
    return isValid ? undefined : 'a request option is not valid'
  }

  #recordStreamSend(): void {
    const isResend = this.#streamSendCount++ > 0
    this.#wasStreamUsed = isResend || (this.#bodyOwner?.bodyUsed ?? isBodyUsed(this.#init.body))
    if (isResend) throw new TypeError('fetch: the request body has already been consumed')
  }

  #callFetch(context: Context, init: FetchInit): Promise<Response> {
    // A browser's `fetch` throws if it is called as a method of another object.
    const platformFetch = this.#platformFetch
    const headers = init.sendDeadline ? addDeadlineHeader(this.headers, context.remainingMs()) : this.headers
    return platformFetch(this.#input, { ...init, headers, signal: context.signal })
  }
}
