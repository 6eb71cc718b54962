import { isObject } from '../../core/errors.ts'

const isFlatRecord = (value: object): boolean =>
  Object.getPrototypeOf(value) === Object.prototype &&
  Object.values(value).every((field) => ['string', 'number', 'boolean'].includes(typeof field))

/** Service discovery creates new URLs and `{ host, port }` records on each update, so those are compared by value. */
export const getIdentity = (value: unknown): unknown => {
  if (value instanceof URL) return value.href
  const isRecord = isObject(value) && Object.keys(value).length > 0 && isFlatRecord(value)
  return isRecord ? JSON.stringify(value, Object.keys(value).sort()) : value
}

/** Returns the scheme and host, or `host:port`. A path, a bare word or a field of a client may contain a secret. */
export const getRedactedAddress = (value: unknown): string | undefined => {
  const text = value instanceof URL ? value.href : typeof value === 'string' ? value : ''
  if (/^[\w.-]+:\d{1,5}$/.test(text)) return text
  try {
    const { protocol, host, username, password } = new URL(text)
    // A password that contains a slash is parsed as a port and a path.
    const isMisparsed = text.includes('@') && !username && !password
    return host && !isMisparsed && text.split('@').length < 3 ? `${protocol}//${host}` : undefined
  } catch {
    return undefined
  }
}
