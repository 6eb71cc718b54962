import { now } from '../../core/time/clock.ts'
import type { PermitSourceOwner } from '../../decorators/rate-limiter/permit-source.ts'
import { createToken, type InstanceChannel } from './instance-channel.ts'
import type { Allowance } from './local-quota-limiter.ts'
import { TAKE, type TakeReply } from './rate-limiter-script.ts'
import { UsedPermits } from './used-permits.ts'

/** The reply of Redis to one request for permits. */
export interface Reservation {
  /** The request is to be repeated after `paused`, where the pause ends in `waitMs`, and after `deferred`. */
  readonly status: 'granted' | 'rejected' | 'paused' | 'deferred'
  readonly waitMs: number
  /** The server time at which the call may start. */
  readonly startTime: number
  /** The call must start by `startTime + marginMs`. Its permits are held for `periodMs + marginMs`. */
  readonly marginMs: number
  /** The sequence number of the command. */
  readonly sequence: number
}

interface ReservationRequest {
  readonly permits: number
  /** How late the call was for its previous reservation, or 0. */
  readonly lateMs: number
  readonly onReply: (reservation: Reservation | undefined) => void
}

/** The message that makes the other replicas write their permits back. Any other message is the end of a pause. */
export const LOSS_MESSAGE = 'lost'

/** Sharing is suspended if Redis loses a key twice within this time. */
const LOSS_RECURRENCE_MS = 5000
const MAX_BATCH_SIZE = 1000
const MAX_PREFETCH = 256
/** All replicas together prefetch at most `available / PREFETCH_DIVISOR`, so a small limit has no prefetch. */
const PREFETCH_DIVISOR = 1000
const MIN_BASE_MARGIN_MS = 5
const MAX_BASE_MARGIN_MS = 50
const LAG_SAFETY_FACTOR = 1.5
/** The factor by which `#lagMs` decays with each batch. */
const LAG_DECAY = 0.9
/** At or below this ratio of available permits, a call waits for a reply beyond `timeoutMs`. */
const NEAR_LIMIT_RATIO = 0.25
/** A finite substitute for a `maxWaitMs` of `Infinity`. */
const MAX_WAIT_MS = 1e15

/** The base margin is 1% of `periodMs`, clamped to its bounds, and at most 10% of `periodMs`. */
const computeMarginMs = (periodMs: number, lagMs: number): number => {
  const baseMarginMs = Math.min(
    Math.max(MIN_BASE_MARGIN_MS, periodMs / 100),
    periodMs / 10,
    MAX_BASE_MARGIN_MS,
  )
  return Math.ceil(baseMarginMs + LAG_SAFETY_FACTOR * lagMs)
}

/** Reserves permits of the shared limit in Redis. The requests of one tick are batched into one round trip. */
export class RemotePermitClient {
  /** The number of calls that wait for the `startTime` of a reservation, or for the end of a pause or write-back. */
  waitingCount = 0
  /** The permits that have been requested and not answered. */
  requestedPermits = 0
  /** Redis grants no permit before this time, because the replicas are writing back those that it has lost. */
  restoredAt = 0
  #lostAt = -Infinity
  /** `available` excludes the quotas of degraded replicas. `ownPermits` is this replica's part of `inUse`. */
  #lastReply = { available: 0, inUse: 0, ownPermits: 0, sentAt: -Infinity }
  readonly #channel: InstanceChannel
  readonly #limiter: PermitSourceOwner
  readonly #writerId = createToken()
  readonly #usedPermits = new UsedPermits()
  /** Keyed by `maxWaitMs`, which is lower for a retried request. */
  readonly #batches = new Map<number, ReservationRequest[]>()
  /** Unused permits to send with the next batch, in the format of `TAKE`. */
  #releasedPermits = ''
  /** A decaying maximum of the delay between the `startTime` of a reservation and its use. */
  #lagMs = 0
  /** Permits reserved in advance for sequential calls. They are usable for half of the reservation's `marginMs`. */
  #prefetched: { readonly reservation: Reservation; permits: number } | undefined

  constructor(channel: InstanceChannel, limiter: PermitSourceOwner) {
    this.#channel = channel
    this.#limiter = limiter
  }

  /** The available permits in the last reply, or `limitForPeriod` if that is older than `periodMs`. */
  get available(): number {
    const { limitForPeriod, periodMs } = this.#limiter.options
    return now() - this.#lastReply.sentAt < periodMs ? this.#lastReply.available : limitForPeriod
  }

  /** This replica's permits in the last reply, plus its part of those that were unused. */
  get allowance(): Allowance {
    const { inUse, ownPermits, sentAt } = this.#lastReply
    const { limitForPeriod, periodMs } = this.#limiter.options
    const unusedPermits = Math.max(0, limitForPeriod - inUse)
    return {
      permits: ownPermits + Math.floor(unusedPermits / this.#channel.store.metrics().replicas),
      expiresAt: sentAt + periodMs,
    }
  }

  takePrefetched(permits: number): Reservation | undefined {
    const prefetched = this.#prefetched
    if (
      !prefetched ||
      prefetched.permits < permits ||
      now() - this.#channel.clock.toEarliestLocalTime(prefetched.reservation.startTime) >
        prefetched.reservation.marginMs / 2
    )
      return undefined
    prefetched.permits -= permits
    return prefetched.reservation
  }

  /** Calls `request.onReply`, with `undefined` if Redis is unavailable. */
  reserve(request: ReservationRequest, maxWaitMs: number): void {
    this.requestedPermits += request.permits
    if (this.#getOrCreateBatch(maxWaitMs).push(request) === MAX_BATCH_SIZE) this.#batches.delete(maxWaitMs)
  }

  /**
   * Records the start of a call. Without `reservation`, its permits are from the local quota or a later charge, and
   * the next command sends them. Only reserved permits are refunded in Redis, which knows when those expire.
   */
  recordUse(permits: number, reservation?: Reservation): (refundedPermits: number) => void {
    const entry = this.#usedPermits.recordUse(permits, this.#limiter.options.periodMs, reservation?.sequence)
    if (reservation) this.#lastReply.ownPermits += permits
    return (count) => {
      if (count > 0 && this.#usedPermits.refund(entry, count) && reservation) this.release(reservation, count)
    }
  }

  /** Whether Redis has lost data since it granted `reservation`, and may grant its permits again. */
  isLost({ sequence }: Reservation): boolean {
    return this.#usedPermits.precedesLoss(sequence)
  }

  /** Sends the used permits that Redis lacks, and checks that it still has the others. */
  async writeBack(): Promise<void> {
    const { connection, changeLog } = this.#channel.store
    // The other replicas subtract the whole quota of a degraded one, so its permits would count twice.
    if (this.#usedPermits.needsWriteBack && (connection.isSharing || changeLog.isClosing))
      await this.#runTakeScript([], 0, 0, true)
  }

  release(reservation: Reservation, permits: number): void {
    if (reservation.status !== 'granted') return
    this.#enqueueRelease(reservation, permits)
    if (this.#batches.size === 0) this.#getOrCreateBatch(0)
  }

  /** Returns an upper bound of the time since `startTime`, and widens the margin of later reservations by it. */
  measureLateness({ startTime }: Reservation): number {
    const lateMs = now() - this.#channel.clock.toEarliestLocalTime(startTime)
    this.#lagMs = Math.max(this.#lagMs, Math.min(lateMs, this.#channel.store.options.timeoutMs))
    return lateMs
  }

  #enqueueRelease(reservation: Reservation, permits: number): void {
    if (this.isLost(reservation)) return
    const { startTime, marginMs } = reservation
    this.#releasedPermits += `${startTime} ${startTime + this.#limiter.options.periodMs + marginMs} ${permits} `
  }

  /** Returns 0 unless the previous request was sent within `marginMs / 2`. */
  #getPrefetchCount(marginMs: number): number {
    const { available, sentAt } = this.#lastReply
    return now() - sentAt < marginMs / 2
      ? Math.min(
          MAX_PREFETCH,
          Math.floor(available / PREFETCH_DIVISOR / this.#channel.store.changeLog.membership.replicaCount),
        )
      : 0
  }

  #replacePrefetched(reservation?: Reservation, permits = 0): void {
    if (this.#prefetched?.permits)
      this.#enqueueRelease(this.#prefetched.reservation, this.#prefetched.permits)
    this.#prefetched = reservation?.status === 'granted' ? { reservation, permits } : undefined
    if (reservation?.waitMs) this.#replacePrefetched()
  }

  #getOrCreateBatch(maxWaitMs: number): ReservationRequest[] {
    let batch = this.#batches.get(maxWaitMs)
    if (batch) return batch
    this.#batches.set(maxWaitMs, (batch = []))
    void Promise.resolve(batch).then((requests) => this.#sendBatch(requests, maxWaitMs))
    return batch
  }

  async #sendBatch(requests: ReservationRequest[], maxWaitMs: number): Promise<void> {
    if (this.#batches.get(maxWaitMs) === requests) this.#batches.delete(maxWaitMs)
    const { periodMs, limitForPeriod } = this.#limiter.options
    const requestedPermits = requests.reduce((total, { permits }) => total + permits, 0)
    const {
      connection,
      changeLog: { clock },
    } = this.#channel.store
    const lagMs = requests.reduce(
      (maxMs, { lateMs }) => Math.max(maxMs, lateMs),
      Math.max(this.#lagMs, clock.isKnown ? clock.uncertaintyMs : 1),
    )
    const marginMs = computeMarginMs(periodMs, lagMs)
    this.#lagMs *= LAG_DECAY
    this.#replacePrefetched()
    const prefetchCount = requests.length > 0 ? this.#getPrefetchCount(marginMs) : 0
    // The prefetch goes first, so that its permits are available to calls that the other replies trigger.
    if (prefetchCount > 0)
      requests.unshift({
        permits: prefetchCount,
        lateMs: 0,
        onReply: (reservation) => this.#replacePrefetched(reservation, prefetchCount),
      })
    const pendingReply = this.#runTakeScript(
      requests.map(({ permits }) => permits),
      maxWaitMs,
      marginMs,
    )
    // If the limit may be near, wait for a slow reply: local permits would add to those that Redis has granted.
    const getReservation = await (this.#channel.clock.isKnown &&
    this.available > NEAR_LIMIT_RATIO * limitForPeriod
      ? connection.awaitWithTimeout(pendingReply)
      : pendingReply)
    // Take another clock sample. After a slow reply, `uncertaintyMs` would make every waiting call seem late.
    if (
      getReservation &&
      this.#channel.clock.uncertaintyMs > marginMs / 2 &&
      requests.some(
        (_, index) => getReservation(index).status === 'granted' && getReservation(index).waitMs > 0,
      )
    )
      await this.#runTakeScript([], 0, 0)
    this.requestedPermits -= requestedPermits
    requests.forEach(({ onReply }, index) => onReply(getReservation?.(index)))
    if (getReservation) return
    // The calls have used the local quota, so the permits of a late reply are not needed.
    const getLateReservation = await pendingReply
    if (getLateReservation)
      requests.forEach(({ permits }, index) => this.release(getLateReservation(index), permits))
  }

  /** Resolves to a function that returns the reservation for an index of `permitCounts`, unless Redis is unavailable. */
  async #runTakeScript(
    permitCounts: number[],
    maxWaitMs: number,
    marginMs: number,
    isWriteBack = false,
  ): Promise<((index: number) => Reservation) | undefined> {
    const { limitForPeriod, periodMs, maxQueueSize } = this.#limiter.options
    const totalPermits = permitCounts.reduce((total, permits) => total + permits, 0)
    const { key, clock, store } = this.#channel
    const { changeLog, options } = store
    const limit = Math.max(
      1,
      changeLog.membership.getSharedLimit(limitForPeriod, options.minReplicas),
      ...permitCounts,
    )
    const writeBack = this.#usedPermits.createWriteBack(periodMs)
    const { sequence } = writeBack
    const args = [
      limit,
      periodMs,
      marginMs,
      Math.min(maxWaitMs, MAX_WAIT_MS),
      maxQueueSize - this.waitingCount,
      totalPermits,
      permitCounts.join(),
      this.#releasedPermits,
      this.#channel.getCommandDeadline(),
      this.#writerId,
      sequence,
      writeBack.expectedSequence,
      writeBack.permits,
      Math.min(changeLog.propagationMs, periodMs),
    ]
    const sentAt = now()
    this.#releasedPermits = ''
    const reply = await this.#channel.runScript<TakeReply>(TAKE, args.map(String), [
      `${key}:paused`,
      `${key}:writers`,
    ])
    if (!reply) return undefined
    const [timeUs, outcome] = reply
    clock.recordSample(sentAt, timeUs / 1000)
    const reservation = { waitMs: 0, startTime: timeUs / 1000, marginMs, sequence }
    if (!outcome) return () => ({ ...reservation, status: 'deferred' })
    const [appliedSequence, inUse, pausedMs, restorationMs, waitsUs] = outcome
    if (this.#usedPermits.acknowledge(writeBack, appliedSequence)) this.#handleLoss()
    this.restoredAt = restorationMs && now() + restorationMs
    if (restorationMs > 0) return () => ({ ...reservation, status: 'deferred' })
    // The reply to a write-back may precede the write-back of another replica, and so understate `inUse`.
    if (!isWriteBack || inUse > this.#lastReply.inUse || sentAt - this.#lastReply.sentAt >= periodMs)
      this.#lastReply = {
        available: Math.max(0, limit - inUse),
        inUse,
        ownPermits: this.#usedPermits.size,
        sentAt,
      }
    if (pausedMs > 0) return () => ({ ...reservation, status: 'paused', waitMs: pausedMs })
    return (index) => {
      const waitUs = waitsUs[index] ?? 0
      const startTime = (timeUs + Math.abs(waitUs)) / 1000
      const waitMs = waitUs && Math.max(0, clock.toLatestLocalTime(startTime) - now())
      return { status: waitUs < 0 ? 'rejected' : 'granted', waitMs, startTime, marginMs, sequence }
    }
  }

  #handleLoss(): void {
    const channel = this.#channel
    if (now() - this.#lostAt < LOSS_RECURRENCE_MS)
      channel.store.connection.suspendSharing(
        new Error(`RedisStore: Redis has lost the state of key "${channel.key}" again, possibly by eviction`),
      )
    this.#lostAt = now()
    this.#releasedPermits = ''
    channel.publish(LOSS_MESSAGE)
    channel.outbox.flush()
  }
}
