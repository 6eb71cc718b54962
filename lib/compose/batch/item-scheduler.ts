import { classifyResult } from '../../core/classification/classify-result.ts'
import { LinkedList, type ListNode } from '../../core/collections/linked-list.ts'
import { failed, type Cancelled } from '../../core/errors.ts'
import { bindAsyncContext } from '../../core/execution/async-context.ts'
import type { BatchItem, Scope, Step } from '../../core/execution/scope.ts'
import { getStep, startCall } from '../../core/execution/task.ts'
import { left, type Result } from '../../core/result.ts'
import type { CallOptions, Source } from '../../core/types.ts'
import { FailurePacer } from './failure-pacer.ts'
import type { ProgressTimer } from './progress-timer.ts'

/** The most items that may be set aside, which bounds the read-ahead beyond `concurrency`. */
const MAX_YIELDED_ITEMS = 100

/** An item that has been read. `result` is set when its call has ended. */
export class ItemCall<I> implements BatchItem, ListNode<ItemCall<I>> {
  declare readonly item: I
  declare readonly index: number
  result: Result | undefined
  scope: Scope | undefined
  hasPermit = false
  hasYielded = false
  previous: ItemCall<I> | undefined
  next: ItemCall<I> | undefined
  readonly #scheduler: ItemScheduler<I>

  constructor(scheduler: ItemScheduler<I>, item: I, index: number) {
    this.#scheduler = scheduler
    this.item = item
    this.index = index
  }

  hasMoreItems(): boolean {
    return this.#scheduler.hasMoreItems()
  }

  onDelay(delayMs: number): void {
    if (delayMs > 0) this.#scheduler.progressTimer.pause(delayMs)
  }

  yieldPermit(): (next: () => void) => void {
    return this.#scheduler.yieldPermit(this)
  }
}

type PermitWaiter<I> = [call: ItemCall<I>, resume: () => void]

interface SchedulerOptions<I> {
  readonly concurrency: number
  readonly callOptions: CallOptions | undefined
  readonly progressTimer: ProgressTimer
  readonly isInputEnded: () => boolean
  readonly createSource: (item: I, index: number) => Source<unknown, unknown>
  /** Called when `completed` or `capacity` has grown. */
  readonly onChange: () => void
}

/** Runs the call of each item under one of `concurrency` permits. An item that keeps failing may yield its permit. */
export class ItemScheduler<I> {
  readonly running = new LinkedList<ItemCall<I>>()
  readonly completed = new LinkedList<ItemCall<I>>()
  readonly progressTimer: ProgressTimer
  readonly #options: SchedulerOptions<I>
  readonly #pacer: FailurePacer
  /** The items that wait for a permit: those that have not started, and those that have yielded. */
  readonly #newItems: PermitWaiter<I>[] = []
  readonly #yieldedItems: PermitWaiter<I>[] = []
  #freePermits: number
  #yieldedCount = 0
  #itemCount = 0
  #cancellation: Cancelled | undefined

  constructor(options: SchedulerOptions<I>) {
    this.#options = options
    this.#pacer = new FailurePacer(options.onChange)
    this.#freePermits = options.concurrency
    this.progressTimer = options.progressTimer
  }

  /** The number of items that may be read now. */
  get capacity(): number {
    const itemCount = this.running.size + this.completed.size
    return Math.min(this.#pacer.allowance, this.#options.concurrency + this.#yieldedCount - itemCount)
  }

  hasMoreItems(): boolean {
    return !this.#options.isInputEnded()
  }

  addItem(item: I): void {
    const call = new ItemCall(this, item, this.#itemCount++)
    this.running.push(call)
    this.#pacer.allowance--

    if (this.#tryAcquirePermit(call)) this.#startCall(call)
    else this.#newItems.push([call, bindAsyncContext(() => this.#startCall(call))])
  }

  /** Cancels the running items and any that are added later. */
  cancel(cancellation: Cancelled): void {
    this.#cancellation ??= cancellation
    this.#pacer.cancelTimer()
    const scopes = []
    for (let call = this.running.first; call; call = call.next) scopes.push(call.scope)
    for (const scope of scopes) scope?.interrupt(cancellation)
  }

  yieldPermit(call: ItemCall<I>): (next: () => void) => void {
    // Another call of the same item has yielded, or the item has ended and left this call in the background.
    if (!call.hasPermit) return (next) => next()
    if (!call.hasYielded && this.#yieldedCount < MAX_YIELDED_ITEMS) {
      call.hasYielded = true
      this.#yieldedCount++
    }
    // A new item can show that the dependency works, while those that have yielded keep failing.
    this.#releasePermit(call, this.#newItems, this.#yieldedItems)
    this.#options.onChange()
    return (next) => {
      if (call.result || this.#tryAcquirePermit(call)) next()
      else this.#yieldedItems.push([call, next])
    }
  }

  #tryAcquirePermit(call: ItemCall<I>): boolean {
    call.hasPermit = this.#freePermits > 0
    if (call.hasPermit) this.#freePermits--
    return call.hasPermit
  }

  /** Passes the permit of `call` on to the head of the first of `queues` that has a waiter. */
  #releasePermit(call: ItemCall<I>, ...queues: PermitWaiter<I>[][]): void {
    call.hasPermit = false
    this.#freePermits++
    for (const queue of queues)
      while (this.#freePermits > 0 && queue.length > 0) {
        const [waiter, resume] = queue.shift()!
        if (!waiter.result) this.#tryAcquirePermit(waiter)
        resume()
      }
  }

  #startCall(call: ItemCall<I>): void {
    if (this.#cancellation) return this.#completeCall(call, left(this.#cancellation))
    let inner: Step
    try {
      inner = getStep(this.#options.createSource(call.item, call.index))
    } catch (cause) {
      return this.#completeCall(call, left(failed(cause)))
    }
    const step: Step = (scope, done) => {
      call.scope = scope
      scope.settings = { ...scope.settings, waitForReady: true, batchItem: call }
      inner(scope, done)
    }
    startCall(step, this.#options.callOptions, (result) => this.#completeCall(call, result))
  }

  #completeCall(call: ItemCall<I>, result: Result): void {
    const { outcomeClass } = classifyResult(result)
    call.result = result
    this.running.delete(call)
    this.completed.push(call)
    this.progressTimer.hasProgressed ||= outcomeClass === 'success' || outcomeClass === 'clientError'
    if (!this.#cancellation) this.#pacer.recordResult(call.index, result)
    if (call.hasYielded) this.#yieldedCount--
    if (call.hasPermit) this.#releasePermit(call, this.#yieldedItems, this.#newItems)
    this.#options.onChange()
  }
}
