import {
  checkCodec,
  decode,
  decodeFailed,
  type Codec,
  type DecodeFailed,
} from '../../compose/combinators/decode.ts'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import type { Cancelled, Failed } from '../../core/errors.ts'
import { validateOption, flag, integer, positiveDuration, type Rule } from '../../core/instance/options.ts'
import { left, right, type Result } from '../../core/result.ts'
import { createTask } from '../../core/execution/task.ts'
import type { Guarded } from '../../core/types.ts'
import { annotateError } from '../../core/classification/classify-result.ts'
import { monitorBody } from './monitored-body.ts'
import { createBodyTooLarge, isErrorStatus, type BodyTooLarge } from './errors.ts'
import type { Exchange } from './exchange.ts'
import { readHttpError, type HttpError } from './http-error.ts'
import { readText } from './read-text.ts'
import { createRequestStep } from './request-step.ts'
import { applyRequestSignal } from './request-signal.ts'
import { normalizeRequest } from './normalize-request.ts'
import type { FetchInit, FetchInput } from './prepare-request.ts'

/** The errors of `fetch`. `fetchJson` adds `DecodeFailed`. */
export type FetchError = HttpError | BodyTooLarge | Failed | Cancelled

/** Converts a response whose status is below 400, or in `allowStatus`, to the result of `exchange`. */
type ResponseReader = (response: Response, exchange: Exchange, maxBodyBytes: number) => Promise<Result>

const DEFAULT_MAX_BODY_BYTES = 32 * 1024 * 1024
const BYTE_COUNT_RULE: Rule = integer(0)
const STATUS_LIST_RULE: Rule = {
  allowed: 'an array of statuses',
  test: (value) => Array.isArray(value) && value.every(Number.isInteger),
}

const toHttpError = async (response: Response, exchange: Exchange): Promise<Result> => {
  const body = monitorBody(response, exchange)
  const error = await readHttpError(response, body, exchange)
  void body?.drain()
  return left(error)
}

const createFetchTask = <E, A>(
  input: FetchInput,
  init: FetchInit,
  readResponse: ResponseReader,
  accept?: string,
): Guarded<E, A> => {
  const { maxBodyBytes = DEFAULT_MAX_BODY_BYTES, idempotent = false, allowStatus = [] } = init
  validateOption('fetch', 'maxBodyBytes', maxBodyBytes, BYTE_COUNT_RULE)
  validateOption('fetch', 'idempotent', idempotent, flag)
  validateOption('fetch', 'sendDeadline', init.sendDeadline ?? false, flag)
  validateOption('fetch', 'idleMs', init.idleMs ?? Infinity, positiveDuration)
  validateOption('fetch', 'allowStatus', allowStatus, STATUS_LIST_RULE)
  const prepared = normalizeRequest(input, init, accept)
  if (prepared._tag === 'Left') return createTask((_scope, done) => done(prepared))
  const step = createRequestStep(prepared.right, async (response, exchange) => {
    if (isErrorStatus(response.status) && !allowStatus.includes(response.status))
      return toHttpError(response, exchange)
    const isTooLarge = response.body && Number(response.headers.get('content-length')) > maxBodyBytes
    if (!isTooLarge) return readResponse(response, exchange, maxBodyBytes)
    closeResources(right(response))
    return left(createBodyTooLarge(prepared.right.target, maxBodyBytes))
  })
  const { signal } = prepared.right
  return createTask(signal ? applyRequestSignal(signal, step) : step)
}

const streamResponse: ResponseReader = async (response, exchange, maxBodyBytes) => {
  const body = monitorBody(response, exchange, maxBodyBytes)
  if (body) await body.waitForBufferedBody()
  const monitoredResponse = body?.createResponse(response) ?? response
  // The status is in `allowStatus`, so decorators must not classify the response as a failure.
  if (isErrorStatus(response.status)) annotateError(monitoredResponse, { outcomeClass: 'success' })
  return right(monitoredResponse)
}

/**
 * Creates a task that sends an HTTP request and returns the response as soon as its headers arrive.
 *
 * @param input The URL or `Request`.
 * @param init The platform's request options, and those of `FetchInit`.
 */
export const fetch = (input: FetchInput, init: FetchInit = {}): Guarded<FetchError, Response> =>
  createFetchTask(input, init, streamResponse)

const parseJson = (text: string): Result => {
  try {
    return right(text === '' ? undefined : JSON.parse(text))
  } catch {
    return left(decodeFailed([{ path: '', expected: 'JSON', actual: 'other text' }]))
  }
}

/**
 * Creates a task that sends an HTTP request, parses the whole body as JSON and decodes it.
 *
 * @param input The URL or `Request`.
 * @param codec An io-ts codec or a Standard Schema. It receives `undefined` for an empty body.
 * @param init The platform's request options, and those of `FetchInit`.
 */
export const fetchJson = <A>(
  input: FetchInput,
  codec: Codec<A>,
  init: FetchInit = {},
): Guarded<FetchError | DecodeFailed, A> => {
  checkCodec('fetchJson', codec)
  const readJson: ResponseReader = async (response, exchange, maxBodyBytes) => {
    const text = await readText(response, exchange, maxBodyBytes)
    const json = text._tag === 'Left' ? text : parseJson(text.right as string)
    return json._tag === 'Left' ? json : decode(codec, json.right)
  }
  return createFetchTask(input, init, readJson, 'application/json')
}
