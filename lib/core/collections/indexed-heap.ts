/** A member of an `IndexedHeap`. Nodes with equal keys are ordered by `sequenceNumber`. */
export class HeapNode<A> {
  readonly value: A
  key = 0
  sequenceNumber = 0
  /** The position in the heap, or -1. */
  index = -1

  constructor(value: A) {
    this.value = value
  }

  precedes(other: HeapNode<A>): boolean {
    return this.key === other.key ? this.sequenceNumber < other.sequenceNumber : this.key < other.key
  }
}

/** A binary min-heap in which any node can be updated or deleted in O(log n). */
export class IndexedHeap<A> {
  readonly #nodes: HeapNode<A>[] = []
  #lastSequenceNumber = 0

  get first(): A | undefined {
    return this.#nodes[0]?.value
  }

  /** Inserts `node` with `key`, or moves it there. */
  set(node: HeapNode<A>, key: number): void {
    if (node.index < 0) node.index = this.#nodes.push(node) - 1
    else if (node.key === key) return
    node.key = key
    node.sequenceNumber = ++this.#lastSequenceNumber
    this.#sift(node, node.index)
  }

  delete(node: HeapNode<A>): void {
    const last = this.#nodes.pop()!
    if (last !== node) this.#sift(last, node.index)
    node.index = -1
  }

  /** Stores `node` at the position that its key requires, starting from the vacant `index`. */
  #sift(node: HeapNode<A>, index: number): void {
    const nodes = this.#nodes
    for (;;) {
      const parent = index > 0 ? nodes[(index - 1) >> 1] : undefined
      const left = nodes[2 * index + 1]
      const right = nodes[2 * index + 2]
      const child = right?.precedes(left!) ? right : left
      const displaced = parent && node.precedes(parent) ? parent : child?.precedes(node) ? child : undefined
      if (!displaced) break
      const vacantIndex = displaced.index
      nodes[(displaced.index = index)] = displaced
      index = vacantIndex
    }
    nodes[(node.index = index)] = node
  }
}
