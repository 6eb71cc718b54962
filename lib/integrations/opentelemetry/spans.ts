import {
  context,
  createContextKey,
  INVALID_SPANID,
  SpanStatusCode,
  trace,
  type Attributes,
  type Context,
  type Span,
  type Tracer,
} from '@opentelemetry/api'
import { getCallStart, getExecutionMs } from '../../core/classification/call-timing.ts'
import { isSuccess } from '../../core/classification/classify-result.ts'
import { OutcomeClassifier } from '../../core/classification/outcome-classifier.ts'
import { getPropertySafely, getTag, isTimeout } from '../../core/errors.ts'
import {
  getEffectiveResult,
  type CallStart,
  type RecordOutcome,
  type ResultCallback,
  type Scope,
} from '../../core/execution/scope.ts'
import { isStackDeep } from '../../core/execution/stack-depth.ts'
import type { Layer } from '../../core/execution/step.ts'
import { logCallbackError, type AnyInstance } from '../../core/instance/instance.ts'
import { redactMessage } from '../../core/redaction.ts'
import type { Result } from '../../core/result.ts'
import { getDescriptor } from '../../registry/descriptors.ts'
import { describeError, getErrorType } from '../../registry/serialize-error.ts'
import { interceptCalls, type Interceptor } from './intercept-calls.ts'

/** The innermost call or attempt span. The active span may be one that the user's function started. */
const OWN_SPAN = createContextKey('resilience-ts span')

/** A step must not throw, but a user's sampler or span processor can. */
const callSafely = <A>(f: () => A): A | undefined => {
  try {
    return f()
  } catch (error) {
    logCallbackError(error)
    return undefined
  }
}

/** Without an SDK, a tracer returns a span with no ID of its own. As the active span, it would hide the caller's. */
const isNoopSpan = (span: Span, parentContext: Context): boolean => {
  const { spanId } = span.spanContext()
  return spanId === INVALID_SPANID || spanId === trace.getSpanContext(parentContext)?.spanId
}

const getInstanceAttributes = ({ kind, name }: AnyInstance): Attributes => ({
  'resilience.kind': kind,
  'resilience.name': name,
})

/** Returns the queue time since `start`, rounded to microseconds to remove the floating-point error. */
const getQueueMs = (scope: Scope, start: CallStart): number =>
  Math.max(0, Math.round(1000 * (scope.now() - start.time - getExecutionMs(scope, start))) / 1000)

/** Follows OpenTelemetry's conventions for recording errors. A cancellation is an error only if it is a timeout. */
const recordFailure = (span: Span, result: Result): void => {
  if (result._tag === 'Right') {
    span.setAttribute('error.type', String((result.right as Response).status))
    span.setStatus({ code: SpanStatusCode.ERROR })
  } else if (getTag(result.left) === 'Cancelled' && !isTimeout(getPropertySafely(result.left, 'reason')))
    span.setAttribute('resilience.cancelled', true)
  else {
    span.setAttribute('error.type', getErrorType(result.left))
    span.setStatus({ code: SpanStatusCode.ERROR, message: describeError(result.left) })
  }
}

type RunInSpan = (scope: Scope, run: (done: ResultCallback) => void, done: ResultCallback) => void

/** Returns a function that calls `run` in a new active span, which ends with the result and its streams. */
const createSpanRunner = (
  tracer: Tracer,
  instance: AnyInstance,
  operation: 'policy' | 'attempt',
): RunInSpan => {
  const spanName = `${operation} ${instance.name}`
  const classifier = new OutcomeClassifier()
  return (scope, run, done) => {
    const parentContext = context.active()
    const attributes = getInstanceAttributes(instance)
    if (operation === 'attempt') attributes['resilience.attempt'] = scope.settings.attempt
    const span = callSafely(() => tracer.startSpan(spanName, { attributes }, parentContext))
    if (!span || isNoopSpan(span, parentContext)) return run(done)
    const start = getCallStart(scope)
    const endSpan: RecordOutcome = (endScope, result, callStart) =>
      callSafely(() => {
        const outcome = getEffectiveResult(endScope, result)
        span.setAttribute('resilience.outcome_class', classifier.classifyCall(endScope, result, callStart))
        span.setAttribute('resilience.queue.duration', getQueueMs(endScope, callStart) / 1000)
        if (!isSuccess(outcome)) recordFailure(span, outcome)
        span.end()
      })
    const onResult: ResultCallback = (result) => {
      if (!scope.pendingWork?.streams?.deferOutcome(result, start, endSpan)) endSpan(scope, result, start)
      // Otherwise the next attempt, or the next task of a `flatMap`, would be a child of `span`.
      context.with(parentContext, () => done(result))
    }
    context.with(trace.setSpan(parentContext, span).setValue(OWN_SPAN, span), () => run(onResult))
  }
}

const tracePolicyCalls = (tracer: Tracer, instance: AnyInstance): Interceptor => {
  const runInSpan = createSpanRunner(tracer, instance, 'policy')
  return (runLayer, inner, scope, done) =>
    // On a deep stack, a policy only schedules another call of its `run`, which is intercepted too.
    isStackDeep() ? runLayer(inner, done) : runInSpan(scope, (complete) => runLayer(inner, complete), done)
}

const traceAttempts = (tracer: Tracer, instance: AnyInstance): Interceptor => {
  const runInSpan = createSpanRunner(tracer, instance, 'attempt')
  return (runLayer, inner, _scope, done) =>
    runLayer((scope, onResult) => runInSpan(scope, (complete) => inner(scope, complete), onResult), done)
}

/** Creates the span of a wait when it ends, so that a call that is admitted immediately has none. */
const traceQueueWaits =
  (tracer: Tracer, instance: AnyInstance): Interceptor =>
  (runLayer, inner, scope, done) => {
    const parentContext = context.active()
    if (!trace.getSpan(parentContext)?.isRecording()) return runLayer(inner, done)
    let start: CallStart | undefined = getCallStart(scope)
    const endWait = (): void => {
      const queueMs = start ? getQueueMs(scope, start) : 0
      start = undefined
      if (queueMs === 0) return
      const endTime = Date.now()
      const options = { attributes: getInstanceAttributes(instance), startTime: endTime - queueMs }
      callSafely(() => tracer.startSpan(`queue ${instance.name}`, options, parentContext).end(endTime))
    }
    runLayer(
      (innerScope, complete) => {
        endWait()
        inner(innerScope, complete)
      },
      (result) => {
        endWait()
        done(result)
      },
    )
  }

const INTERCEPTOR_FACTORIES = { call: tracePolicyCalls, attempt: traceAttempts, queue: traceQueueWaits }

/** Creates the spans of `instance`, if its kind has any. Returns a function that stops creating them. */
export const traceInstance = (tracer: Tracer, instance: AnyInstance): (() => void) | undefined => {
  const { spanType } = getDescriptor(instance)
  return (
    spanType &&
    interceptCalls(
      instance as AnyInstance & Layer<unknown>,
      INTERCEPTOR_FACTORIES[spanType](tracer, instance),
    )
  )
}

/** Sets the endpoint of the current attempt, or of the current policy call if it has no attempt spans. */
export const recordEndpoint = (endpoint: string): void => {
  const span = context.active().getValue(OWN_SPAN) as Span | undefined
  if (span?.isRecording()) span.setAttribute('resilience.endpoint', redactMessage(endpoint))
}
