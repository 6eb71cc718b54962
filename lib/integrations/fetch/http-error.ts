import { classifyError } from '../../core/classification/classify-result.ts'
import type { RequestTarget } from './errors.ts'
import type { Exchange } from './exchange.ts'
import type { MonitoredBody } from './monitored-body.ts'

/** The server responded with a status of 400 or more. */
export interface HttpError extends RequestTarget {
  readonly _tag: 'HttpError'
  readonly message: string
  readonly status: number
  /** The delay that the server requested, in Retry-After or an equivalent header. */
  readonly retryAfterMs?: number
  /** `false` for a client error or an endpoint error, which includes most 4xx statuses. */
  readonly transient: boolean
  /** Set for 425, and for 409 if the request has an Idempotency-Key. */
  readonly contention?: true
  /** Set if the request exceeded a rate limit. */
  readonly throttled?: true
  /** Set if the server refuses the credentials or the account. */
  readonly endpointError?: true
  /** The headers of the response. It is a getter that is not enumerable, so logs omit it. */
  readonly headers: Headers
  /** Returns the part of the body that arrives within 1 s, up to 64 KiB. It is not enumerable, so logs omit it. */
  text(this: void): Promise<string>
}

/** How long the classification of an error waits for its body, if that is at most half of the remaining time. */
const MAX_BODY_WAIT_MS = 500

/** The classes that have a hint of the same name. */
const HINTED_CLASSES = ['contention', 'throttled', 'endpointError']

/**
 * Creates the error for `response`, with the class that it has when an SDK throws it. The error keeps that class as
 * hints. Its headers and body, which may hold secrets, are not enumerable. Does not consume `body`.
 */
export const readHttpError = async (
  { status, headers }: Response,
  body: MonitoredBody | null,
  { request, attempt }: Exchange,
): Promise<HttpError> => {
  const bodyText = await body?.readPrefixText(Math.min(MAX_BODY_WAIT_MS, attempt.remainingMs() / 2))
  const { outcomeClass, retryAfterMs, repeatable } = classifyError({
    status,
    headers,
    body: bodyText,
    request: { headers: request.headers },
  })
  const { target } = request
  const error: HttpError = {
    _tag: 'HttpError',
    message: `${target.method} ${target.url} responded with status ${status}`,
    ...target,
    status,
    transient: outcomeClass !== 'clientError' && outcomeClass !== 'endpointError',
    ...(HINTED_CLASSES.includes(outcomeClass) && { [outcomeClass]: true }),
    ...(repeatable === false && { repeatable }),
    ...(retryAfterMs !== undefined && { retryAfterMs }),
    get headers() {
      return headers
    },
    text: async () => body?.readPrefixText() ?? '',
  }
  return Object.defineProperties(error, { headers: { enumerable: false }, text: { enumerable: false } })
}
