import { defineDecorator, type CustomDecorator } from '../../compose/define/define.ts'
import { rules } from '../../compose/define/rules.ts'
import { failed, type Failed } from '../../core/errors.ts'
import type { NameOption } from '../../core/instance/instance.ts'
import type { OptionsInput } from '../../core/instance/options.ts'
import { left } from '../../core/result.ts'
import type { Decorator } from '../../core/types.ts'
import { createSeededRandom } from './seeded-random.ts'

interface ChaosSettings {
  /** Whether faults are injected. Can be updated at run time. Default `true`. */
  readonly enabled: boolean
  /** The random seed. Equal seeds inject the same faults into the same sequence of calls. Default 1. */
  readonly seed: number
  /** The probability that a call fails, from 0 to 1. Default 0. */
  readonly failureRate: number
  /** The `cause` of an injected failure. Defaults to an `Error`. */
  readonly cause: unknown
  /** The probability that a call is delayed by `latencyMs`. Default 0, or 1 if `latencyMs` is set. */
  readonly latencyRate: number
  /** The injected delay. Default 1000. */
  readonly latencyMs: number
  /** The probability that a call hangs until it times out or is cancelled. Default 0. */
  readonly hangRate: number
}

/** The options of `makeChaos`. */
export type ChaosOptions = OptionsInput<ChaosSettings & NameOption>

/** A fault was injected. */
export interface ChaosEvent {
  readonly _tag: 'Failure' | 'Latency' | 'Hang'
}

/** Counters of calls and of injected faults. */
export interface ChaosMetrics {
  readonly calls: number
  readonly failures: number
  readonly delays: number
  readonly hangs: number
}

/** A fault injector. Created by `makeChaos`. */
export type Chaos = CustomDecorator<ChaosSettings, keyof ChaosMetrics, ChaosEvent['_tag'], Failed>

const rateField = { rule: rules.number(0, 1), byDefault: 0 }

const options = {
  enabled: { rule: rules.flag, byDefault: true },
  seed: { rule: rules.integer(0, 2 ** 32), byDefault: 1, isFixed: true },
  failureRate: rateField,
  cause: { rule: rules.anything },
  latencyRate: rateField,
  latencyMs: { rule: rules.finiteDuration, byDefault: 1000 },
  hangRate: rateField,
}

const { make, decorate } = defineDecorator({
  kind: 'Chaos',
  position: 'innermost',
  options,
  derive: ({ latencyMs }) => latencyMs !== undefined && { latencyRate: 1 },
  metrics: {
    calls: { type: 'counter', help: 'Calls, with or without a fault' },
    failures: { type: 'counter', help: 'Calls with an injected failure' },
    delays: { type: 'counter', help: 'Calls with injected latency' },
    hangs: { type: 'counter', help: 'Calls with an injected hang' },
  },
  events: { Failure: 'notable', Latency: 'notable', Hang: 'notable' },
  create(self) {
    const random = createSeededRandom(self.options.seed)
    const counts = { calls: 0, failures: 0, delays: 0, hangs: 0 }
    const recordFault = (counter: keyof ChaosMetrics, tag: ChaosEvent['_tag']): void => {
      counts[counter]++
      self.emit(tag)
    }
    return {
      metrics: () => counts,
      async run({ next, sleep, context }) {
        const { name, enabled, hangRate, latencyRate, latencyMs, failureRate, cause } = self.options
        counts.calls++
        if (!enabled) return next()
        // Always draw both numbers, so that changing one rate does not change which calls get the other faults.
        const [faultDraw, latencyDraw] = [random(), random()]
        if (faultDraw >= 1 - hangRate) {
          const aborted = new Promise((resolve) => context.signal.addEventListener('abort', resolve))
          recordFault('hangs', 'Hang')
          await aborted
        } else if (latencyDraw < latencyRate) {
          recordFault('delays', 'Latency')
          await sleep(latencyMs, { isWork: true })
        }
        if (faultDraw >= failureRate || context.signal.aborted) return next()
        recordFault('failures', 'Failure')
        return left(failed(cause ?? new Error(`Chaos "${name}" injected a failure`)))
      },
    }
  },
})

/**
 * Creates a fault injector whose options can be updated at run time.
 *
 * @param options The fault probabilities and the random seed.
 */
export const makeChaos: (options?: ChaosOptions) => Chaos = make

/**
 * Returns a decorator that injects failures, latency and hangs.
 *
 * @param chaos The fault injector, from `makeChaos`.
 */
export const withChaos: (chaos: Chaos) => Decorator<never> = decorate
