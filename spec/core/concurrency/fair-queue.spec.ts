import { expect } from 'chai'
import { FairQueue } from '../../../lib/core/concurrency/fair-queue.ts'
import { createArray } from '../../support/tools.ts'

describe('FairQueue', () => {
  const pushEntries = (queue, tenant, count, weightedCost = 1) =>
    createArray(count, (index) => {
      const entry = { tenant, weightedCost, label: `${tenant}${index}` }
      queue.push(entry)
      return entry
    })
  const serveEntries = (queue, count = queue.size) =>
    createArray(count, () => {
      const { first } = queue
      queue.delete(first, true)
      return first.label
    }).join(' ')

  it('alternates between tenants, in arrival order within each', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'a', 4)
    pushEntries(queue, 'b', 2)
    expect(serveEntries(queue)).to.equal('a0 b0 a1 b1 a2 a3')
  })

  it('serves the newest entry of a tenant first under LIFO', () => {
    const queue = new FairQueue(() => true)
    pushEntries(queue, 'a', 3)
    pushEntries(queue, 'b', 2)
    expect(serveEntries(queue)).to.equal('a2 b1 a1 b0 a0')
  })

  it('divides the service by weightedCost', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'a', 2, 3)
    pushEntries(queue, 'b', 6)
    expect(serveEntries(queue)).to.equal('b0 b1 a0 b2 b3 b4 a1 b5')
  })

  it('gives a new tenant no credit for the time before it arrived', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'a', 13)
    serveEntries(queue, 10)
    pushEntries(queue, 'b', 3)
    expect(serveEntries(queue)).to.equal('a10 b0 a11 b1 a12 b2')
  })

  it('serves a large entry although small ones of new tenants keep arriving', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'large', 1, 10)
    const labels = createArray(10, (tenant) => (pushEntries(queue, tenant, 1), serveEntries(queue, 1)))
    expect(labels.indexOf('large0')).to.equal(9)
  })

  it('does not charge a tenant for an entry that was not served', () => {
    const queue = new FairQueue()
    const [cancelledEntry] = pushEntries(queue, 'a', 2)
    pushEntries(queue, 'b', 2)
    expect([queue.delete(cancelledEntry), queue.delete(cancelledEntry)]).to.eql([true, false])
    expect(serveEntries(queue)).to.equal('a1 b0 b1')
  })

  it('postpones a tenant that is charged afterwards', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'a', 1)
    pushEntries(queue, 'b', 3)
    queue.chargeTenant('a', 1.5)
    expect(serveEntries(queue)).to.equal('b0 b1 a0 b2')
  })

  it('has the newest entry of the largest backlog as its last', () => {
    const queue = new FairQueue()
    pushEntries(queue, 'a', 3)
    pushEntries(queue, 'b', 2, 2)
    expect(queue.last.label).to.equal('b1')
    expect([queue.hasHeavierTenant('c', 1), queue.hasHeavierTenant('a', 1)]).to.eql([true, false])
    queue.delete(queue.last)
    expect(queue.last.label).to.equal('a2')
  })

  it('keeps no state for a tenant without entries', () => {
    const queue = new FairQueue()
    for (let tenant = 0; tenant < 100; tenant++) pushEntries(queue, tenant, 1)
    serveEntries(queue, 99)
    expect([queue.tenantCount, queue.getBacklog(0), queue.getBacklog(99)]).to.eql([1, 0, 1])
  })
})
