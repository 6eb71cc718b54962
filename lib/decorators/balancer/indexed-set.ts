/** A set with access by index. `add` and `delete` are O(1). */
export class IndexedSet<A> {
  readonly items: A[] = []
  readonly #indexes = new Map<A, number>()

  add(item: A): void {
    if (!this.#indexes.has(item)) this.#indexes.set(item, this.items.push(item) - 1)
  }

  delete(item: A): void {
    const index = this.#indexes.get(item)
    if (index === undefined) return
    const last = this.items.pop()!
    if (last !== item) this.#indexes.set((this.items[index] = last), index)
    this.#indexes.delete(item)
  }
}
