/** If `limit` is above this, permits that start within `periodMs / MAX_ENTRIES` are merged into one entry. */
const MAX_ENTRIES = 1024

export interface LogEntry {
  readonly firstTime: number
  /** The latest start in the entry. It determines the expiry, so a merged permit never expires early. */
  lastTime: number
  permits: number
}

/** The start times of the permits of the last period. `size` is the number of those permits. */
export class PermitLog {
  readonly entries: LogEntry[] = []
  size = 0

  /** Returns the entry that has the permits. */
  add(time: number, permits: number, limit: number, periodMs: number): LogEntry {
    let entry = this.entries.at(-1)
    if (!entry || time - entry.firstTime > (limit > MAX_ENTRIES ? periodMs / MAX_ENTRIES : 0)) {
      this.expire(time - periodMs)
      this.entries.push((entry = { firstTime: time, lastTime: time, permits: 0 }))
    }
    entry.lastTime = time
    entry.permits += permits
    this.size += permits
    return entry
  }

  /** Removes the permits that started at or before `time`. */
  expire(time: number): void {
    while (this.entries[0] && this.entries[0].lastTime <= time) this.size -= this.entries.shift()!.permits
  }

  /** Returns the start time of the permit at `position`, where 1 is the oldest, or `undefined` if above `size`. */
  getStartTime(position: number): number | undefined {
    return position > this.size
      ? undefined
      : this.entries.find(({ permits }) => (position -= permits) <= 0)!.lastTime
  }
}
