/** What the headers of one response say about one of the provider's quotas. */
export interface QuotaReport {
  /** Distinguishes the quotas of one response. It is the server's text. */
  readonly id: string
  /** The key of a `Cost` that the quota counts. */
  readonly dimension: string
  readonly limit: number | undefined
  readonly remaining: number | undefined
  /** The time until the window ends, or until the bucket is full. It may be rounded up. */
  readonly resetMs: number | undefined
  /** Whether `resetMs` is the difference of two timestamps, both of which may be rounded. */
  readonly isResetAbsolute?: boolean
  /** Set if the format is that of a provider who is known to refill continuously. */
  readonly isBucket?: boolean
  /** Set if the provider names the group of routes that the quota covers. */
  readonly partition?: string | undefined
}
