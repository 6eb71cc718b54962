import pLimit, { type LimitFunction } from 'p-limit'
import { LinkedList } from '../../core/collections/linked-list.ts'
import type { Step } from '../../core/execution/scope.ts'
import { findBlockedNodes, type WaitNode } from '../../core/execution/wait-graph.ts'
import { StarvationDetector } from '../../core/time/starvation-detector.ts'
import { setTimer } from '../../core/time/timer.ts'
import type { Batch } from './batch.ts'

/** Runs a bounded number of batches concurrently. p-limit cannot remove a job, so each job takes the head of `queue`. */
export class Dispatcher<K> {
  readonly limit: LimitFunction
  readonly queue = new LinkedList<Batch<K>>()
  /** The function that releases the permit of each running batch, by the batch's `waitNode`. */
  readonly #permits = new Map<WaitNode, () => void>()
  readonly #createStep: (batch: Batch<K>) => Step
  readonly #starvationDetector = new StarvationDetector()

  constructor(concurrency: number, createStep: (batch: Batch<K>) => Step) {
    this.limit = pLimit(concurrency)
    this.#createStep = createStep
  }

  enqueueBatch(batch: Batch<K>): void {
    this.#releaseBlockedBatches(batch)
    this.queue.push(batch)
    if (this.limit.pendingCount < this.queue.size)
      void this.limit(() => new Promise<void>((releasePermit) => this.#runNextBatch(releasePermit)))
  }

  /** Releases the permits of the batches that wait for `batch`, which may need one of them. */
  #releaseBlockedBatches({ waitNode }: Batch<K>): void {
    if (waitNode.dependents && this.#permits.size > 0)
      for (const node of findBlockedNodes(waitNode)) this.#permits.get(node)?.()
  }

  #runNextBatch(releasePermit: () => void): void {
    const batch = this.queue.first
    if (this.queue.size <= 1) this.#starvationDetector.cancel()
    else if (this.#starvationDetector.shouldYield())
      return void setTimer(0, () => this.#runNextBatch(releasePermit))
    if (!batch) return releasePermit()
    this.queue.delete(batch)
    this.#permits.set(batch.waitNode, releasePermit)
    batch.startBatch((scope, done) =>
      this.#createStep(batch)(scope, (result) => {
        this.#permits.delete(batch.waitNode)
        releasePermit()
        done(result)
      }),
    )
  }
}
