import * as t from 'io-ts'
import { now } from '../../core/time/clock.ts'
import type { QuotaBackend, QuotaBackendOwner } from '../../decorators/rate-limiter/adaptive/quota-backend.ts'
import { decodeJson } from '../snapshot/decode-json.ts'
import { defineScript } from './client.ts'
import { InstanceChannel } from './instance-channel.ts'

/** The minimum interval between two writes of one replica. */
const INTERVAL_MS = { urgent: 100, routine: 1000 }
/** As long as a server's delay is honored. */
const TTL_MS = 3_600_000

/** ARGV: the limits as JSON; the TTL in ms. */
const WRITE = defineScript(`redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) return 1`)
const READ = defineScript(`return { redis.call('GET', KEYS[1]) or '', redis.call('PTTL', KEYS[1]) }`)

const optional = <C extends t.Mixed>(codec: C): t.UnionC<[C, t.UndefinedC]> => t.union([codec, t.undefined])

const reportCodec = t.exact(
  t.intersection([
    t.type({
      id: t.string,
      dimension: t.string,
      limit: optional(t.number),
      remaining: t.number,
      resetMs: t.number,
    }),
    t.partial({ isResetAbsolute: t.boolean, isBucket: t.boolean, partition: optional(t.string) }),
  ]),
)
const limitsCodec = t.type({ reports: t.array(reportCodec), ageMs: t.number, rate: t.number })

/** Keeps the limits that a replica has learned last in one key. A change in the log makes the others read it. */
export class RedisQuotaBackend implements QuotaBackend {
  readonly loaded: Promise<unknown>
  readonly #owner: QuotaBackendOwner
  readonly #channel: InstanceChannel
  #needsWrite = false
  #needsRead = true
  #writtenAt = { urgent: -Infinity, routine: -Infinity }

  constructor(owner: QuotaBackendOwner) {
    const requestRead = (): void => {
      this.#needsRead = true
      this.#channel.outbox.flush()
    }
    this.#owner = owner
    this.#channel = new InstanceChannel(owner, 'quota', {
      onChange: requestRead,
      resynchronize: requestRead,
      // The next response replaces a write that is lost.
      hasPendingWrites: () => false,
      send: () => this.#exchange(),
    })
    const { outbox, store } = this.#channel
    outbox.flush()
    this.loaded = Promise.resolve(store.connection.firstContact).then(() =>
      store.connection.awaitWithTimeout(Promise.resolve(outbox.flushed)),
    )
  }

  publish(isUrgent: boolean): void {
    const urgency = isUrgent ? 'urgent' : 'routine'
    if (now() - this.#writtenAt[urgency] < INTERVAL_MS[urgency] || !this.#channel.isSharing) return
    this.#writtenAt[urgency] = now()
    this.#needsWrite = true
    this.#channel.outbox.flush()
  }

  async #exchange(): Promise<boolean> {
    const [needsRead, needsWrite] = [this.#needsRead, this.#needsWrite]
    this.#needsRead = this.#needsWrite = false
    if (needsRead) await this.#readLimits()
    if (needsWrite) await this.#writeLimits()
    return true
  }

  async #readLimits(): Promise<void> {
    const [json = '', ttlMs = 0] = (await this.#channel.runScript<[string, number]>(READ, [])) ?? []
    const limits = decodeJson(limitsCodec, json)?.right
    if (limits) this.#owner.adoptLimits({ ...limits, ageMs: limits.ageMs + TTL_MS - ttlMs })
  }

  async #writeLimits(): Promise<void> {
    const json = JSON.stringify(limitsCodec.encode(this.#owner.getLimits() as t.TypeOf<typeof limitsCodec>))
    if (await this.#channel.runScript(WRITE, [json, String(TTL_MS)])) this.#channel.publish('')
  }
}
