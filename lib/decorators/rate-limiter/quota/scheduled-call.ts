import type { Tenant } from '../../../core/concurrency/tenant.ts'
import type { ResultCallback, Scope, Step } from '../../../core/execution/scope.ts'
import { afterStreams } from '../../../core/lifetime/pending-work.ts'
import type { Result } from '../../../core/result.ts'
import { now } from '../../../core/time/clock.ts'
import type { Cost } from '../../../core/types.ts'
import type { QuotaLearner } from '../adaptive/quota-learner.ts'
import type { SentRequest } from '../adaptive/sent-request.ts'
import { PermitAllocation } from './cost.ts'
import { acquireAllPermits, type Grant } from './permit-transaction.ts'
import type { QuotaSet } from './quota-set.ts'
import { MeteredCall } from './metered-call.ts'
import type { Demand, WindowQuota } from './window-quota.ts'

/** A call through a rate limiter that has several dimensions, tenants or learned quotas. */
export class ScheduledCall extends MeteredCall implements Demand {
  readonly tenant: Tenant
  /** A copy, because the caller may change its object. */
  readonly cost: Cost | undefined
  readonly waitDeadline: number
  /** The windows at the arrival of the call. */
  readonly windows: readonly WindowQuota[]
  serviceCost = 0
  isReserved = false
  readonly #quotas: QuotaSet
  /** Set by an adaptive limiter, when the call leaves the queue. */
  #sent: { readonly learner: QuotaLearner; readonly request: SentRequest } | undefined

  constructor(quotas: QuotaSet, inner: Step, scope: Scope, done: ResultCallback, permits: number) {
    super(quotas.limiter, inner, scope, done, permits)
    const { tenant, cost } = scope.settings
    this.tenant = tenant
    this.cost = cost && { ...cost }
    this.waitDeadline = scope.now() + this.maxWaitMs
    this.windows = quotas.windows
    this.#quotas = quotas
  }

  /** Returns the wait for all quotas, behind `queuedRatio` of the queued permits. */
  getWaitMs(time: number, queuedRatio = 0): number {
    let waitMs = this.#quotas.learner?.getWaitMs(this, time) ?? 0
    for (const window of this.windows) waitMs = Math.max(waitMs, window.getWaitMs(this, time, queuedRatio))
    return waitMs
  }

  /** Like `getWaitMs`, if every running call refunded its permits in every dimension except `requests`. */
  getMinWaitMs(time: number, queuedRatio = 0): number {
    const { learner, runningCount, pendingCount } = this.#quotas
    const windows = runningCount + pendingCount > 0 ? this.windows.slice(0, 1) : this.windows
    return Math.max(
      learner?.getWaitMs(this, time, false) ?? 0,
      ...windows.map((window) => window.getWaitMs(this, time, queuedRatio)),
    )
  }

  /** Returns the time in which the scarcest quota provides the cost of the call. */
  getServiceMs(): number {
    return Math.max(
      this.#quotas.learner?.getServiceMs(this) ?? 0,
      ...this.windows.map((window) => window.toServiceMs(window.getPermits(this))),
    )
  }

  /** Describes the dimension in which the call can never fit, if there is one. */
  findExcess(): string | undefined {
    const window = this.windows.find((each) => each.getPermits(this) > each.limit)
    return window
      ? `${window.dimension}: ${window.getPermits(this)}, limitForPeriod: ${window.limit}`
      : this.#quotas.learner?.findExcess(this)
  }

  /** Counts the call against all quotas, so that the next call sees it before it has started. */
  reserve(time: number): void {
    const { learner } = this.#quotas
    this.#setReserved(true)
    for (const window of this.windows) window.recordUse(this.tenant, window.getPermits(this), time)
    this.#sent = learner && { learner, request: learner.recordSend(this, time) }
  }

  cancelReservation(): void {
    if (!this.isReserved) return
    this.#setReserved(false)
    for (const window of this.windows) window.recordUse(this.tenant, -window.getPermits(this), now())
    this.#sent?.learner.recordUnsent(this.#sent.request)
    this.#quotas.onChange()
  }

  /** Acquires the reserved permits and runs the call. `onCharge` receives each later change of its service time. */
  start(onCharge: (serviceMs: number) => void): void {
    acquireAllPermits(this, this.windows, this.waitDeadline, {
      onCommit: (grants) => {
        this.allocations = new Map()
        for (const window of this.windows)
          this.allocations.set(window.dimension, this.#createAllocation(window, grants, onCharge))
        this.#setReserved(false)
        this.#quotas.runningCount++
        this.admit(grants[0]!.adjustPermits)
        this.#quotas.onChange()
      },
      onReject: (waitMs) => {
        this.cancelReservation()
        this.reject(waitMs)
      },
      isRefundExpected: () => this.#quotas.runningCount > 0,
      onInterrupt: (result) => {
        this.cancelReservation()
        this.done(result)
      },
    })
  }

  override reject(waitMs: number): void {
    const excess = this.findExcess()
    const amounts = Object.entries({ ...this.cost, requests: this.permits }).map((entry) => entry.join(': '))
    this.#quotas.limiter.rejectCall(this, excess ? Infinity : waitMs, excess ?? amounts.join(', '))
  }

  override recordSend(): void {
    if (this.#sent) this.#sent.request.sentAt = now()
    super.recordSend()
  }

  override reportHeaders(headers: Headers): void {
    if (this.#sent) this.#sent.learner.recordHeaders(this.#sent.request, headers)
    else super.reportHeaders(headers)
  }

  protected override recordResult(result: Result, throttleDelayMs: number | undefined): void {
    const sent = this.#sent
    afterStreams(this.scope, () => this.#quotas.runningCount--)
    if (sent && this.isSent)
      throttleDelayMs = sent.learner.recordResult(sent.request, result, throttleDelayMs)
    else sent?.learner.recordUnsent(sent.request)
    super.recordResult(result, throttleDelayMs)
  }

  #setReserved(isReserved: boolean): void {
    const sign = isReserved ? 1 : -1
    this.isReserved = isReserved
    this.#quotas.pendingCount += sign
    for (const window of this.windows) window.pendingPermits += sign * window.getPermits(this)
  }

  #createAllocation(
    window: WindowQuota,
    grants: readonly Grant[],
    onCharge: (serviceMs: number) => void,
  ): PermitAllocation {
    const grant = grants.find(({ quota }) => quota === window)
    let adjustPermits = grant?.adjustPermits
    return new PermitAllocation(grant?.permits ?? 0, (change) => {
      if (adjustPermits) adjustPermits(change)
      else adjustPermits = window.source.charge(change)
      window.recordUse(this.tenant, change, now())
      onCharge(window.toServiceMs(change))
    })
  }
}
