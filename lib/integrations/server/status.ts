import type { DecodeFailed } from '../../compose/combinators/decode.ts'
import type { Missing } from '../../compose/collapser/collapser.ts'
import type { PolicyError } from '../../compose/policy/options.ts'
import {
  isPermanentRejection,
  isTimeout,
  getPropertySafely,
  getTag,
  getCauseChain,
  type Cancelled,
  type Failed,
  type NoEndpoint,
} from '../../core/errors.ts'
import { classifyError } from '../../core/classification/classify-result.ts'

/** The HTTP status and headers for a failed request. `headers` contains Retry-After if `status` is 503. */
export interface Status {
  readonly status: number
  readonly headers: Readonly<Record<string, string>>
}

type LibraryError =
  | Failed
  | Cancelled
  | PolicyError
  | DecodeFailed
  | Missing
  | NoEndpoint
  | { readonly _tag: 'HttpError' | 'BodyTooLarge' | 'StreamBroken' | 'StreamIdle' }

/** `RateLimited` maps to 503, because 429 would tell the client that its request had no effect. */
const STATUS_BY_TAG = new Map<unknown, number>(
  Object.entries({
    CircuitOpen: 503,
    BulkheadFull: 503,
    RateLimited: 503,
    NoEndpoint: 503,
    TimedOut: 504,
    StreamIdle: 504,
    Cancelled: 499,
    HttpError: 502,
    BodyTooLarge: 502,
    DecodeFailed: 502,
    StreamBroken: 502,
    Missing: 404,
  } satisfies Record<Exclude<LibraryError['_tag'], 'Failed'>, number>),
)

/** Rounds `delayMs` up to whole seconds, with a minimum of 1. */
export const createRetryAfterHeader = (delayMs: number): Status['headers'] => ({
  'retry-after': String(Math.max(1, Math.ceil(delayMs / 1000))),
})

/** Searches the cause chain: a thrown error has the tagged error as its `cause`, and an SDK may wrap it again. */
const findStatus = (error: unknown): number | undefined => {
  const causes = getCauseChain(error)
  // No delay would help a request whose cost exceeds a rate limit.
  if (causes.some(isPermanentRejection)) return 413
  for (const cause of causes) {
    const tag = getTag(cause)
    if (
      tag === 'Cancelled' &&
      isTimeout(
        getPropertySafely(cause, 'reason') ?? getPropertySafely(getPropertySafely(cause, 'cause'), 'reason'),
      )
    )
      return 504
    if (STATUS_BY_TAG.has(tag)) return STATUS_BY_TAG.get(tag)
    const name = getPropertySafely(cause, 'name')
    if (name === 'FetchError') return 502
    // Anthropic's SDK replaces the `TimedOut` that `toFetch` throws with this error, which has no cause.
    if (name === 'APIConnectionTimeoutError') return 504
  }
  return getTag(error) === 'Failed' ? 500 : undefined
}

/**
 * Maps an error of this library to an HTTP status and headers. Returns `undefined` for any other error.
 *
 * @param error The error as a `Left` value, as thrown, or as the `cause` of another error.
 */
export function statusOf(error: LibraryError): Status
export function statusOf(error: unknown): Status | undefined
export function statusOf(error: unknown): Status | undefined {
  const status = findStatus(error)
  if (status === undefined) return undefined
  const { retryAfterMs } = classifyError(error)
  // Forward a dependency's Retry-After to the client, with status 503.
  const isUnavailable = status === 503 || (status === 502 && retryAfterMs !== undefined)
  return isUnavailable
    ? { status: 503, headers: createRetryAfterHeader(retryAfterMs ?? 0) }
    : { status, headers: {} }
}
