// Virtual time for every library that reads the global timers. It is many times faster than sinon's.
import Heap from 'tinyqueue'

let timers = new Heap([], (a, b) => a.dueAt - b.dueAt || a.sequenceNumber - b.sequenceNumber)
let time = 0
let sequenceNumber = 0

class Timer {
  sequenceNumber = sequenceNumber++

  constructor(ms, callback) {
    this.dueAt = time + ms
    this.callback = callback
    timers.push(this)
  }

  ref() {
    return this
  }

  unref() {
    return this
  }
}

let isInstalled = false

export const now = () => performance.now()

/** Calls `callback` after `ms`. Unlike `setTimeout`, the virtual clock accepts fractions of a millisecond. */
export const schedule = (ms, callback) =>
  isInstalled ? new Timer(ms, callback) : setTimeout(() => callback(), ms)

export const installVirtualClock = () => {
  isInstalled = true
  globalThis.setTimeout = (callback, ms, ...args) =>
    schedule(Math.max(1, Math.trunc(ms) || 0), () => callback(...args))
  const scheduleRepeatedly = (callback, ms) =>
    schedule(ms, () => (scheduleRepeatedly(callback, ms), callback()))
  globalThis.setInterval = scheduleRepeatedly
  globalThis.clearTimeout = globalThis.clearInterval = (timer) => timer && (timer.callback = undefined)
  performance.now = () => time
  Date.now = () => Math.floor(time)
}

/** A `nextTick` callback that is queued from a microtask runs after the microtask queue has drained. */
const flushMicrotasks = () => new Promise((resolve) => process.nextTick(resolve))

export const advanceClock = async (ms) => {
  const end = time + ms
  await flushMicrotasks()
  while (timers.peek()?.dueAt <= end) {
    const { dueAt, callback } = timers.pop()
    if (!callback) continue
    time = dueAt
    callback()
    await flushMicrotasks()
  }
  time = end
}

export const clearAllTimers = () => {
  timers = new Heap([], timers.compare)
}
