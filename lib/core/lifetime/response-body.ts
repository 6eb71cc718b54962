/** Copies the fields that the `Response` constructor cannot set, or rejects, to `copy` and to its clones. */
const copyResponseMetadata = (original: Response, copy: Response): Response => {
  const { status, statusText, url, redirected, type } = original
  const cloneCopy = copy.clone.bind(copy)
  const clone = (): Response => copyResponseMetadata(original, cloneCopy())
  for (const [key, value] of Object.entries({ status, statusText, url, redirected, type, clone }))
    Object.defineProperty(copy, key, { value, configurable: true, writable: true })
  return copy
}

/** The highest status that the `Response` constructor accepts. */
const MAX_STATUS = 599

/** Returns a response that equals `original` except for its `body`. */
export const replaceResponseBody = (original: Response, body: BodyInit, ResponseClass = Response): Response =>
  copyResponseMetadata(
    original,
    new ResponseClass(body, { headers: original.headers, status: Math.min(original.status, MAX_STATUS) }),
  )
