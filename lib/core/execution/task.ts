import type { Either } from 'fp-ts/lib/Either.js'
import { callback, validateOption } from '../instance/options.ts'
import { toResult } from '../result.ts'
import type { CallOptions, Guarded, Source } from '../types.ts'
import { getAsyncContext } from './async-context.ts'
import { Attempt, ATTEMPT, createAttemptStep, type AttemptCarrier } from './attempt.ts'
import { applyCallOptions } from './call-options.ts'
import { Scope, type ResultCallback, type Step } from './scope.ts'
import { limitNesting } from './step.ts'

const STEP = Symbol()

interface StepCarrier {
  [STEP]?: Step
}

/** Returns the attempt whose `Context` or signal `options` carries. A copy with a signal of its own carries none. */
const findParentAttempt = (options: CallOptions): Attempt | undefined =>
  ((options instanceof Attempt ? options : (options.signal ?? options)) as AttemptCarrier)[ATTEMPT]

/** Starts a call that delivers its result to `done`. */
export const startCall = (step: Step, options: CallOptions | undefined, done: ResultCallback): void => {
  const parent = options ? findParentAttempt(options) : undefined
  const context = parent ? parent.getChildContext() : getAsyncContext()
  step = context.interceptor?.wrapStep(step) ?? step
  if (options) step = applyCallOptions(step, options, parent ? undefined : options.signal)
  if (parent) parent.runChildCall(step, context, done)
  else if (!context.interceptor?.runAsChild(step, done)) step(new Scope(undefined, context), done)
}

/** Starts a call, and returns its one promise. */
export const runCall = <E, A>(step: Step, options?: CallOptions): Promise<Either<E, A>> =>
  new Promise((resolve) => startCall(step, options, resolve as ResultCallback))

/** `onCreate` wraps the step of each new task. The request scope sets it, to record the request that created the task. */
export const taskHooks: { onCreate?: (step: Step) => Step } = {}

/** Creates a task from a step. A decorator around the task calls the step directly, and so needs no promise. */
export const createTask = <E, A>(step: Step, run: typeof runCall = runCall): Guarded<E, A> => {
  const limitedStep = limitNesting(taskHooks.onCreate?.(step) ?? step)
  const task: Guarded<unknown, unknown> & StepCarrier = (options) => run(limitedStep, options)
  task[STEP] = limitedStep
  return task as Guarded<E, A>
}

export const isTask = (source: object): boolean => STEP in source

export const validateSource = (source: unknown): void =>
  validateOption('resilience-ts', 'a task', source, callback)

/** Returns the step of a task, or creates one for any other function. */
export const getStep = <E, A>(source: Source<E, A>): Step => {
  validateSource(source)
  return (source as StepCarrier)[STEP] ?? createAttemptStep(source, toResult)
}
