import { copyAnnotation } from '../../core/classification/classify-result.ts'
import { cancelled, getPropertySafely } from '../../core/errors.ts'
import { createAttemptStep, type Attempt } from '../../core/execution/attempt.ts'
import type { Step } from '../../core/execution/scope.ts'
import { closeResources, getOwnedResources, isUnread } from '../../core/lifetime/resource-ownership.ts'
import { replaceResponseBody } from '../../core/lifetime/response-body.ts'
import { getError, isAsyncIterable, isResponse, right, type Result } from '../../core/result.ts'
import type { UnsafeAny } from '../../core/types.ts'
import { createUsageError } from './errors.ts'
import { createFrozenResult } from './freeze.ts'

const MAX_BODY_BYTES = 32 * 1024 * 1024

/** A result whose value is a `Response`. `createCopy` returns an unread copy for each caller. */
type CopyableResult = Result & { readonly createCopy?: () => Result }

export const copyResult = (result: CopyableResult): Result => result.createCopy?.() ?? result

/** Returns the method that closes a web stream, a Node stream or a generator. Other iterables are reusable. */
const findCloseMethod = (value: UnsafeAny): (() => unknown) | false | undefined =>
  isAsyncIterable(value as unknown) &&
  (getPropertySafely(value, 'getReader')
    ? value.cancel
    : getPropertySafely(value, 'pipe')
      ? value.destroy
      : getPropertySafely(value, 'throw') && value.return)

export const isCacheable = (value: unknown): boolean =>
  !isResponse(value) || value.status < 400 || [404, 410].includes(value.status)

const bufferResponse = async (
  response: Response,
  cacheName: string,
  { signal }: Attempt,
): Promise<CopyableResult> => {
  const chunks: Uint8Array<ArrayBuffer>[] = []
  let byteCount = 0
  // The constructor converts the Node stream of a node-fetch response.
  for await (const chunk of new Response(response.body).body!.pipeThrough(new TransformStream(), {
    signal,
  })) {
    chunks.push(chunk)
    byteCount += chunk.length
    if (byteCount > MAX_BODY_BYTES)
      return createUsageError(cacheName, `the Response body exceeds ${MAX_BODY_BYTES} bytes; cache its data`)
  }
  const body = new Blob(chunks)
  const createCopy = (): Result => {
    const copy = replaceResponseBody(response, body, response.constructor as typeof Response)
    copyAnnotation(response, copy)
    return right(copy)
  }
  return { ...createCopy(), createCopy }
}

/** A body or a stream has one reader. So this step buffers a `Response`, and fails for any other unread resource. */
export const makeShareable =
  (inner: Step, cacheName: string): Step =>
  (scope, done) =>
    inner(scope, (result) => {
      if (result._tag === 'Left') return done(result)
      const value = result.right
      const streams = scope.pendingWork?.streams
      const hasUnreadResource = getOwnedResources(value).some(
        (resource) => !isResponse(resource) || (resource.body && isUnread(resource)),
      )
      const close = findCloseMethod(value)
      const isStream = close || (streams?.size && isAsyncIterable(value))
      if (!hasUnreadResource && !isStream) return done(createFrozenResult(value))
      const canBuffer =
        isResponse(value) && !value.headers.get('content-type')?.startsWith('text/event-stream')
      if (canBuffer && !scope.interruption)
        return createAttemptStep(
          (attempt) => bufferResponse(value, cacheName, attempt),
          (buffered) => buffered as Result,
        )(scope, done)
      closeResources(result)
      if (close) Promise.try(() => close.call(value)).catch(() => {})
      const failure = createUsageError(
        cacheName,
        'the value is a stream, or contains an unread Response; cache its data',
      )
      streams?.interrupt(cancelled(getError(failure)))
      done(failure)
    })
