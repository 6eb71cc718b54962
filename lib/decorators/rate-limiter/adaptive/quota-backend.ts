import type { QuotaReport } from '../../../core/classification/quota/quota-report.ts'
import type { StoreBacked } from '../../../core/instance/backend.ts'

/** What one replica has learned about a provider. */
export interface LearnedLimits {
  /** The quotas of its last response. Their resets count from `ageMs` ago. */
  readonly reports: readonly QuotaReport[]
  readonly ageMs: number
  /** The requests for each ms that it has measured, or 0. */
  readonly rate: number
}

/** The learner, as its backend sees it. */
export interface QuotaBackendOwner extends StoreBacked {
  getLimits(): LearnedLimits
  adoptLimits(limits: LearnedLimits): void
}

/** Shares learned limits between replicas. */
export interface QuotaBackend {
  /** Resolves when the stored limits have been adopted, or the store has not replied in time. */
  readonly loaded: Promise<unknown>
  /** Sends `getLimits()` to the other replicas: at once if it `isUrgent`, and otherwise at a bounded rate. */
  publish(isUrgent: boolean): void
}
