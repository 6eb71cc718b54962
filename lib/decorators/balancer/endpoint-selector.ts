import type { Failover } from '../../core/result-marks.ts'
import { ClusterStatistics } from './cluster-statistics.ts'
import { isRefusal, type TriedEndpoints } from './endpoint-attempts.ts'
import type { Endpoint, LogicalTime } from './endpoint.ts'
import { IndexedSet } from './indexed-set.ts'

/**
 * Selects the endpoint for each call by the power of two choices (P2C): draws two active endpoints at random and
 * selects the one with the lower `computeCost`. The random draw keeps independent clients from all selecting the same
 * endpoint. An ejected endpoint whose probe is due takes precedence.
 */

/** The maximum number of candidates from one list, so that a selection is O(1) in the number of endpoints. */
const MAX_CANDIDATES = 16
const MAX_DRAWS_PER_ENDPOINT = 4

/** A failover is free up to this failure ratio of its target. If all endpoints fail, it bounds the added load. */
const MAX_FREE_FAILURE_RATIO = 0.15
/** A call that has tried this many endpoints prefers a fallback to an ejected one, or to any if they refused it. */
const MAX_TRIED_BEFORE_FALLBACK = 2

type EndpointPredicate<T> = (endpoint: Endpoint<T>) => boolean

export class EndpointSelector<T> {
  readonly statistics: ClusterStatistics = new ClusterStatistics()
  #active = new IndexedSet<Endpoint<T>>()
  #ejected = new IndexedSet<Endpoint<T>>()
  #fallbacks: readonly Endpoint<T>[] = []
  #primaries: ReadonlySet<Endpoint<T>> = new Set()
  #round = 0
  #probeCursor = 0
  /** The reciprocal of the number of endpoints that are not fallbacks. */
  roundsPerCall = 1

  setEndpoints(endpoints: readonly Endpoint<T>[]): void {
    this.#active = new IndexedSet()
    this.#ejected = new IndexedSet()
    this.#fallbacks = endpoints.filter(({ isFallback }) => isFallback)
    this.#primaries = new Set(endpoints.filter(({ isFallback }) => !isFallback))
    this.roundsPerCall = 1 / Math.max(1, this.#primaries.size)
    for (const endpoint of this.#primaries) this.updateMembership(endpoint)
  }

  /** Moves `endpoint` to the set that matches its `isEjected`. */
  updateMembership(endpoint: Endpoint<T>): void {
    if (!this.#primaries.has(endpoint)) return
    const [source, target] = endpoint.isEjected
      ? [this.#active, this.#ejected]
      : [this.#ejected, this.#active]
    source.delete(endpoint)
    target.add(endpoint)
  }

  get hasActiveEndpoint(): boolean {
    return this.#active.items.length > 0 || this.#fallbacks.some(({ isEjected }) => !isEjected)
  }

  getLogicalTime(time: number): LogicalTime {
    return { time, round: this.#round }
  }

  /** `tried` has the endpoints of the call's other attempts. Returns an endpoint even if all are down. */
  selectEndpoint(time: number, tried: TriedEndpoints<T>): Endpoint<T> | undefined {
    const logicalTime = this.getLogicalTime(time)
    this.#round += this.roundsPerCall
    const ejected = this.#ejected.items
    const probeCandidate = ejected[this.#probeCursor++ % ejected.length]
    // Only the first attempt of a call is used as a probe.
    if (tried.size === 0 && probeCandidate?.isProbeDue(logicalTime)) return probeCandidate
    return (
      this.#findContended(time, tried) ??
      this.#selectAvailable(logicalTime, tried) ??
      this.#selectLastResort(logicalTime, tried) ??
      this.#selectLowestCost(this.#allLists, logicalTime, () => true)
    )
  }

  /** Describes the next attempt of a call that has failed at the endpoints in `tried`. */
  planFailover(time: number, tried: TriedEndpoints<T>): Failover {
    const logicalTime = this.getLogicalTime(time)
    const available = this.#selectAvailable(logicalTime, tried)
    return {
      hasLiveEndpoint: Boolean(
        this.#selectLowestCost(
          this.#allLists,
          logicalTime,
          (endpoint) => !endpoint.isDown(time) && !isRefusal(tried.get(endpoint)),
        ),
      ),
      delayMs: (available ?? this.#selectLastResort(logicalTime, tried))?.getPushbackMs(time),
      isImmediate: available !== undefined,
      isFree: available !== undefined && available.failureRatio <= MAX_FREE_FAILURE_RATIO,
    }
  }

  get #allLists(): (readonly Endpoint<T>[])[] {
    return [this.#active.items, this.#ejected.items, this.#fallbacks]
  }

  /** Contention is no fault of an endpoint, so the call stays there. */
  #findContended(time: number, tried: TriedEndpoints<T>): Endpoint<T> | undefined {
    if (tried.size === 0) return undefined
    return tried
      .entries()
      .find(
        ([endpoint, { outcomeClass }]) =>
          outcomeClass === 'contention' &&
          !endpoint.isDown(time) &&
          (this.#primaries.has(endpoint) || this.#fallbacks.includes(endpoint)),
      )?.[0]
  }

  /** Selects an endpoint that is not in `tried` and is not down, or a fallback whose probe is due. */
  #selectAvailable(logicalTime: LogicalTime, tried: TriedEndpoints<T>): Endpoint<T> | undefined {
    const { time } = logicalTime
    const isAvailable: EndpointPredicate<T> = (endpoint) => !tried.has(endpoint) && !endpoint.isDown(time)
    const selectPrimary = (...lists: Endpoint<T>[][]): Endpoint<T> | undefined =>
      this.#selectLowestCost(lists, logicalTime, isAvailable)
    const findFallback = (): Endpoint<T> | undefined =>
      this.#fallbacks.find((fallback) => isAvailable(fallback) && !fallback.isEjected)
    const hasTriedMany = tried.size >= MAX_TRIED_BEFORE_FALLBACK
    return (
      // Replicas often share a key or an account.
      (hasTriedMany && tried.values().every(isRefusal) ? findFallback() : undefined) ??
      this.#selectP2c(logicalTime, tried) ??
      (hasTriedMany ? (selectPrimary(this.#active.items) ?? findFallback()) : undefined) ??
      selectPrimary(this.#active.items, this.#ejected.items) ??
      this.#fallbacks.find(
        (fallback) => isAvailable(fallback) || (!tried.has(fallback) && fallback.isProbeDue(logicalTime)),
      )
    )
  }

  /** Selects among the endpoints that have not refused the call. If all have requested a delay, the shortest wins. */
  #selectLastResort(logicalTime: LogicalTime, tried: TriedEndpoints<T>): Endpoint<T> | undefined {
    const { time } = logicalTime
    const getDelayMs = (endpoint: Endpoint<T>): number =>
      isRefusal(tried.get(endpoint)) ? Infinity : endpoint.getPushbackMs(time)
    const selectUndelayed = (isEligible: EndpointPredicate<T>): Endpoint<T> | undefined =>
      this.#selectLowestCost(
        this.#allLists,
        logicalTime,
        (endpoint) => getDelayMs(endpoint) === 0 && isEligible(endpoint),
      )
    return (
      selectUndelayed((endpoint) => !tried.has(endpoint)) ??
      selectUndelayed((endpoint) => !endpoint.isDown(time)) ??
      selectUndelayed(() => true) ??
      selectLowest(this.#allLists, getDelayMs)
    )
  }

  #selectP2c(logicalTime: LogicalTime, tried: TriedEndpoints<T>): Endpoint<T> | undefined {
    const { items } = this.#active
    let first: Endpoint<T> | undefined
    const maxDraws = Math.min(MAX_CANDIDATES, MAX_DRAWS_PER_ENDPOINT * items.length)
    for (let draw = 0; draw < maxDraws; draw++) {
      const candidate = items[Math.floor(Math.random() * items.length)]!
      if (
        candidate === first ||
        tried.has(candidate) ||
        candidate.isDown(logicalTime.time) ||
        candidate.isUnresponsive(logicalTime.time, this.statistics)
      )
        continue
      if (Math.random() > candidate.getSlowStartWeight(logicalTime.time)) continue
      if (first)
        return candidate.computeCost(logicalTime, this.statistics) <
          first.computeCost(logicalTime, this.statistics)
          ? candidate
          : first
      first = candidate
    }
    return first
  }

  #selectLowestCost(
    lists: readonly (readonly Endpoint<T>[])[],
    logicalTime: LogicalTime,
    isEligible: EndpointPredicate<T>,
  ): Endpoint<T> | undefined {
    return selectLowest(lists, (endpoint) =>
      isEligible(endpoint) ? endpoint.computeCost(logicalTime, this.statistics) : Infinity,
    )
  }
}

/** Returns the item with the lowest finite score, among `MAX_CANDIDATES` of each list from a random offset. */
const selectLowest = <A>(lists: readonly (readonly A[])[], getScore: (item: A) => number): A | undefined => {
  let [selected, lowestScore]: [A | undefined, number] = [undefined, Infinity]
  for (const list of lists) {
    const offset = Math.floor(Math.random() * list.length)
    for (let index = 0; index < Math.min(MAX_CANDIDATES, list.length); index++) {
      const item = list[(offset + index) % list.length]!
      const score = getScore(item)
      if (score < lowestScore) [selected, lowestScore] = [item, score]
    }
  }
  return selected
}
