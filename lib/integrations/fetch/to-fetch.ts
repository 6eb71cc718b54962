import { toError } from '../../core/classification/to-error.ts'
import { getOwnedResources, setOwnedResources } from '../../core/lifetime/resource-ownership.ts'
import { isObject, getPropertySafely, getTag, type Cancelled, type Failed } from '../../core/errors.ts'
import {
  callback,
  validateOption,
  flag,
  positiveDuration,
  resolveOptions,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import { left, right } from '../../core/result.ts'
import { getStreamHandle } from '../../core/lifetime/stream-handle.ts'
import { createTask } from '../../core/execution/task.ts'
import type { CallOptions, Guarded } from '../../core/types.ts'
import { MonitoredBody, monitorBody } from './monitored-body.ts'
import { isErrorStatus, platformOutcomes } from './errors.ts'
import { readHttpError, type HttpError } from './http-error.ts'
import { createRequestStep, type ResponseHandler } from './request-step.ts'
import {
  isRequest,
  parseUrl,
  PreparedRequest,
  type FetchInit,
  type FetchInput,
  type OwnedInit,
} from './prepare-request.ts'

interface ToFetchSettings {
  /** Whether every request is safe to send twice. By default, a POST or PATCH with no Idempotency-Key is not. */
  readonly idempotent: boolean | undefined
  /** Whether to send the time until the deadline in a `grpc-timeout` header. Default `false`. */
  readonly sendDeadline: boolean | undefined
  /** How long a read of a body may wait for a byte. The default depends on Content-Length. */
  readonly idleMs: number | undefined
  /** Sends the requests. Defaults to the global `fetch` when `toFetch` is called, so the result may replace it. */
  readonly fetch: typeof fetch | undefined
  /** Returns the call options of a request, such as its `tenant` and `cost`. It receives the arguments of `fetch`. */
  readonly getCallOptions:
    | ((input: FetchInput, init: RequestInit | undefined) => Omit<CallOptions, 'signal'> | undefined)
    | undefined
}

/** The options of `toFetch`. */
export type ToFetchOptions = OptionsInput<ToFetchSettings>

const SCHEMA: Schema<ToFetchSettings> = {
  kind: 'toFetch',
  fields: {
    idempotent: { rule: flag },
    sendDeadline: { rule: flag },
    idleMs: { rule: positiveDuration },
    fetch: { rule: callback },
    getCallOptions: { rule: callback },
  },
}

/** Presents an error status to the decorators as an `HttpError` that owns the unread response. */
const handleResponse: ResponseHandler = async (original, exchange) => {
  const body = monitorBody(original, exchange)
  const error = isErrorStatus(original.status) ? await readHttpError(original, body, exchange) : undefined
  if (body && !error) await body.waitForBufferedBody()
  const response = body?.createResponse(original) ?? original
  if (!error) return right(response)
  platformOutcomes.set(error, response)
  setOwnedResources(error, [response])
  return left(error)
}

/** Returns the response behind an `HttpError`. Otherwise throws the platform's original error, or else `error`. */
const unwrapResponse = (error: unknown): Response => {
  if (!isObject(error) || !platformOutcomes.has(error)) throw toError(error)
  if (getTag(error) !== 'HttpError') throw platformOutcomes.get(error)
  const response = platformOutcomes.get(error) as Response
  // If `error` no longer owns `response`, it is shared by all callers of one cache load, so each gets a clone.
  return getOwnedResources(error).length > 0 ? response : response.clone()
}

/**
 * Creates a drop-in replacement for the platform's `fetch` that runs every request through a decorator.
 *
 * @param decorate The decorator, such as `withPolicy(policy)`.
 * @param options Options for all requests.
 */
export const toFetch = (
  decorate: (request: Guarded<HttpError | Failed | Cancelled, Response>) => Guarded<unknown, Response>,
  options: ToFetchOptions = {},
): typeof fetch => {
  validateOption('toFetch', 'decorate', decorate, callback)
  const {
    idempotent,
    sendDeadline,
    idleMs,
    getCallOptions,
    fetch: platformFetch = globalThis.fetch,
  } = resolveOptions(SCHEMA, options)

  return async (input, init) => {
    const callOptions = getCallOptions?.(input, init)
    // The fields of a `Request` are prototype getters, which a spread does not copy.
    if (init instanceof Request) [input, init] = [new Request(input, init), undefined]
    let request: PreparedRequest
    try {
      const fields: FetchInit & Record<string, unknown> = { idempotent, sendDeadline, idleMs }
      for (const key in init) fields[key] = getPropertySafely(init, key)
      fields.headers = new Headers(fields.headers ?? (isRequest(input) ? input.headers : undefined))
      request = new PreparedRequest(input, parseUrl(input), fields as OwnedInit, platformFetch)
    } catch {
      // The arguments are invalid. Let `platformFetch` reject them with its own error.
      return platformFetch(input, init)
    }
    // A copy of the body is sent. Consume the original, as the platform would.
    if (input instanceof Request && !request.hasStreamBody && !init?.body)
      input.body?.cancel().catch(() => {})
    const signal = request.signal ?? undefined
    const task = decorate(createTask(createRequestStep(request, handleResponse)))
    const result = await task({ ...callOptions, signal })
    if (result._tag === 'Left') signal?.throwIfAborted()
    const response = result._tag === 'Right' ? result.right : unwrapResponse(result.left)
    const handle = getStreamHandle(response)
    if (signal && handle instanceof MonitoredBody) handle.addSignal(signal)
    return response
  }
}
