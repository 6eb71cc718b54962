import type { UsageMeter } from '../../../core/execution/scope.ts'
import { logCallbackError } from '../../../core/instance/instance.ts'
import type { Result } from '../../../core/result.ts'
import type { Cost } from '../../../core/types.ts'
import { LimitedCall } from '../limited-call.ts'
import type { AdjustPermits } from '../permit-source.ts'
import { getAmount, PermitAllocation, validateCost } from './cost.ts'

/** A call that settles its permits: by the cost that its attempts report, or in full if it was never sent. */
export class MeteredCall extends LimitedCall implements UsageMeter {
  /** By dimension. Unless a subclass has set it, the first settlement creates it. */
  protected allocations: Map<string, PermitAllocation> | undefined
  protected isSent = false
  #adjustPermits!: AdjustPermits
  /** The settings outside the limiter. They have the meter of an enclosing one. */
  readonly #settings = this.scope.settings

  override admit(adjustPermits: AdjustPermits): void {
    this.#adjustPermits = adjustPermits
    this.scope.settings = { ...this.#settings, usageMeter: this }
    super.admit(adjustPermits)
  }

  recordSend(): void {
    this.isSent = true
    this.#settings.usageMeter?.recordSend()
  }

  /** An invalid `cost` is logged and not thrown, because the call has had its effect. */
  reportCost(cost: Cost, reporter: object): void {
    try {
      validateCost('reportCost', cost)
    } catch (error) {
      return logCallbackError(error)
    }
    for (const [dimension, allocation] of this.#getAllocations()) {
      const amount = getAmount(cost, dimension)
      if (amount !== undefined) allocation.report(amount, reporter)
    }
    this.#settings.usageMeter?.reportCost(cost, reporter)
  }

  reportHeaders(headers: Headers): void {
    this.#settings.usageMeter?.reportHeaders(headers)
  }

  protected override recordResult(result: Result, throttleDelayMs: number | undefined): void {
    this.scope.settings = this.#settings
    if (!this.isSent && result._tag === 'Left')
      for (const allocation of this.#getAllocations().values()) allocation.settle(0)
    super.recordResult(result, throttleDelayMs)
  }

  #getAllocations(): Map<string, PermitAllocation> {
    return (this.allocations ??= new Map([
      ['requests', new PermitAllocation(this.permits, this.#adjustPermits)],
    ]))
  }
}
