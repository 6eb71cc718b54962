import { CLIENT_RULES, readHttpFields } from '#platform'
import { getCauseChain, getTag, isObject, isRejection, isTimeout } from '../errors.ts'
import { isResponse, type Result } from '../result.ts'
import { classificationCache } from './classification-cache.ts'
import { isRefusal } from './clients/http-idempotency.ts'
import {
  isFailureClass,
  type Classification,
  type OutcomeClass,
  type PartialClassification,
  type ThirdPartyError,
} from './types.ts'

const SUCCESS: Classification = { outcomeClass: 'success' }

/** Overrides for errors and responses that this library must not mutate. They take precedence over hints and shapes. */
const annotations = new WeakMap<object, PartialClassification>()

export const annotateError = (error: unknown, annotation: PartialClassification): void => {
  if (!isObject(error)) return
  annotations.set(error, annotation)
  classificationCache.delete(error)
}

export const copyAnnotation = (response: Response, copy: Response): void => {
  if (annotations.has(response)) annotations.set(copy, annotations.get(response)!)
}

/** Reads the tag and the `ErrorHints` of `error`. */
export const readHints = (error: ThirdPartyError): PartialClassification => {
  const { transient, contention, throttled, endpointError, retryAfterMs, repeatable } = error
  let outcomeClass: OutcomeClass | undefined
  if (isRejection(error) || getTag(error) === 'Cancelled') outcomeClass = 'local'
  else if (contention === true) outcomeClass = 'contention'
  else if (throttled === true && transient !== false) outcomeClass = 'throttled'
  else if (endpointError === true && transient !== true) outcomeClass = 'endpointError'
  else if (typeof transient === 'boolean') outcomeClass = transient ? 'dependencyFailure' : 'clientError'
  return {
    outcomeClass,
    mayBeTimeout: outcomeClass === 'local' && isTimeout(error.reason),
    retryAfterMs: typeof retryAfterMs === 'number' && retryAfterMs >= 0 ? retryAfterMs : undefined,
    repeatable: typeof repeatable === 'boolean' ? repeatable : undefined,
  }
}

/** For each field, the first rule that defines it decides, starting from the outermost error in the cause chain. */
const classifyCauseChain = (error: unknown): Classification => {
  let outcomeClass: OutcomeClass | undefined, retryAfterMs, repeatable, mayBeTimeout
  const merge = (partial: PartialClassification | undefined): void => {
    if (!outcomeClass) mayBeTimeout = partial?.mayBeTimeout
    outcomeClass ??= partial?.outcomeClass
    retryAfterMs ??= partial?.retryAfterMs
    repeatable ??= partial?.repeatable
  }
  try {
    const chain = getCauseChain(error) as ThirdPartyError[]
    // An SDK that wraps a rejection may give it a status, although no request was sent.
    const hasRejection = chain.some(isRejection)
    for (const cause of chain) {
      if (Object(cause) !== cause) break
      merge(annotations.get(cause))
      merge(readHints(cause))
      if (hasRejection || getTag(cause) === 'Failed') continue
      const http = readHttpFields(cause)
      for (const rule of CLIENT_RULES) merge(rule(cause, http, outcomeClass))
    }
  } catch {
    // A getter threw. The fields that were read before it still apply.
  }
  return { outcomeClass: outcomeClass ?? 'dependencyFailure', retryAfterMs, repeatable, mayBeTimeout }
}

const classifyOnce = <A>(subject: A, classify: (subject: A) => Classification): Classification => {
  if (!isObject(subject)) return classify(subject)
  let classification = classificationCache.get(subject)
  if (!classification) classificationCache.set(subject, (classification = classify(subject)))
  return classification
}

export const classifyError = (error: unknown): Classification => classifyOnce(error, classifyCauseChain)

const classifyErrorResponse = ({ status, headers }: Response): Classification => {
  const classification = classifyCauseChain({ status, headers })
  // The request's method is unknown, so it is repeated only if it was refused, or if the server asks for that.
  return isRefusal(classification.outcomeClass) ||
    (status === 503 && classification.retryAfterMs !== undefined)
    ? classification
    : { ...classification, repeatable: false }
}

const classifyResponse = (response: Response): Classification => {
  try {
    return response.status >= 400 && !annotations.has(response)
      ? classifyOnce(response, classifyErrorResponse)
      : SUCCESS
  } catch {
    // A strict mock of a Response throws for a field that it lacks.
    return SUCCESS
  }
}

/** Classifies `result` by its content alone. Every value is a success, except a `Response` with an error status. */
export const classifyResult = (result: Result): Classification =>
  result._tag === 'Left'
    ? classifyError(result.left)
    : isResponse(result.right)
      ? classifyResponse(result.right)
      : SUCCESS

/** Whether another attempt may succeed after `error`. */
export const isRetryable = (error: unknown): boolean => {
  const { outcomeClass } = classifyError(error)
  return isFailureClass(outcomeClass) || outcomeClass === 'contention'
}

/** Whether `result` is a value that is no failure of the dependency. That includes a `Response` with status 401 or 404. */
export const isSuccess = (result: Result): boolean =>
  result._tag === 'Right' && !isFailureClass(classifyResult(result).outcomeClass)
