import { expect } from 'chai'
import { Outbox } from '../../../lib/integrations/redis/outbox.ts'

describe('Redis outbox', () => {
  /** A writer that sends one of `pending` per round trip. */
  const setUp = (pending) => {
    const state = { sendCount: 0, isReachable: true, hasPendingWrites: false, onSend() {} }
    const send = async () => {
      state.sendCount++
      await state.onSend()
      if (state.isReachable) pending.shift()
      return state.isReachable
    }
    const outbox = new Outbox(
      { send, hasPendingWrites: () => pending.length > 0 },
      (hasPendingWrites) => (state.hasPendingWrites = hasPendingWrites),
    )
    return { state, flush: () => (outbox.flush(), outbox.flushed) }
  }

  it('coalesces the flushes of one tick', async () => {
    const { state, flush } = setUp([])
    await Promise.all([flush(), flush()])
    expect(state.sendCount).to.equal(1)
  })

  it('sends again after a flush during a send', async () => {
    const { state, flush } = setUp([])
    state.onSend = () => void (state.sendCount === 1 && flush())
    await flush()
    expect(state.sendCount).to.equal(2)
  })

  it('sends until no write is pending', async () => {
    const { state, flush } = setUp(['a', 'b', 'c'])
    const flushed = flush()
    expect(state.hasPendingWrites).to.equal(true)
    await flushed
    expect(state).to.include({ sendCount: 3, hasPendingWrites: false })
  })

  it('defers a failed send to the next flush', async () => {
    const { state, flush } = setUp(['a'])
    state.isReachable = false
    await flush()
    expect(state).to.include({ sendCount: 1, hasPendingWrites: true })
    state.isReachable = true
    await flush()
    expect(state).to.include({ sendCount: 2, hasPendingWrites: false })
  })
})
