export { fetch, fetchJson, type FetchError } from './fetch.ts'
export { toFetch, type ToFetchOptions } from './to-fetch.ts'
export type { FetchInit } from './prepare-request.ts'
export type { BodyTooLarge, HttpError } from './errors.ts'
