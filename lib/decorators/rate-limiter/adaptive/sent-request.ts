import type { QuotaReport } from '../../../core/classification/quota/quota-report.ts'
import { getEstimate, type Demand } from '../quota/window-quota.ts'

/** A call that an adaptive limiter has admitted. */
export interface SentRequest {
  readonly demand: Demand
  /** The order of sending, which `sentAt` cannot show within one tick. */
  readonly sequenceNumber: number
  /** When the call left the queue, and then when its latest attempt started. */
  sentAt: number
  /** The quotas in its last response, once it has had one. */
  reports: readonly QuotaReport[] | undefined
}

/** A call without an estimate for `dimension` counts as 1, and the quota learns the mean cost of such calls. */
export const getUnits = (demand: Demand, dimension: string): number => getEstimate(demand, dimension) ?? 1
