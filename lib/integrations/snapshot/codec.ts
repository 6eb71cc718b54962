import * as t from 'io-ts'
import { STATES, type CircuitState } from '../../decorators/circuit-breaker/state-machine.ts'
import { finiteDuration, integer, number, oneOf, type Rule } from '../../core/instance/options.ts'

/** Returns a codec for the values that an option rule allows. */
export const fromRule = <A>({ allowed, test }: Rule): t.Type<A> =>
  new t.Type<A>(
    allowed,
    (value): value is A => test(value),
    (value, context) => (test(value) ? t.success(value as A) : t.failure(value, context)),
    t.identity,
  )

const timeCodec = fromRule<number>(number(-1e15, 1e15, 'a time in ms'))
const countCodec = fromRule<number>(integer(0, 1e15))

export const outcomeCodec: t.Type<number> = fromRule(integer(0, 3))

/** The fields of a circuit that both a snapshot and Redis store. */
export const circuitFields = {
  state: fromRule<CircuitState>(oneOf(...STATES)),
  openings: countCodec,
  backoffMs: fromRule<number>(finiteDuration),
}

export const snapshotCodec = t.type({
  version: t.literal(1),
  origin: timeCodec,
  state: circuitFields.state,
  since: timeCodec,
  openings: circuitFields.openings,
  backoffMs: circuitFields.backoffMs,
  runs: t.array(t.tuple([timeCodec, outcomeCodec, countCodec])),
})
