import { PlatformRateLimiter } from '#quota'
import type { RateLimited } from '../../core/errors.ts'
import { createDecorator } from '../../core/instance/instance.ts'
import { resolveOptions, type Schema } from '../../core/instance/options.ts'
import type { Decorator } from '../../core/types.ts'
import type { RateLimiter } from './fixed-rate-limiter.ts'
import { rateLimiterSchema } from './options.ts'
import { limitRule, type RateLimiterOptions } from './settings.ts'

export type { RateLimiter, RateLimiterMetrics } from './fixed-rate-limiter.ts'

const decoratorOptionsSchema: Schema<{ readonly permits: number | undefined }> = {
  kind: 'withRateLimiter',
  fields: { permits: { rule: limitRule } },
}

/**
 * Creates a rate limiter. Share one between all calls that use the same quota.
 *
 * @param options The limits, or `adaptive` to learn them, and the bounds of the queue.
 */
export const makeRateLimiter = (options: RateLimiterOptions): RateLimiter =>
  new PlatformRateLimiter(rateLimiterSchema, options)

/**
 * Starts a call once it has acquired its permits, or returns `RateLimited`.
 *
 * @param limiter The result of `makeRateLimiter`.
 * @param options `permits` is the number of permits for each call. It overrides `cost.requests`.
 */
export const withRateLimiter = (
  limiter: RateLimiter,
  options?: { readonly permits?: number | undefined },
): Decorator<RateLimited> =>
  createDecorator(
    rateLimiterSchema,
    limiter,
    options === undefined ? undefined : resolveOptions(decoratorOptionsSchema, options).permits,
  )
