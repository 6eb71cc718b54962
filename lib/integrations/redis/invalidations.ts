import type { Key } from '../../core/instance/key.ts'
import { now } from '../../core/time/clock.ts'
import { DELETE } from './cache-scripts.ts'
import { escapeKeyPart } from './keys.ts'
import type { InstanceChannel } from './instance-channel.ts'
import type { Writer } from './outbox.ts'

/** The encoded key of `clear()`, which invalidates every key. */
export const ALL_KEYS = '*'

const MAX_PENDING = 10_000
const MAX_BATCH_SIZE = 500
const MAX_REPLICATION_LAG_MS = 60_000

export const encodeCacheKey = (key: Key): string =>
  typeof key === 'number' ? `n${key}` : `s${escapeKeyPart(key)}`

export const decodeCacheKey = (encodedKey: string): Key =>
  encodedKey.startsWith('n')
    ? Number(encodedKey.slice(1))
    : encodedKey
        .slice(1)
        .replace(/%(\w{4})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))

/** The invalidations of one cache. An unconfirmed one is kept during an outage and sent on recovery. */
export class Invalidations implements Writer {
  readonly #channel: InstanceChannel
  /** The value is a unique version, which distinguishes a repeated invalidation from the one in flight. */
  readonly #pending = new Map<string, object>()

  /** The times of recent invalidations on any replica. After a failover, Redis may lack them. */
  readonly #invalidatedAt = new Map<string, number>()

  constructor(channel: InstanceChannel) {
    this.#channel = channel
  }

  isPending(encodedKey: string): boolean {
    return this.#pending.has(encodedKey) || this.#pending.has(ALL_KEYS)
  }

  /** Returns the time since the last invalidation of `encodedKey`. An older value is invalid. */
  getMaxValueAgeMs(encodedKey: string): number {
    return (
      now() -
      Math.max(
        this.#invalidatedAt.get(encodedKey) ?? -Infinity,
        this.#invalidatedAt.get(ALL_KEYS) ?? -Infinity,
      )
    )
  }

  recordInvalidation(encodedKey: string, time: number): void {
    const latest = Math.max(time, this.#invalidatedAt.get(encodedKey) ?? time)
    this.#invalidatedAt.delete(encodedKey)
    this.#invalidatedAt.set(encodedKey, latest)
    if (this.#invalidatedAt.size > 2 * MAX_PENDING)
      for (const oldKey of [...this.#invalidatedAt.keys()].slice(0, MAX_PENDING))
        if (oldKey !== ALL_KEYS) this.#invalidatedAt.delete(oldKey)
  }

  /** Resends the invalidations of the last `MAX_REPLICATION_LAG_MS`, which a failover may have lost. */
  resendRecent(): void {
    for (const [encodedKey, time] of this.#invalidatedAt)
      if (now() - time < MAX_REPLICATION_LAG_MS) this.add(encodedKey)
  }

  /** Schedules an invalidation. Above `MAX_PENDING`, one of `ALL_KEYS` replaces those that are pending. */
  add(encodedKey: string): void {
    if (encodedKey === ALL_KEYS || this.#pending.size >= MAX_PENDING) this.#pending.clear()
    else if (!this.#pending.has(ALL_KEYS)) return this.#enqueue(encodedKey)
    this.#enqueue(ALL_KEYS)
  }

  hasPendingWrites(): boolean {
    return this.#pending.size > 0
  }

  #enqueue(encodedKey: string): void {
    this.#pending.set(encodedKey, {})
    this.#channel.outbox.flush()
  }

  async send(): Promise<boolean> {
    if (!this.hasPendingWrites()) return true
    const { key } = this.#channel
    const batch = [...this.#pending].slice(0, MAX_BATCH_SIZE)
    const keys = batch.map(([encodedKey]) => (encodedKey === ALL_KEYS ? key : `${key}:${encodedKey}`))
    if ((await this.#channel.runScript(DELETE, [], keys)) === undefined) return false
    for (const [encodedKey, version] of batch) {
      if (this.#pending.get(encodedKey) === version) this.#pending.delete(encodedKey)
      this.recordInvalidation(encodedKey, now())
      // Publish only after the deletion. Otherwise a subscriber could read the old value from Redis again.
      this.#channel.publish(encodedKey)
    }
    return true
  }
}
