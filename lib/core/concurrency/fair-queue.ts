import { HeapNode, IndexedHeap } from '../collections/indexed-heap.ts'
import { LinkedList, type ListNode } from '../collections/linked-list.ts'
import type { Tenant } from './tenant.ts'

export interface FairEntry<Entry> extends ListNode<Entry> {
  readonly tenant: Tenant
  /** The service that the entry requires, divided by the weight of its tenant. It is above 0. */
  readonly weightedCost: number
}

/** The queued entries of one tenant. */
class Flow<Entry extends FairEntry<Entry>> extends LinkedList<Entry> {
  /** The virtual time up to which the tenant has been served. */
  startTag: number
  /** The sum of `weightedCost`. */
  backlog = 0
  readonly finishNode: HeapNode<this> = new HeapNode(this)
  readonly backlogNode: HeapNode<this> = new HeapNode(this)

  constructor(startTag: number) {
    super()
    this.startTag = startTag
  }
}

/**
 * Self-clocked fair queuing (Golestani, 1994). The next entry is the one with the lowest finish tag, which is the
 * `startTag` of its flow plus its `weightedCost`, and the virtual time is the tag of the last entry that was served.
 * No tag of an empty flow is ahead of that time, so a tenant has state only while it has queued entries.
 */
export class FairQueue<Entry extends FairEntry<Entry>> {
  size = 0
  readonly #flows = new Map<Tenant, Flow<Entry>>()
  readonly #flowsByFinishTag = new IndexedHeap<Flow<Entry>>()
  readonly #flowsByBacklog = new IndexedHeap<Flow<Entry>>()
  readonly #isLifo: () => boolean
  #virtualTime = 0

  /** The entries of one tenant are served newest first while `isLifo()` is true, and oldest first otherwise. */
  constructor(isLifo: () => boolean = () => false) {
    this.#isLifo = isLifo
  }

  /** The entry to serve next. */
  get first(): Entry | undefined {
    const flow = this.#flowsByFinishTag.first
    return flow && this.#getHead(flow)
  }

  /** The entry to reject from a full queue: the newest of the tenant with the largest backlog. */
  get last(): Entry | undefined {
    return this.#flowsByBacklog.first?.last
  }

  /** The number of tenants that have queued entries. */
  get tenantCount(): number {
    return this.#flows.size
  }

  /** Returns the sum of `weightedCost` over the queued entries of `tenant`. */
  getBacklog(tenant: Tenant): number {
    return this.#flows.get(tenant)?.backlog ?? 0
  }

  /** Whether another tenant has a larger backlog than `tenant` would have with `weightedCost` more. */
  hasHeavierTenant(tenant: Tenant, weightedCost: number): boolean {
    return (this.#flowsByBacklog.first?.backlog ?? 0) > this.getBacklog(tenant) + weightedCost
  }

  push(entry: Entry): void {
    let flow = this.#flows.get(entry.tenant)
    if (!flow) this.#flows.set(entry.tenant, (flow = new Flow(this.#virtualTime)))
    flow.push(entry)
    flow.backlog += entry.weightedCost
    this.size++
    this.#reorderFlow(flow)
  }

  /** Removes `entry`, and charges its tenant if it `isServed`. Returns `false` if it was already deleted. */
  delete(entry: Entry, isServed = false): boolean {
    const flow = this.#flows.get(entry.tenant)
    if (!flow?.delete(entry)) return false
    if (isServed) flow.startTag = this.#virtualTime = this.#getFinishTag(flow, entry)
    flow.backlog -= entry.weightedCost
    if (--this.size === 0) this.#virtualTime = 0
    if (flow.size > 0) this.#reorderFlow(flow)
    else {
      this.#flows.delete(entry.tenant)
      this.#flowsByFinishTag.delete(flow.finishNode)
      this.#flowsByBacklog.delete(flow.backlogNode)
    }
    return true
  }

  /** Corrects the service of `tenant` by `weightedCost`, which is negative for a refund, if it has queued entries. */
  chargeTenant(tenant: Tenant, weightedCost: number): void {
    const flow = this.#flows.get(tenant)
    if (!flow) return
    flow.startTag += weightedCost
    this.#reorderFlow(flow)
  }

  #getHead(flow: Flow<Entry>): Entry {
    return (this.#isLifo() ? flow.last : flow.first)!
  }

  #getFinishTag(flow: Flow<Entry>, entry: Entry): number {
    return Math.max(this.#virtualTime, flow.startTag + entry.weightedCost)
  }

  #reorderFlow(flow: Flow<Entry>): void {
    this.#flowsByFinishTag.set(flow.finishNode, this.#getFinishTag(flow, this.#getHead(flow)))
    this.#flowsByBacklog.set(flow.backlogNode, -flow.backlog)
  }
}
