import { computeDelay } from '../../core/time/backoff.ts'
import {
  DEFAULT_OPEN_WAIT_MS,
  isOutageMode,
  type BreakerSettings,
  type CircuitBreakerOptions,
} from './options.ts'
import { OutageDetector } from './outage-detector.ts'
import { CountWindow, TimeWindow, type WindowEntry, type SlidingWindow } from './sliding-window.ts'

export const STATES = ['closed', 'open', 'half-open', 'forced-open', 'disabled', 'metrics-only'] as const

const MAX_BACKOFF_MS = 1e15

/** The state of a circuit breaker. The last three are entered and left only by `transitionTo`. */
export type CircuitState = (typeof STATES)[number]

/** The interval between two transitions. An outcome is recorded only in the epoch that admitted its call. */
export interface StateEpoch {
  readonly state: CircuitState
  readonly since: number
  window: SlidingWindow
}

/** Held by an admitted call. In the half-open state each call has a distinct permit. */
export type Permit = (StateEpoch | Probe) & Partial<Probe>

interface Probe {
  readonly epoch: StateEpoch
  readonly startedAt: number
  /** Set by a backend. It receives the outcome flags, or `undefined` if the call is ignored. */
  onOutcome?: (outcome?: number) => void
}

interface StateMachineOwner {
  readonly options: BreakerSettings
  readonly explicitOptions: CircuitBreakerOptions
  onTransition(from: CircuitState, to: CircuitState): void
}

/** The transitions of a circuit breaker. It is synchronous and reads no clock. */
export class CircuitStateMachine {
  declare epoch: StateEpoch
  /** The number of openings since the circuit was last closed. */
  openings = 0
  /** The last delay that `waitDurationInOpenStateMs` produced. */
  backoffMs = DEFAULT_OPEN_WAIT_MS
  /** Set in outage mode, where it decides when a closed circuit opens. */
  declare outageDetector: OutageDetector | undefined
  #probes: Set<Probe> | undefined

  readonly #owner: StateMachineOwner

  constructor(owner: StateMachineOwner) {
    this.#owner = owner
    this.epoch = { state: 'closed', since: 0, window: this.#createWindow('closed') }
    this.#selectMode()
  }

  get waitMs(): number {
    const waitDuration = this.#owner.options.waitDurationInOpenStateMs
    return typeof waitDuration === 'number' ? waitDuration : this.backoffMs
  }

  /** Returns the epoch at `time`. An open circuit becomes half-open on this read, even if its timer is late. */
  advance(time: number): StateEpoch {
    if (this.epoch.state === 'open' && time > this.epoch.since + this.waitMs) this.enter('half-open', time)
    return this.epoch
  }

  /** Whether `admit` would return a permit. */
  isReady(time: number): boolean {
    const { state } = this.advance(time)
    return state === 'half-open' ? this.#hasProbePermit(time) : state !== 'open' && state !== 'forced-open'
  }

  admit(time: number): Permit | undefined {
    if (!this.isReady(time)) return undefined
    if (!this.#probes) return this.epoch
    const probe = { epoch: this.epoch, startedAt: time }
    this.#probes.add(probe)
    return probe
  }

  /** Releases `permit` and records `outcome`, unless that is `undefined`. */
  complete(permit: Permit, outcome: number | undefined, time: number, error?: unknown): void {
    const { epoch } = this
    if ((permit.epoch ?? permit) !== epoch) return
    this.#probes?.delete(permit as Probe)
    if (outcome === undefined || epoch.state === 'disabled') return
    epoch.window.record(outcome, time, 1)
    if (epoch.state === 'metrics-only' || (epoch.state === 'closed' && this.outageDetector)) return
    const { failedCalls, slowCalls } = epoch.window.counts
    const { failureRateThreshold, slowCallRateThreshold } = this.#owner.options
    const failureRate = this.getRate(failedCalls)
    if (failureRate >= failureRateThreshold || this.getRate(slowCalls) >= slowCallRateThreshold)
      this.open(time, error)
    else if (epoch.state === 'half-open' && failureRate >= 0) this.enter('closed', time)
  }

  /** Returns `calls` in percent of the window, or -1 until it has `minimumNumberOfCalls` or is a full count window. */
  getRate(calls: number): number {
    const { window } = this.epoch
    const { bufferedCalls } = window.counts
    return bufferedCalls >= this.#owner.options.minimumNumberOfCalls ||
      (bufferedCalls === window.size && !window.expire)
      ? (100 * calls) / bufferedCalls
      : -1
  }

  open(time: number, error?: unknown): void {
    const previousMs = this.openings && this.backoffMs
    try {
      this.backoffMs = Math.min(
        MAX_BACKOFF_MS,
        computeDelay(this.#owner.options.waitDurationInOpenStateMs, ++this.openings, error, previousMs),
      )
    } finally {
      // A backoff that throws must not leave an unhealthy circuit closed.
      this.enter('open', time)
    }
  }

  enter(state: CircuitState, time: number, entries: readonly WindowEntry[] = []): void {
    const from = this.epoch.state
    // An open circuit keeps the window that opened it, for its metrics.
    const window =
      state === 'open' && entries.length === 0 ? this.epoch.window : this.#createWindow(state, entries)
    this.epoch = { state, since: time, window }
    this.#probes = state === 'half-open' ? new Set() : undefined
    if (state === 'closed') {
      this.openings = 0
      this.outageDetector?.reset()
    }
    this.#owner.onTransition(from, state)
  }

  /** Selects the mode and rebuilds the window from the current options, keeping the latest outcomes. */
  applyOptions(time: number): void {
    this.#selectMode()
    this.epoch.window = this.#createWindow(this.epoch.state, this.epoch.window.getEntries(time))
  }

  #selectMode(): void {
    this.outageDetector = isOutageMode(this.#owner.explicitOptions)
      ? (this.outageDetector ?? new OutageDetector())
      : undefined
  }

  #hasProbePermit(time: number): boolean {
    const probes = this.#probes!
    const { probeTimeoutMs, permittedNumberOfCallsInHalfOpenState } = this.#owner.options
    for (const probe of probes) {
      if (probe.startedAt + probeTimeoutMs > time) break
      probes.delete(probe)
    }
    // Always admit a probe if none is running, even if an update has lowered the permitted number.
    return (
      probes.size === 0 ||
      probes.size + this.epoch.window.counts.bufferedCalls < permittedNumberOfCallsInHalfOpenState
    )
  }

  #createWindow(state: CircuitState, entries: readonly WindowEntry[] = []): SlidingWindow {
    const { slidingWindowType, slidingWindowSize, permittedNumberOfCallsInHalfOpenState } =
      this.#owner.options
    const window =
      state === 'half-open'
        ? new CountWindow(permittedNumberOfCallsInHalfOpenState)
        : new (slidingWindowType === 'time' ? TimeWindow : CountWindow)(slidingWindowSize)
    for (const [time, outcome, calls] of entries) window.record(outcome, time, calls)
    return window
  }
}
