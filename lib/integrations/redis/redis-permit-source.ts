import { getQueueLimits } from '../../core/concurrency/wait-queue.ts'
import { finiteDuration } from '../../core/instance/options.ts'
import { suspendCall, sleepAsQueueTime } from '../../core/execution/suspend.ts'
import { beginQueueWait, endQueueWait } from '../../core/execution/scope-timing.ts'
import type { ResultCallback } from '../../core/execution/scope.ts'
import { now } from '../../core/time/clock.ts'
import type {
  AdjustPermits,
  PermitRequest,
  AdjustableSource,
} from '../../decorators/rate-limiter/permit-source.ts'
import type { DimensionOwner } from '../../decorators/rate-limiter/quota/quota-set.ts'
import type { RateSettings } from '../../decorators/rate-limiter/settings.ts'
import { InstanceChannel } from './instance-channel.ts'
import { LocalQuotaLimiter } from './local-quota-limiter.ts'
import { PAUSE } from './rate-limiter-script.ts'
import { LOSS_MESSAGE, RemotePermitClient, type Reservation } from './remote-permit-client.ts'

interface TimedRequest extends PermitRequest {
  /** The arrival time plus `maxWaitMs`. */
  readonly waitDeadline: number
}

/** Grants permits of the shared limit in Redis. Without Redis it uses a local quota of `limitForPeriod / replicas`. */
export class RedisPermitSource implements AdjustableSource {
  readonly #owner: DimensionOwner
  readonly #channel: InstanceChannel
  readonly #remotePermits: RemotePermitClient
  readonly #localLimiter: LocalQuotaLimiter
  #localOptions: RateSettings
  /** The local end time of a pause that Redis has not confirmed, or 0. */
  #unsentPauseEnd = 0
  #recoveryCount = 0

  constructor(owner: DimensionOwner) {
    const getLocalOptions = (): RateSettings => this.#localOptions
    this.#owner = owner
    this.#localOptions = owner.options
    this.#localLimiter = new LocalQuotaLimiter(
      {
        get options() {
          return getLocalOptions()
        },
        emit: (event) => owner.emit?.(event),
      },
      () => this.#remotePermits.allowance,
    )
    this.#channel = new InstanceChannel(owner, owner.dimension ? `rate.${owner.dimension}` : 'rate', {
      onChange: (message) => {
        if (message === LOSS_MESSAGE) return this.#channel.outbox.flush()
        const durationMs = this.#channel.store.changeLog.clock.toLatestLocalTime(Number(message)) - now()
        if (finiteDuration.test(durationMs)) this.#localLimiter.pause(durationMs)
      },
      resynchronize: () => {
        if (this.#channel.isSharing) this.#retryQueuedCalls()
      },
      hasPendingWrites: () => this.#unsentPauseEnd > 0,
      send: async () => (await Promise.all([this.#sendPause(), this.#remotePermits.writeBack()]))[0],
    })
    this.#remotePermits = new RemotePermitClient(this.#channel, owner)
  }

  get queued(): number {
    return this.#localLimiter.queued + this.#remotePermits.waitingCount
  }

  getAvailable(): number {
    const usesSharedLimit = this.#channel.isSharing && now() >= this.#localLimiter.pausedUntil
    return usesSharedLimit ? this.#remotePermits.available : this.#localLimiter.getAvailable()
  }

  getWaitMs(permits: number): number {
    return this.#channel.isSharing || this.#channel.store.connection.firstContact
      ? Math.max(0, this.#localLimiter.pausedUntil - now())
      : this.#localLimiter.getWaitMs(Math.min(permits, this.#localOptions.limitForPeriod))
  }

  getReplicaCount(): number {
    return this.#channel.store.metrics().replicas
  }

  charge(permits: number): AdjustPermits {
    return this.#recordUse(permits, this.#localLimiter.charge(permits))
  }

  pause(durationMs: number): void {
    this.#localLimiter.pause(durationMs)
    this.#unsentPauseEnd = Math.max(this.#unsentPauseEnd, now() + durationMs)
    this.#channel.outbox.flush()
  }

  /** Moves the calls that are queued at the local limiter to the shared limit, through the `reject` callback. */
  #retryQueuedCalls(): void {
    this.#recoveryCount++
    while (this.#localLimiter.queue.last) this.#localLimiter.rejectEntry(this.#localLimiter.queue.last)
  }

  async #sendPause(): Promise<boolean> {
    const channel = this.#channel
    const pauseEnd = this.#unsentPauseEnd
    const remainingMs = Math.ceil(pauseEnd - now())
    if (remainingMs > 0) {
      const serverPauseEnd = await channel.runScript<number>(
        PAUSE,
        [String(remainingMs)],
        [`${channel.key}:paused`],
      )
      if (serverPauseEnd === undefined) return false
      // Publish the end time, not the duration, because a replica may receive it late.
      channel.publish(String(serverPauseEnd))
    }
    if (pauseEnd === this.#unsentPauseEnd) this.#unsentPauseEnd = 0
    return true
  }

  acquire(request: PermitRequest): void {
    const { scope, done, permits, maxWaitMs } = request
    const timedRequest: TimedRequest = {
      scope,
      done,
      permits,
      maxWaitMs,
      waitDeadline: scope.now() + maxWaitMs,
      admit: (adjustPermits) => request.admit(adjustPermits),
      reject: (waitMs) => request.reject(waitMs),
    }
    this.#requestPermits(timedRequest, maxWaitMs, 0)
  }

  drain(): void {
    const { options } = this.#owner
    const { replicas } = this.#channel.store.metrics()
    const limitForPeriod = Math.max(1, Math.floor(options.limitForPeriod / replicas))
    // With more replicas than permits, each gets one permit in a longer period.
    const periodMs = options.periodMs * Math.max(1, replicas / options.limitForPeriod)
    this.#localOptions = { ...options, limitForPeriod, periodMs }
    this.#localLimiter.drain()
  }

  #requestPermits(request: TimedRequest, maxWaitMs: number, lateMs: number): void {
    const { scope, done, permits } = request
    if (permits > this.#owner.options.limitForPeriod) return request.reject(Infinity)
    const { connection, changeLog } = this.#channel.store
    if (connection.firstContact) return this.#waitForFirstContact(request, connection.firstContact)
    if (!connection.isSharing) return this.#acquireLocally(request)
    const pauseMs = this.#localLimiter.pausedUntil - scope.now()
    if (pauseMs > 0) return this.#waitOrReject(request, pauseMs, pauseMs <= maxWaitMs)

    // After an outage or a loss, wait until the replicas have written their permits back. After an outage, a call that
    // fits into the local quota continues as it would have during the outage.
    const restorationMs = this.#remotePermits.restoredAt - scope.now()
    const recoveryMs = connection.recoveredAt + changeLog.propagationMs - scope.now()
    const writeBackMs = Math.max(restorationMs, recoveryMs)
    if (writeBackMs > 0 && !(recoveryMs > 0 && this.#fitsLocalQuota(permits)))
      return this.#waitInQueue(request, writeBackMs, done, () => this.#retryRequest(request, 0))
    if (restorationMs > 0) return this.#acquireLocally(request)

    let heldReservation = this.#remotePermits.takePrefetched(permits)
    if (heldReservation) return this.#useReservation(request, heldReservation)
    const releaseReservation = (): void =>
      heldReservation && this.#remotePermits.release(heldReservation, permits)
    const releaseAndFinish: ResultCallback = (result) => {
      releaseReservation()
      done(result)
    }
    const resume = suspendCall<Reservation | undefined>(scope, done, releaseReservation, (reservation) => {
      if (!reservation) this.#acquireLocally(request)
      else if (reservation.status === 'rejected')
        this.#waitOrReject(request, reservation.waitMs, scope.settings.waitForReady && maxWaitMs > 0)
      else if (reservation.status !== 'granted') {
        if (reservation.status === 'paused') this.#localLimiter.pause(reservation.waitMs)
        this.#retryRequest(request, 0)
      } else if (reservation.waitMs > 0)
        this.#waitInQueue(request, reservation.waitMs, releaseAndFinish, () =>
          this.#useReservation(request, reservation),
        )
      else this.#useReservation(request, reservation)
    })
    const onReply = (reservation: Reservation | undefined): void => {
      heldReservation = reservation
      if (scope.interruption) releaseReservation()
      else resume(reservation)
    }
    this.#remotePermits.reserve({ permits, lateMs, onReply }, maxWaitMs)
  }

  /** Makes the request again after `waitMs`, without a reservation, if `canWait` and the queue is not full. */
  #waitOrReject(request: TimedRequest, waitMs: number, canWait: boolean): void {
    const { maxQueueSize } = getQueueLimits(request.scope, this.#owner.options)
    if (canWait && this.#remotePermits.waitingCount < maxQueueSize)
      this.#waitInQueue(request, waitMs, request.done, () => this.#retryRequest(request, 0))
    else request.reject(waitMs)
  }

  /** Until Redis has replied, neither the permits in use nor the replica count are known. */
  #waitForFirstContact(request: TimedRequest, firstContact: Promise<void>): void {
    const { scope, done } = request
    beginQueueWait(scope)
    const resume = suspendCall(
      scope,
      done,
      () => endQueueWait(scope),
      () => {
        endQueueWait(scope)
        this.#retryRequest(request, 0)
      },
    )
    void firstContact.then(resume)
  }

  /** Whether `permits`, and those that are being requested, fit into the local quota. */
  #fitsLocalQuota(permits: number): boolean {
    this.drain()
    return permits + this.#remotePermits.requestedPermits <= this.#localLimiter.getAvailable()
  }

  #retryRequest(request: TimedRequest, lateMs: number): void {
    this.#requestPermits(request, Math.max(0, Math.floor(request.waitDeadline - now())), lateMs)
  }

  #useReservation(request: TimedRequest, reservation: Reservation): void {
    const lateMs = this.#remotePermits.measureLateness(reservation)
    const exceedsLimit = request.permits > this.#owner.options.limitForPeriod
    if (
      exceedsLimit ||
      this.#remotePermits.isLost(reservation) ||
      lateMs > reservation.marginMs ||
      request.scope.now() < this.#localLimiter.pausedUntil
    ) {
      this.#remotePermits.release(reservation, request.permits)
      return this.#retryRequest(request, lateMs)
    }
    // Also log the permits locally, so that a fallback to the local quota does not allow a second burst.
    request.admit(this.#recordUse(request.permits, this.#localLimiter.charge(request.permits), reservation))
  }

  /** Records permits that the local limiter has logged, and returns the function that settles both records. */
  #recordUse(permits: number, adjustLocally: AdjustPermits, reservation?: Reservation): AdjustPermits {
    const refund = this.#remotePermits.recordUse(permits, reservation)
    if (!reservation && this.#channel.isSharing) this.#channel.outbox.flush()
    return (change) => {
      if (change > 0) return void this.charge(change)
      const refundedPermits = Math.min(-change, permits)
      permits -= refundedPermits
      refund(refundedPermits)
      adjustLocally(-refundedPermits)
    }
  }

  #waitInQueue(
    { scope, permits }: TimedRequest,
    waitMs: number,
    done: ResultCallback,
    next: () => void,
  ): void {
    const afterDequeue =
      <A>(callback: (value: A) => void) =>
      (value: A): void => {
        this.#remotePermits.waitingCount--
        callback(value)
      }
    this.#remotePermits.waitingCount++
    scope.settings.batchItem?.onDelay(waitMs)
    sleepAsQueueTime(scope, waitMs, afterDequeue(done), afterDequeue<void>(next))
    this.#owner.emit?.({ _tag: 'Queued', permits })
  }

  #acquireLocally(request: TimedRequest): void {
    this.drain()
    const permits = Math.min(request.permits, this.#localOptions.limitForPeriod)
    const recoveryCount = this.#recoveryCount
    this.#localLimiter.acquire({
      ...request,
      permits,
      admit: (adjustLocally) => this.#admitLocally(request, permits, adjustLocally),
      reject: (waitMs) =>
        // A wait of `Infinity` means that the local quota has shrunk below `permits`.
        (recoveryCount < this.#recoveryCount || waitMs === Infinity) && !request.scope.interruption
          ? this.#retryRequest(request, 0)
          : request.reject(waitMs),
    })
  }

  #admitLocally(request: TimedRequest, localPermits: number, adjustLocally: AdjustPermits): void {
    const { limitForPeriod, periodMs } = this.#localOptions
    // A request above the local quota blocks it for `permits / limitForPeriod` periods.
    if (request.permits > limitForPeriod) {
      const pauseEnd = now() + (periodMs * request.permits) / limitForPeriod
      this.#localLimiter.pausedUntil = Math.max(this.#localLimiter.pausedUntil, pauseEnd)
    }
    const isCapped = localPermits < request.permits
    request.admit(this.#recordUse(request.permits, isCapped ? () => {} : adjustLocally))
  }
}
