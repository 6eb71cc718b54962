import { isResponse } from '../../../result.ts'
import type { ThirdPartyError } from '../../types.ts'
import { readHttpFields, type HttpFields } from '../http-fields.ts'

/** Elasticsearch sends searches as POSTs too, so the path identifies a write. */
const ELASTICSEARCH_WRITE_PATH = /\/_(doc|bulk|update|update_by_query|reindex)(\/|$)/
const GRAPHQL_MUTATION = /(^|\})[ \t]*mutation\b/m
/** The errors of Twilio and wretch for a response. They do not show the method, so the request may be a write. */
const UNKNOWN_METHOD_ERROR_CLASS = /^(RestException|TwilioServiceException|WretchError)$/
/** Slack's client sends every call as a POST, and follows no redirects. */
const SLACK_ERROR_CODE = /^slack_webapi_(platform|http|request)_error$/

const isErrorStatus = (value: unknown): value is number =>
  Number.isInteger(value) && (value as number) >= 400 && (value as number) < 600

/** Returns the response of Wreck, or of a Supabase function. */
const findResponse = ({ data, context }: ThirdPartyError): ThirdPartyError | undefined =>
  data?.res ?? (isResponse(context) ? context : undefined)

/** Ollama has `status_code`. Inside a stream, vLLM and OpenRouter send the status as the `code` of the body. */
const findStatus = (error: ThirdPartyError): number | undefined =>
  'stack' in error ? [error.status_code, error.error?.code].find(isErrorStatus) : undefined

/** Returns the `error` field of a JSON body, or the whole body if it has no such field. */
const parseErrorBody = (body: ThirdPartyError | string | undefined): ThirdPartyError | undefined => {
  try {
    if (typeof body === 'string') body = JSON.parse(body)
  } catch {
    // Text has none of the fields that the rules read.
  }
  return (body as ThirdPartyError | undefined)?.error ?? body
}

/** The spread skips the `data` getter of node-fetch's response, which prints a warning. */
const readBody = (error: ThirdPartyError): ThirdPartyError | undefined =>
  parseErrorBody(
    error.responseBody ??
      error.body ??
      error.error ??
      { ...(error.response ?? error.$response) }.data ??
      error.data,
  )

/**
 * Azure has `bodyAsText`, superagent `text`, and got and graphql-request `body`. wretch and `@google/genai` have the
 * body only in `message`.
 */
const findBody = ({ response, message }: ThirdPartyError): ThirdPartyError | undefined => {
  const { bodyAsText, text, body } = { ...response }
  return parseErrorBody(bodyAsText ?? text ?? body ?? /\{.*/s.exec(message)?.[0])
}

const findRequest = (error: ThirdPartyError): ThirdPartyError | undefined => {
  // superagent shows the request of a response, and no other.
  const request = error.response?.request
  if (request?.header) return { method: request.method, headers: request.header }
  // Elasticsearch's client follows no redirects.
  const params = error.meta?.meta?.request?.params
  if (params && ELASTICSEARCH_WRITE_PATH.test(params.path))
    return { method: params.method, headers: params.headers ?? {}, redirect: 'manual' }
  if (typeof error.code === 'string' && SLACK_ERROR_CODE.test(error.code))
    return { method: 'POST', headers: {}, redirect: 'manual' }
  // graphql-request shows only the document.
  const query = error.request?.query
  const isMutation = typeof query === 'string' && GRAPHQL_MUTATION.test(query)
  return isMutation || UNKNOWN_METHOD_ERROR_CLASS.test(error.constructor?.name)
    ? { method: 'POST', headers: {} }
    : undefined
}

/** Extends `readHttpFields` to the clients that have other names for the fields. */
export const readServerHttpFields = (error: ThirdPartyError): HttpFields => {
  const response = error.response ? undefined : findResponse(error)
  const source = response ? { response } : error
  const fields = readHttpFields(source)
  const status = fields.status ?? findStatus(error)
  return {
    status,
    // An SDK that Fern generated, such as Cohere's, has `rawResponse`.
    headers: fields.headers ?? error.rawResponse?.headers,
    body: readBody(source) ?? (status ? findBody(error) : undefined),
    request: fields.request ?? findRequest(error),
  }
}
