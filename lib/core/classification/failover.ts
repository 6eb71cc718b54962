import { getCauseChain, isObject } from '../errors.ts'
import { markReaders, type Failover } from '../result-marks.ts'
import { getContent, type Result } from '../result.ts'
import { sequence } from '../sequence.ts'

/**
 * Keyed by a result and its causes, so that an entry reaches outer layers across user code, but never applies to the
 * failure of another dependency. The number is a sequence number: a client may throw one error object many times.
 */
const failovers = new WeakMap<object, [number, Failover]>()
let lastSequenceNumber = 0

export const attachFailover = (result: Result, failover: Failover): void => {
  markReaders.findFailover = findFailover
  lastSequenceNumber = ++sequence.last
  for (const subject of [result, ...getCauseChain(getContent(result))])
    if (isObject(subject)) failovers.set(subject, [lastSequenceNumber, failover])
}

/** Call when `replacement` is another form of the error in `result`. */
export const copyFailover = (result: Result, replacement: Result): void => {
  const entry = failovers.get(result) ?? failovers.get(getContent(result) as object)
  if (entry) failovers.set(replacement, entry)
}

/** Returns the failover that was attached to `result`, or to an error in it, after `sequenceNumber`. */
export const findFailover = (result: Result, sequenceNumber: number): Failover | undefined =>
  lastSequenceNumber > sequenceNumber
    ? [result, ...getCauseChain(getContent(result))]
        .map((subject) => failovers.get(subject as object))
        .find((entry) => entry && entry[0] > sequenceNumber)?.[1]
    : undefined
