import type { ServerResponse } from 'node:http'
import { createHystrixRecords } from './hystrix-records.ts'
import type { MetricsCollector } from './metrics-collector.ts'

const INTERVAL_MS = 500
/** A connection is closed after this many consecutive intervals of backpressure (30 s). */
const MAX_SKIPPED_INTERVALS = 60

const HEADERS = {
  'Content-Type': 'text/event-stream;charset=UTF-8',
  'Cache-Control': 'no-cache, no-store, max-age=0, must-revalidate',
  Pragma: 'no-cache',
}

/**
 * Broadcasts the records of every dependency as server-sent events. A connection under backpressure skips the
 * interval, so it buffers at most one payload.
 */
export class HystrixStream {
  readonly #collector: MetricsCollector
  readonly #skippedIntervals = new Map<ServerResponse, number>()
  #timer: NodeJS.Timeout | undefined

  constructor(collector: MetricsCollector) {
    this.#collector = collector
  }

  get connectionCount(): number {
    return this.#skippedIntervals.size
  }

  addConnection(response: ServerResponse): void {
    if (response.destroyed) return
    this.#skippedIntervals.set(response.writeHead(200, HEADERS), 0)
    this.#timer ??= setInterval(() => this.#broadcastRecords(), INTERVAL_MS).unref()
    response.once('close', () => {
      this.#skippedIntervals.delete(response)
      if (this.connectionCount > 0) return
      clearInterval(this.#timer)
      this.#timer = undefined
    })
    response.write(this.#serializeRecords())
  }

  close(): void {
    for (const response of this.#skippedIntervals.keys()) response.destroy()
  }

  #serializeRecords(): string {
    const records = [...this.#collector.dependencies.values()].flatMap(createHystrixRecords)
    return `ping: \n\n${records.map((record) => `data: ${JSON.stringify(record)}\n\n`).join('')}`
  }

  #broadcastRecords(): void {
    let payload: string | undefined
    for (const [response, skippedCount] of this.#skippedIntervals) {
      this.#skippedIntervals.set(response, response.writableNeedDrain ? skippedCount + 1 : 0)
      if (!response.writableNeedDrain) response.write((payload ??= this.#serializeRecords()))
      else if (skippedCount >= MAX_SKIPPED_INTERVALS) response.destroy()
    }
  }
}
