import type { Left, Right } from 'fp-ts/lib/Either.js'
import { fanOutSchema, type FanOutOptions } from '../../core/concurrency/fan-out.ts'
import { cancelled, failed, type Cancelled, type Failed } from '../../core/errors.ts'
import { bindAsyncContext, runInContext } from '../../core/execution/async-context.ts'
import { isCallTimeout, toCancelledResult, type Interruption } from '../../core/execution/interruption.ts'
import { isAcquiring, Scope, type ResultCallback, type Step } from '../../core/execution/scope.ts'
import { runStackSafe } from '../../core/execution/stack-depth.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import { resolveOptions, validateOption, type Rule } from '../../core/instance/options.ts'
import {
  closeResources,
  getOwnedResources,
  setOwnedResources,
  type Resource,
} from '../../core/lifetime/resource-ownership.ts'
import { isIterable, left, right, type Result } from '../../core/result.ts'
import { StarvationDetector } from '../../core/time/starvation-detector.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { map } from './transform.ts'
import { makeUninterruptible } from './uninterruptible.ts'

const itemsRule: Rule = {
  allowed: 'an iterable (traverseStream reads an async iterable)',
  test: isIterable,
}

/** Runs `createSource(index)` for each index below `itemCount`, with at most `concurrency` branches at a time. */
const createFanOutStep =
  (itemCount: number, createSource: (index: number) => Source<unknown, unknown>, concurrency: number): Step =>
  (scope, done) => {
    const values: unknown[] = []
    const resources: Resource[] = []
    const branches = new Set<Scope>()
    const starvationDetector = new StarvationDetector()
    let completedCount = 0
    let hasEnded = false

    const interruptBranches = (interruption: Interruption): void =>
      branches.forEach((branch) => runStackSafe(() => branch.interrupt(interruption)))

    const end = (result: Result, interruption?: Interruption): void => {
      if (hasEnded) return
      hasEnded = true
      starvationDetector.cancel()
      if (resources.length > 0) setOwnedResources(values, resources)
      if (result._tag === 'Left') closeResources(right(values))
      if (interruption) interruptBranches(interruption)
      scope.resume()
      done(result)
    }

    const runBranch = (index: number): void => {
      if (hasEnded) return
      const branch = new Scope(scope)
      branch.interruption = scope.interruption
      const onResult: ResultCallback = (result) => {
        branches.delete(branch)
        if (hasEnded) return closeResources(result)
        if (result._tag === 'Left') return end(result, cancelled(result.left))
        for (const resource of getOwnedResources(result.right)) resources.push(resource)
        values[index] = result.right
        if (++completedCount === itemCount) end(right(values))
        else requestBranches()
      }
      branches.add(branch)
      let step: Step
      try {
        step = getStep(runInContext(scope.context, createSource, index))
      } catch (cause) {
        return onResult(left(failed(cause)))
      }
      step(branch, onResult)
    }

    // Each branch starts in its own copy of the caller's async context, and not in that of the previous branch.
    const startBranches = (): void => {
      requestBranches = bindAsyncContext(startBranches)
      while (
        !hasEnded &&
        values.length < itemCount &&
        values.length - completedCount < concurrency &&
        !starvationDetector.shouldYield(startBranches)
      )
        void Promise.resolve(values.push(undefined) - 1).then(runBranch)
    }
    let requestBranches = bindAsyncContext(startBranches)

    scope.waitOn({
      // After a call timeout, every branch may still return a fallback value.
      interrupt: (interruption) =>
        isCallTimeout(interruption)
          ? interruptBranches(interruption)
          : end(toCancelledResult(interruption), interruption),
    })
    if (itemCount === 0) end(right(values))
    else requestBranches()
  }

/**
 * Runs a task for each item, and returns the values in the order of `items`. The first error cancels the other tasks.
 * @param items The inputs. They are read immediately.
 * @param f Returns the source for an item and its index.
 * @param options `concurrency` limits the number of running tasks. Default 10.
 */
export const traverse = <I, E = never, A = never>(
  items: Iterable<I>,
  f: (item: I, index: number) => Source<E, A>,
  options: FanOutOptions = {},
): Guarded<E | Failed | Cancelled, readonly A[]> => {
  const { concurrency } = resolveOptions(fanOutSchema, options)
  validateOption('traverse', 'items', items, itemsRule)
  const inputs = Array.from(items)
  const step = createFanOutStep(inputs.length, (index) => f(inputs[index]!, index), concurrency)
  // In a bracket's `acquire`, an interruption must not lose a value.
  return createTask((scope, done) => (isAcquiring(scope) ? makeUninterruptible(step) : step)(scope, done))
}

/** Runs two sources concurrently, and combines their values. */
export const zipWith = <E, A, E2, B, C>(
  first: Source<E, A>,
  second: Source<E2, B>,
  combine: (a: A, b: B) => C,
): Guarded<E | E2 | Failed | Cancelled, C> =>
  map(([a, b]: readonly unknown[]) => combine(a as A, b as B))(
    traverse<Source<E | E2, unknown>, E | E2, unknown>([first, second], (task) => task),
  )

type Sources = Readonly<Record<string, Source<unknown, unknown>>>
type Resolved<S> = S extends (context: never) => Promise<infer Outcome> ? Outcome : never
type ErrorType<Outcome> = Outcome extends Left<infer E> ? E : never
type ValueType<Outcome> = Outcome extends Right<infer A> ? A : Outcome extends Left<unknown> ? never : Outcome

/**
 * Runs sources of different types concurrently, and returns their values by name. The first error cancels the others.
 * @param tasks The sources by name.
 */
export const all = <Tasks extends Sources>(
  tasks: Tasks,
): Guarded<
  ErrorType<Resolved<Tasks[keyof Tasks]>> | Failed | Cancelled,
  { [Name in keyof Tasks]: ValueType<Resolved<Tasks[Name]>> }
> => {
  const names = Object.keys(tasks)
  return map((values: readonly unknown[]) =>
    Object.fromEntries(names.map((name, index) => [name, values[index]])),
  )(traverse(Object.values(tasks), (task) => task, { concurrency: Infinity })) as never
}
