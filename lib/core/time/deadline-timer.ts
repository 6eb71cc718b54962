import { Timer } from './timer.ts'

/**
 * The timer of a timeout. Timers run before sockets are read, so after event-loop delay the response may have arrived
 * unread. This is enough time to read and decompress such responses.
 */
const MAX_GRACE_MS = 250

/** Calls `onExpire` at `startedAt + timeoutMs`. Returns `undefined` for a `timeoutMs` of `Infinity`. */
export const setDeadlineTimer = (
  timeoutMs: number,
  startedAt: number,
  onExpire: () => void,
): Timer | undefined =>
  timeoutMs === Infinity ? undefined : new Timer(timeoutMs, onExpire, startedAt, MAX_GRACE_MS)
