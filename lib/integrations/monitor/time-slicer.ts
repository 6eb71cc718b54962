import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { now } from '../../core/time/clock.ts'

const SLICE_MS = 10

/** Time-slices a long loop: yields to the event loop after `SLICE_MS`, so that the service can handle requests. */
export class TimeSlicer {
  #sliceStartedAt = now()

  async forEach<A>(items: Iterable<A>, callback: (item: A) => void): Promise<void> {
    for (const item of items) {
      if (now() - this.#sliceStartedAt > SLICE_MS) {
        await yieldToEventLoop()
        this.#sliceStartedAt = now()
      }
      callback(item)
    }
  }
}
