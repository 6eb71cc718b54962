const FORMAT_VERSION = 'v1'

/** An injective encoding of `text` that contains no separator, hash tag or glob character. */
export const escapeKeyPart = (text: string): string =>
  text.replace(/[^\w.-]/g, (codeUnit) => `%${codeUnit.charCodeAt(0).toString(16).padStart(4, '0')}`)

/** The hash tag in braces selects the cluster slot, so one script can access all keys that start with this key. */
export const createKey = (prefix: string, kind: string, name: string): string =>
  `${escapeKeyPart(prefix)}:${FORMAT_VERSION}:{${kind}:${escapeKeyPart(name)}}`
