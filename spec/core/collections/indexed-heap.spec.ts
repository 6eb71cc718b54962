import { expect } from 'chai'
import * as fc from 'fast-check'
import { HeapNode, IndexedHeap } from '../../../lib/core/collections/indexed-heap.ts'
import { createArray } from '../../support/tools.ts'

describe('IndexedHeap', () => {
  it('has the lowest key first after any updates and deletions, and the earliest of equal keys', () => {
    const operations = fc.array(fc.tuple(fc.nat(19), fc.option(fc.nat(9))), { maxLength: 200, size: 'max' })
    const property = fc.property(operations, (steps) => {
      const heap = new IndexedHeap()
      const nodes = createArray(20, (id) => new HeapNode(id))
      const keys = new Map()
      for (const [id, key] of steps) {
        if (key !== null) heap.set(nodes[id], key)
        else if (keys.has(id)) heap.delete(nodes[id])
        if (keys.get(id) !== key) keys.delete(id)
        if (key !== null) keys.set(id, key)
        expect(heap.first).to.equal([...keys].toSorted((a, b) => a[1] - b[1])[0]?.[0])
      }
    })
    fc.assert(property, { seed: 1, numRuns: 200 })
  })
})
