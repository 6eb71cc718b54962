import { isAsyncIterable } from '../../core/result.ts'

export const isStream = (body: unknown): boolean => body instanceof ReadableStream || isAsyncIterable(body)

/** Returns a copy of `request` whose body can be buffered and resent, or `undefined` if the body was a stream. */
export const copyReplayableBody = (request: Request): Request | undefined => {
  const copy = request.clone()
  try {
    // The Fetch standard rejects `no-cors` for a body whose source is a stream, and exposes that in no other way.
    return new Request(copy, { mode: 'no-cors', method: 'POST', cache: 'default' })
  } catch {
    copy.body?.cancel().catch(() => {})
    return undefined
  }
}

/** Prevents `blob.type` from adding a Content-Type that the request's headers do not have. */
export const removeBlobType = (blob: Blob): Blob => blob.slice()

/** Copies a mutable `body`. The platform does so synchronously, so a caller may mutate it while an attempt waits. */
export const snapshotBody = (body: BodyInit): BodyInit => {
  if (body instanceof URLSearchParams) return new URLSearchParams(body)
  if (body instanceof ArrayBuffer) return body.slice(0)
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice()
  if (!(body instanceof FormData)) return body
  const copy = new FormData()
  for (const [name, value] of body) copy.append(name, value)
  return copy
}

/** The `Response` constructor throws for a stream that is disturbed or locked, and does not consume any other. */
export const isBodyUsed = (body: unknown): boolean => {
  try {
    return body instanceof ReadableStream && !new Response(body)
  } catch {
    return true
  }
}
