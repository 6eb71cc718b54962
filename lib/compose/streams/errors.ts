import { getMessage } from '../../core/errors.ts'

/** The source of a stream threw after the first item. `cause` is the thrown value. */
export interface StreamBroken extends Error {
  readonly _tag: 'StreamBroken'
  readonly cause: unknown
}

/** The source of a stream returned no item for `idleMs`. */
export interface StreamIdle extends Error {
  readonly _tag: 'StreamIdle'
  readonly idleMs: number
}

export const createStreamBroken = (cause: unknown): StreamBroken =>
  Object.assign(new Error(`The source of the stream failed: ${getMessage(cause)}`), {
    name: 'StreamBroken',
    _tag: 'StreamBroken' as const,
    cause,
  })

export const createStreamIdle = (idleMs: number): StreamIdle =>
  Object.assign(new Error(`The source of the stream returned no item within idleMs (${idleMs})`), {
    name: 'StreamIdle',
    _tag: 'StreamIdle' as const,
    idleMs,
  })
