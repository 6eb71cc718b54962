export interface ListNode<N> {
  previous?: N | undefined
  next?: N | undefined
}

/** An intrusive doubly linked list: each node stores its own links, so any node can be deleted in O(1). */
export class LinkedList<N extends ListNode<N>> {
  first: N | undefined
  last: N | undefined
  size = 0

  push(node: N): void {
    node.previous = this.last
    if (this.last) this.last.next = node
    else this.first = node
    this.last = node
    this.size++
  }

  /** Unlinks `node`. Returns `false` if it was already deleted. */
  delete(node: N): boolean {
    const { previous, next } = node
    if (previous) previous.next = next
    else if (this.first === node) this.first = next
    else return false
    if (next) next.previous = previous
    else this.last = previous
    node.previous = node.next = undefined
    this.size--
    return true
  }
}
