import { LinkedList, type ListNode } from './linked-list.ts'

export interface LruNode<K, N> extends ListNode<N> {
  readonly key: K
}

/** A map ordered by use: `first` is the least recently used entry. It evicts nothing itself. */
export class LruMap<K, N extends LruNode<K, N>> extends LinkedList<N> {
  readonly #entriesByKey = new Map<K, N>()

  get(key: K): N | undefined {
    return this.#entriesByKey.get(key)
  }

  /** Marks `entry` as the most recently used. */
  touch(entry: N): void {
    if (entry.next && this.delete(entry)) this.push(entry)
  }

  set(entry: N): void {
    this.remove(entry.key)
    this.#entriesByKey.set(entry.key, entry)
    this.push(entry)
  }

  remove(key: K): void {
    const entry = this.get(key)
    if (entry && this.delete(entry)) this.#entriesByKey.delete(key)
  }
}
