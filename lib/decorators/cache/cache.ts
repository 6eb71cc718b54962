import { classifyResult, isSuccess } from '../../core/classification/classify-result.ts'
import { LruMap, type LruNode } from '../../core/collections/lru-map.ts'
import type { FanOutOptions } from '../../core/concurrency/fan-out.ts'
import { cancelled, type Cancelled, type Failed } from '../../core/errors.ts'
import { isCallTimeout, toCancelledResult } from '../../core/execution/interruption.ts'
import { Scope, type ResultCallback, type Step } from '../../core/execution/scope.ts'
import { SharedExecution } from '../../core/execution/shared-execution.ts'
import { createTask, getStep } from '../../core/execution/task.ts'
import { createBackend } from '../../core/instance/backend.ts'
import { Instance, validateInstance } from '../../core/instance/instance.ts'
import { keyRule, type Key } from '../../core/instance/key.ts'
import { validateOption } from '../../core/instance/options.ts'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import { getError, type Result } from '../../core/result.ts'
import { now } from '../../core/time/clock.ts'
import { setTimer } from '../../core/time/timer.ts'
import type { Guarded, Source } from '../../core/types.ts'
import { joinLoad } from './join-load.ts'
import { cacheSchema, type CacheOptions, type CacheSettings } from './options.ts'
import { preloadKeys } from './preload.ts'
import type { RemoteCache } from './remote-cache.ts'
import { copyResult, isCacheable, makeShareable } from './shareable.ts'
import type { CacheEvent, CacheMetrics } from './types.ts'

interface Entry extends LruNode<Key, Entry> {
  readonly result: Result
  readonly loadedAt: number
  /** The multiplier of `ttlMs`, from `1 - ttlJitter` to 1. */
  readonly ttlFactor: number
  /** The exponential backoff after a failed refresh, and its end. */
  backoffMs: number
  retryAt: number
}

type Load = SharedExecution & { startedAt?: number }

const MIN_REFRESH_BACKOFF_MS = 100
const MAX_REFRESH_BACKOFF_MS = 5000

/** An LRU cache of values of type `A`, with a TTL and single-flight loads. Made by `makeCache`. */
export class Cache<in out A> extends Instance<CacheSettings, CacheEvent> {
  declare readonly kind: 'Cache'
  #entries = new LruMap<Key, Entry>()
  /** The running loads of each key, oldest first. The value of a load that is no longer listed is not stored. */
  readonly #loads = new Map<Key, Load[]>()
  readonly #remoteCache = createBackend<Cache<A>, RemoteCache>(this)
  readonly #counts = { hits: 0, staleHits: 0, misses: 0, loads: 0, loadFailures: 0, evictions: 0 }

  metrics(): CacheMetrics {
    return { size: this.#entries.size, loading: this.#loads.size, ...this.#counts }
  }

  /**
   * Removes a key. A running load of it still returns to its callers, but its value is not stored.
   * @param key The key to remove.
   */
  invalidate(key: Key): void {
    validateOption(this.kind, 'key', key, keyRule)
    this.#entries.remove(key)
    this.#loads.delete(key)
    this.#remoteCache?.invalidate(key)
  }

  /** Invalidates every key. */
  clear(): void {
    this.#entries = new LruMap()
    this.#loads.clear()
    this.#remoteCache?.clear()
  }

  /**
   * Starts loading the keys that have no fresh value, and returns the error of each key that failed.
   * @param keys The keys to load.
   * @param load Returns the source of a key's value.
   * @param options `concurrency` limits the number of running loads. Default 10.
   */
  preload<K extends Key, E = never>(
    keys: Iterable<K>,
    load: (key: K) => Source<E, A>,
    options: FanOutOptions = {},
  ): Promise<ReadonlyMap<K, E | Failed | Cancelled>> {
    return preloadKeys(keys, (key) => withCache(this, key)<E>((context) => load(key)(context))(), options)
  }

  /** @internal */
  protected override onUpdate(): void {
    this.#evictExcessEntries()
  }

  /** @internal It is also called for an interrupted call, which may still get a stored value. */
  run(inner: Step, scope: Scope, done: ResultCallback, key: Key): void {
    const { interruption } = scope
    if (interruption && !isCallTimeout(interruption)) return done(toCancelledResult(interruption))
    if (this.#remoteCache?.deferCall(inner, scope, done, key)) return
    this.counters.calls++
    const freshEntry = this.#lookUp(key, 0)
    const entry = freshEntry ?? this.#lookUp(key, this.options.staleWhileRevalidateMs)
    if (entry) {
      if (!freshEntry && !interruption) this.#refreshEntry(entry, inner, scope)
      return done(copyResult(entry.result))
    }
    this.#counts.misses++
    const complete: ResultCallback = (result) => done(copyResult(this.#applyStaleIfError(key, scope, result)))
    if (interruption) complete(toCancelledResult(interruption))
    else this.#loadKey(key, inner, scope, complete)
    this.emit?.({ _tag: 'Miss', key })
  }

  #evictExcessEntries(): void {
    while (this.#entries.size > this.options.maxEntries) {
      const { key } = this.#entries.first!
      this.#entries.remove(key)
      this.#counts.evictions++
      this.emit?.({ _tag: 'Evicted', key })
    }
  }

  /** Returns the entry of `key` and counts a hit, if the entry is fresh or has been stale for under `maxStaleMs`. */
  #lookUp(key: Key, maxStaleMs: number): Entry | undefined {
    const entry = this.#entries.get(key)
    if (!entry || now() - entry.loadedAt >= this.options.ttlMs * entry.ttlFactor + maxStaleMs)
      return undefined
    this.#entries.touch(entry)
    if (maxStaleMs) this.#counts.staleHits++
    else this.#counts.hits++
    this.emit?.({ _tag: maxStaleMs ? 'StaleHit' : 'Hit', key })
    return entry
  }

  #applyStaleIfError(key: Key, { interruption, context: { waitNode } }: Scope, result: Result): Result {
    const allowsStale =
      this.options.staleIfErrorMs > 0 &&
      (!interruption || isCallTimeout(interruption)) &&
      !isSuccess(result) &&
      !['clientError', 'endpointError'].includes(classifyResult(result).outcomeClass)
    const staleEntry = allowsStale ? this.#lookUp(key, this.options.staleIfErrorMs) : undefined
    if (!staleEntry) return result
    if (waitNode) waitNode.hasFallback = true
    closeResources(result)
    return staleEntry.result
  }

  /** Returns the newest load of `key` with the caller's `waitForReady`, unless it is older than `maxLoadAgeMs`. */
  #findLoad(key: Key, scope: Scope): Load | undefined {
    const load = this.#loads
      .get(key)
      ?.findLast((other) => other.scope.settings.waitForReady === scope.settings.waitForReady)
    return load && scope.now() - load.startedAt! <= this.options.maxLoadAgeMs ? load : undefined
  }

  #loadKey(key: Key, inner: Step, scope: Scope, done: ResultCallback): void {
    const runningLoad = this.#findLoad(key, scope)
    if (runningLoad) return joinLoad(runningLoad, this.name, scope, done)
    const load: Load = new SharedExecution(scope, (result) => this.#endLoad(key, load, result))
    const loader = makeShareable(inner, this.name)
    load.startedAt = scope.now()
    this.#loads.set(key, [...(this.#loads.get(key) ?? []), load])
    this.#counts.loads++
    load.join(scope, done)
    load.start(this.#remoteCache?.wrapLoader(loader, key) ?? loader)
  }

  /** `result` is `undefined` if the load was cancelled. */
  #endLoad(key: Key, load: Load, result: Result | undefined): void {
    const loads = this.#loads.get(key) ?? []
    const index = loads.indexOf(load)
    const isStored =
      index >= 0 && !load.waitNode.hasFallback && result?._tag === 'Right' && isCacheable(result.right)
    // A stored value supersedes the older loads.
    if (isStored) loads.splice(0, index + 1)
    else if (index >= 0) loads.splice(index, 1)
    if (!loads.length) this.#loads.delete(key)
    if (!result) return
    // This reaches the loads that joined after the fallback.
    load.waitNode.dependents?.forEach((node) => (node.hasFallback ||= load.waitNode.hasFallback))
    this.counters.classifier?.classifyCall(load.scope, result)
    if (isStored) {
      this.#entries.set({
        key,
        result,
        ttlFactor: 1 - this.options.ttlJitter * Math.random(),
        loadedAt: this.#remoteCache?.getLoadTime(result) ?? now(),
        backoffMs: 0,
        retryAt: 0,
      })
      this.#evictExcessEntries()
    } else if (!isSuccess(result)) {
      this.#counts.loadFailures++
      this.emit?.({ _tag: 'LoadFailed', key, error: getError(result) })
    }
  }

  /** No caller waits for a refresh, so it has a scope of its own, which is interrupted after `maxLoadAgeMs`. */
  #refreshEntry(entry: Entry, inner: Step, scope: Scope): void {
    const { key } = entry
    if (scope.now() < entry.retryAt || this.#findLoad(key, scope)) return
    const refreshScope = new Scope(scope, { ...scope.context, waitNode: undefined })
    const timer = setTimer(this.options.maxLoadAgeMs, () =>
      refreshScope.interrupt(cancelled('maxLoadAgeMs')),
    ).unref()
    const onResult: ResultCallback = (result) => {
      timer.cancel()
      // A caller that has joined the refresh has its own copy of a `Response`, or shares one that is never closed.
      closeResources(result)
      // This has no effect if a new value has replaced `entry`.
      entry.backoffMs = Math.min(MAX_REFRESH_BACKOFF_MS, 2 * entry.backoffMs || MIN_REFRESH_BACKOFF_MS)
      entry.retryAt = now() + Math.max(entry.backoffMs, classifyResult(result).retryAfterMs ?? 0)
    }
    this.#loadKey(key, inner, refreshScope, onResult)
  }
}

/**
 * Creates a cache for values of type `A`.
 * @param options `ttlMs`, which is required, the size limit and the stale periods.
 */
export const makeCache = <A = unknown>(options: CacheOptions<A>): Cache<A> =>
  new Cache<A>(cacheSchema, options)

/**
 * Returns the stored value of a key, or runs the source once for all concurrent calls and stores its value.
 * @param cache The result of `makeCache`.
 * @param key A string or a number.
 */
export const withCache = <A>(
  cache: Cache<A>,
  key: Key,
): (<E = never>(source: Source<E, A>) => Guarded<E | Failed | Cancelled, A>) => {
  validateInstance(cacheSchema, cache)
  validateOption('Cache', 'key', key, keyRule)
  return (source) => {
    const inner = getStep(source)
    return createTask((scope, done) => cache.run(inner, scope, done, key))
  }
}
