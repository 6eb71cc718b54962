import { ignoreNestedErrorEvents } from '#platform'
import { getFieldValues, getPropertySafely, isObject } from '../errors.ts'
import { getContent, isAsyncIterable, isResponse, type Result } from '../result.ts'

/** A response or a stream, which holds a socket until it is read or closed. */
export type Resource = object

const NO_RESOURCES: readonly Resource[] = []
/** How many levels of fields `transferOwnership` searches. */
const MAX_SEARCH_DEPTH = 3

/** The `StreamHandle` of each stream and streaming response, so that an attempt finds it in a value from user code. */
export const streamHandles: WeakMap<object, { readonly hasReader: boolean; discard(): void }> =
  /* @__PURE__ */ new WeakMap()

/** The resources inside each record, array and error that a combinator has built from them. */
const ownedResources = new WeakMap<object, readonly Resource[]>()

/** The number of running steps that received each resource. A borrowed resource is never closed. */
const borrowCounts = new WeakMap<Resource, number>()

const canOwnResources = (value: unknown): value is object => Object(value) === value

export const isBorrowed = (resource: Resource): boolean => Boolean(borrowCounts.get(resource))

export const adjustBorrowCount = (resources: readonly Resource[], change: 1 | -1): void => {
  for (const resource of resources) borrowCounts.set(resource, (borrowCounts.get(resource) ?? 0) + change)
}

/** Records that `resources` are to be closed if `owner` is disposed of. */
export const setOwnedResources = (owner: unknown, resources: readonly Resource[]): void => {
  if (canOwnResources(owner)) ownedResources.set(owner, resources)
}

/** Returns the resources that `value` owns, or `value` itself if it is a resource. */
export const getOwnedResources = (value: unknown): readonly Resource[] =>
  ownedResources.get(value as object) ??
  (isResponse(value) || streamHandles.has(value as object) ? [value as Resource] : NO_RESOURCES)

export const isUnread = (resource: Resource): boolean =>
  !getPropertySafely(resource, 'bodyUsed') && !streamHandles.get(resource)?.hasReader

const closeResource = (resource: Resource): void => {
  if (isBorrowed(resource)) return
  if (!isResponse(resource)) return streamHandles.get(resource)?.discard()
  // The body of a node-fetch response is a Node stream.
  const body = getPropertySafely(resource, 'body') as Partial<ReadableStream & { resume(): void }> | null
  body?.cancel?.().catch(() => {})
  body?.resume?.()
}

/** Closes the unread resources of a result that no caller will see. */
export const closeResources = (result: Result): void => {
  let owner = getContent(result)
  // Clients such as ky throw an error that has a `response` field.
  if (result._tag === 'Left' && getOwnedResources(owner) === NO_RESOURCES)
    owner = getPropertySafely(getPropertySafely(owner, 'cause') ?? owner, 'response')
  ignoreNestedErrorEvents(owner)
  getOwnedResources(owner).filter(isUnread).forEach(closeResource)
}

const containsReference = (value: unknown, resource: Resource, depth: number): boolean => {
  if (!isObject(value) || ArrayBuffer.isView(value)) return false
  // The source of an async iterable cannot be inspected, so it may be `resource`.
  if (value === resource || value === getPropertySafely(resource, 'body') || isAsyncIterable(value))
    return true
  return depth > 0 && getFieldValues(value).some((field) => containsReference(field, resource, depth - 1))
}

/** Makes `result` the owner of those `resources` that it contains. If it is an error, closes the others. */
export const transferOwnership = (resources: readonly Resource[], result: Result): void => {
  const newOwner = getContent(result)
  const owned = new Set(getOwnedResources(newOwner))
  for (const resource of resources.filter(isUnread)) {
    // The applicatives of fp-ts collect their values in curried functions.
    const isContained =
      typeof newOwner === 'function' || containsReference(newOwner, resource, MAX_SEARCH_DEPTH)
    if (isContained) owned.add(resource)
    else if (result._tag === 'Left' && !owned.has(resource)) closeResource(resource)
  }
  if (owned.size > 0) setOwnedResources(newOwner, [...owned])
}
