import { getPropertySafely, isObject, type Cancelled, type Failed } from '../../core/errors.ts'
import { callback, validateOption, type Rule } from '../../core/instance/options.ts'
import { left, right } from '../../core/result.ts'
import type {
  Decoder,
  Guarded,
  Issue,
  Source,
  StandardSchema,
  Validated,
  ValidationError,
} from '../../core/types.ts'
import { continueWith, toResultOrStep } from './continuation.ts'
import type { Either } from 'fp-ts/lib/Either.js'

/** A value did not match its codec. The error reports types and no values, because a payload may contain secrets. */
export interface DecodeFailed {
  readonly _tag: 'DecodeFailed'
  readonly message: string
  /** The first 100 problems. `path` has the form `items.0.price`, and is empty for the root value. */
  readonly problems: readonly { readonly path: string; readonly expected: string; readonly actual: string }[]
}

const MAX_PROBLEMS = 100
const MAX_PROBLEMS_IN_MESSAGE = 3

// Below a type with one of these tags, the io-ts context key is the index of a member type, not a path segment.
const COMPOSITE_TYPE_TAGS = ['UnionType', 'IntersectionType']

const isComposite = (type: object | undefined): boolean => {
  const { _tag, type: wrapped } = (type ?? {}) as { _tag?: string; type?: object }
  const isWrapper =
    _tag === 'RecursiveType' || _tag === 'ExactType' || _tag === 'ReadonlyType' || _tag === 'RefinementType'
  return isWrapper ? isComposite(wrapped) : COMPOSITE_TYPE_TAGS.includes(_tag!)
}

type Problem = DecodeFailed['problems'][number]

const getTypeName = (value: unknown): string =>
  value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value

const describeValidationError = ({ context, value, message }: ValidationError): Problem => ({
  path: context
    .filter((_entry, index) => index > 0 && !isComposite(context[index - 1]?.type))
    .map(({ key }) => key)
    .join('.'),
  expected: message ?? context.at(-1)?.type.name ?? 'a valid value',
  actual: getTypeName(value),
})

export const decodeFailed = (problems: DecodeFailed['problems']): DecodeFailed => {
  const descriptions = problems
    .slice(0, MAX_PROBLEMS_IN_MESSAGE)
    .map(({ path, expected, actual }) => `expected ${expected} at ${path || 'the root'}, but got ${actual}`)
  const suffix = problems.length > MAX_PROBLEMS_IN_MESSAGE ? '; and more' : ''
  return { _tag: 'DecodeFailed', message: `Could not decode: ${descriptions.join('; ')}${suffix}`, problems }
}

export type Codec<A> = StandardSchema<A> | Decoder<A>

const isStandardSchema = <A>(codec: Codec<A>): codec is StandardSchema<A> =>
  getPropertySafely(codec, '~standard') !== undefined

/** Describes `issue` without its `message`, which may quote `input`. A key that is data is replaced by `?`. */
const describeIssue = (issue: Issue, input: unknown): Problem => {
  const segments = issue.path ?? []
  let value = input
  const keys = Array.from(segments, (segment, index) => {
    const key = isObject(segment) ? segment.key : segment
    // A key is data if it belongs to a Map, or if the key itself failed validation.
    const isInvalidKey =
      index === segments.length - 1 &&
      (getPropertySafely(issue, 'code') === 'invalid_key' || getPropertySafely(segment, 'origin') === 'key')
    const container = value
    value = container instanceof Map ? container.get(key) : getPropertySafely(container, key as PropertyKey)
    return container instanceof Map || (isInvalidKey && value !== undefined) ? '?' : String(key)
  })
  const expected = ['expected', 'format', 'code', 'type']
    .map((field) => getPropertySafely(issue, field))
    .find((description) => typeof description === 'string')
  return { path: keys.join('.'), expected: expected ?? 'a valid value', actual: getTypeName(value) }
}

export const decodeSync = <A>(codec: Decoder<A>, input: unknown): Either<DecodeFailed, A> => {
  const decoded = codec.decode(input)
  return decoded._tag === 'Right'
    ? decoded
    : left(decodeFailed(decoded.left.slice(0, MAX_PROBLEMS).map(describeValidationError)))
}

/** Decodes `input` with `codec`. Returns a promise only if `codec` is an asynchronous Standard Schema. */
export const decode = <A>(
  codec: Codec<A>,
  input: unknown,
): Either<DecodeFailed, A> | Promise<Either<DecodeFailed, A>> => {
  if (!isStandardSchema(codec)) return decodeSync(codec, input)
  const toEither = (validated: Validated<A>): Either<DecodeFailed, A> =>
    validated.issues
      ? left(
          decodeFailed(validated.issues.slice(0, MAX_PROBLEMS).map((issue) => describeIssue(issue, input))),
        )
      : right(validated.value)
  const validated = codec['~standard'].validate(input)
  return validated instanceof Promise ? validated.then(toEither) : toEither(validated)
}

const codecRule: Rule = {
  allowed: 'an io-ts codec or a Standard Schema',
  test: (codec) =>
    callback.test(
      getPropertySafely(getPropertySafely(codec, '~standard'), 'validate') ??
        getPropertySafely(codec, 'decode'),
    ),
}

export const checkCodec = (owner: string, codec: unknown): void =>
  validateOption(owner, 'codec', codec, codecRule)

/**
 * Decodes the value of a task. Returns `DecodeFailed`, with the invalid paths, if it does not match.
 * @param codec An io-ts codec or a Standard Schema.
 */
export const withDecoder = <A>(
  codec: Codec<A>,
): (<E = never, I = unknown>(source: Source<E, I>) => Guarded<E | Failed | Cancelled | DecodeFailed, A>) => {
  checkCodec('withDecoder', codec)
  return (source) =>
    continueWith(source, (result) =>
      result._tag === 'Right' ? toResultOrStep(decode(codec, result.right)) : result,
    )
}
