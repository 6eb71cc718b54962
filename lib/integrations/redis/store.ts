/// <reference lib="esnext.disposable" preserve="true" />
import type { STORE, Store, StoreBacked } from '../../core/instance/backend.ts'
import type { DecoratorDescriptor } from '../../core/instance/descriptor.ts'
import { Instance } from '../../core/instance/instance.ts'
import { validateOption } from '../../core/instance/options.ts'
import { setTimer, type Timer } from '../../core/time/timer.ts'
import type { Cache } from '../../decorators/cache/cache.ts'
import type { CircuitBreaker } from '../../decorators/circuit-breaker/circuit-breaker.ts'
import type { QuotaBackendOwner } from '../../decorators/rate-limiter/adaptive/quota-backend.ts'
import type { DimensionOwner } from '../../decorators/rate-limiter/quota/quota-set.ts'
import { ChangeLog } from './change-log.ts'
import { clientRule, type RedisClient } from './client.ts'
import { Connection } from './connection.ts'
import { storeDescriptor } from './descriptor.ts'
import {
  storeSchema,
  type RedisStoreEvent,
  type RedisStoreMetrics,
  type RedisStoreOptions,
  type StoreSettings,
} from './options.ts'
import { RedisCache } from './redis-cache.ts'
import { RedisCircuitBackend } from './redis-circuit-backend.ts'
import { RedisPermitSource } from './redis-permit-source.ts'
import { RedisPoolBackend } from './redis-pool-backend.ts'
import { RedisQuotaBackend } from './redis-quota-backend.ts'

const MAX_REPORTED_KEYS = 10

/** Shares the state of limiters, breakers and caches through Redis. Created by `makeRedisStore`. */
export class RedisStore extends Instance<StoreSettings, RedisStoreEvent> implements Store {
  declare readonly kind: 'RedisStore'
  declare readonly [STORE]: true
  /** @internal */
  readonly backends: Store['backends'] = {
    RateLimiter: (owner: DimensionOwner) => new RedisPermitSource(owner),
    QuotaLearner: (owner: QuotaBackendOwner) => new RedisQuotaBackend(owner),
    CircuitBreaker: (breaker: CircuitBreaker) => new RedisCircuitBackend(breaker),
    Cache: (cache: Cache<unknown>) => new RedisCache(cache),
    AdaptiveLimiter: (limiter: StoreBacked) => new RedisPoolBackend(limiter),
  }
  /** @internal */
  override readonly descriptor: DecoratorDescriptor = storeDescriptor
  /** @internal */
  readonly connection: Connection
  /** @internal */
  readonly changeLog: ChangeLog
  #pollTimer: Timer | undefined

  /** @internal */
  constructor(client: RedisClient, options: RedisStoreOptions) {
    super(storeSchema, options)
    validateOption(this.kind, 'the client', client, clientRule)
    this.connection = new Connection(client, this)
    this.changeLog = new ChangeLog(this.connection, this)
    this.#startPolling()
  }

  metrics(): RedisStoreMetrics {
    const replicas = Math.max(this.changeLog.membership.replicaCount, this.options.minReplicas)
    return { isSharing: this.connection.isSharing, replicas, ...this.connection.counts }
  }

  /** Sends the changes of this replica and applies those of the others. Resolves to whether the store is sharing. */
  async sync(): Promise<boolean> {
    const waitForFlush = (): Promise<unknown> =>
      Promise.all(this.changeLog.getAllSubscribers().flatMap(({ flushed }) => flushed ?? []))
    await waitForFlush()
    await this.changeLog.sync()
    await waitForFlush()
    return this.connection.isSharing
  }

  /**
   * Sends pending writes, releases this replica's quota and stops sharing. Instances continue on local state, and the
   * client stays open. Rejects if an invalidation, a manual transition or a pause could not be sent.
   */
  async close(): Promise<void> {
    if (this.connection.isClosed) return
    this.#pollTimer?.cancel()
    this.changeLog.isClosing = true
    if (this.changeLog.hasPendingWrites) this.connection.extendTimeoutForClose()
    this.connection.stopWaitingForFirstContact()
    for (const subscriber of this.changeLog.pendingWriters) subscriber.resynchronize(false, false)
    await this.sync()
    // Send the changes that the last flush published.
    while (this.changeLog.hasUnsentChanges && this.connection.isReachable && !this.connection.isClosed)
      await this.sync()
    this.connection.close()
    const keys = this.changeLog.getKeysWithPendingWrites()
    if (keys.length > 0)
      throw new Error(
        `RedisStore: closed before Redis confirmed the changes of ${keys.length} key(s), so other replicas may not apply them: ${keys.slice(0, MAX_REPORTED_KEYS).join(', ')}`,
      )
  }

  /** Calls `close()`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  #startPolling(): void {
    void this.changeLog.sync()
    this.#pollTimer = setTimer(this.options.syncIntervalMs, () => this.#startPolling()).unref()
  }
}

/**
 * Creates a store. Pass it to an instance as `store`, together with a `name`.
 *
 * @param client An ioredis or node-redis client. The store never closes it.
 * @param options The key prefix, the timeouts and the poll interval.
 */
export const makeRedisStore = (client: RedisClient, options: RedisStoreOptions = {}): RedisStore =>
  new RedisStore(client, options)
