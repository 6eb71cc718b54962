import type { StoreBacked } from '../../core/instance/backend.ts'
import type {
  ExchangeOptions,
  LoadSummary,
  PoolBackend,
  PooledWindow,
  PoolUpdate,
} from '../../decorators/adaptive-limiter/pool-backend.ts'
import { createToken, InstanceChannel } from './instance-channel.ts'
import { EXCHANGE, type ExchangeReply } from './pool-script.ts'

/** The stored order of `sums`. The arrival counts of the priorities follow them. */
export const SUM_FIELDS = [
  'responseCount',
  'timeoutCount',
  'otherCount',
  'logSum',
  'logSquareSum',
  'latencySumMs',
] as const

/** A summary that is lost is not sent again, and no change is published. */
const IDLE_HANDLER = { hasPendingWrites: () => false, send: () => Promise.resolve(true), onChange: () => {} }

interface StoredWindow extends Pick<PooledWindow, 'runningCount' | 'replicaCount' | 'durationMs'> {
  readonly sums: number[]
  readonly minLatencyMs?: number
}

const encodeSummary = (summary: Readonly<LoadSummary>): string =>
  JSON.stringify({
    sums: [...SUM_FIELDS.map((field) => summary[field]), ...summary.arrivalCounts],
    minLatencyMs: summary.responseCount > 0 ? summary.minLatencyMs : undefined,
    runningCount: summary.runningCount,
  })

const decodeWindow = (json: string): PooledWindow => {
  const { sums, minLatencyMs = Infinity, ...counts } = JSON.parse(json) as StoredWindow
  const fields = Object.fromEntries(SUM_FIELDS.map((field, index) => [field, sums[index]]))
  return {
    ...(fields as Record<(typeof SUM_FIELDS)[number], number>),
    ...counts,
    arrivalCounts: sums.slice(SUM_FIELDS.length),
    minLatencyMs,
  }
}

/** Pools the samples of an adaptive limiter in Redis. */
export class RedisPoolBackend implements PoolBackend {
  readonly #channel: InstanceChannel
  readonly #replicaId = createToken()
  /** Changes if Redis loses the windows, which invalidates `#cursor`. */
  #epoch = ''
  /** The sequence number of the last window received. */
  #cursor = 0

  constructor(limiter: StoreBacked) {
    this.#channel = new InstanceChannel(limiter, 'pool', IDLE_HANDLER)
  }

  async exchange(
    summary: Readonly<LoadSummary>,
    { windowMs, ttlMs }: ExchangeOptions,
  ): Promise<PoolUpdate | undefined> {
    const channel = this.#channel
    if (!channel.isSharing) return undefined
    const reply = await channel.runScript<ExchangeReply>(
      EXCHANGE,
      [this.#replicaId, encodeSummary(summary), windowMs, ttlMs, this.#epoch, this.#cursor].map(String),
      [`${channel.key}:replicas`, `${channel.key}:windows`],
    )
    if (!reply) return undefined
    const [epoch, lastSequence, windows] = reply
    const hasGap = epoch !== this.#epoch || windows.length !== lastSequence - this.#cursor
    this.#epoch = epoch
    this.#cursor = lastSequence
    return { windows: windows.map(decodeWindow), hasGap }
  }
}
