// Each HTTP client has its own names for the response, headers, status and body on an error.
import type { ThirdPartyError } from '../types.ts'

/** The parts of an HTTP exchange that an error shows. They are read once, for all rules. */
export interface HttpFields {
  /** From 300 to 599. */
  readonly status: number | undefined
  readonly headers: ThirdPartyError | undefined
  /** The `error` field of a JSON body, or else the whole body. A browser bundle does not read it. */
  readonly body?: ThirdPartyError | undefined
  /** Has the `headers` of the request, and usually its `method`. */
  readonly request: ThirdPartyError | undefined
}

export const readHttpFields = (error: ThirdPartyError): HttpFields => {
  const response = error.response ?? error.$response
  const headers = response?.headers ?? error.headers ?? error.responseHeaders
  return {
    // A `status` field alone does not identify an HTTP error: application data and child-process errors have one too.
    status:
      response || headers || error.$metadata || ('stack' in error && !error.pid)
        ? [
            response?.status,
            response?.statusCode,
            error.status,
            error.statusCode,
            error.$metadata?.httpStatusCode,
            headers && error.code,
          ].find((value) => Number.isInteger(value) && value >= 300 && value < 600)
        : undefined,
    headers,
    request: [error.config, error.request, error.options].find((request) => request?.headers),
  }
}
