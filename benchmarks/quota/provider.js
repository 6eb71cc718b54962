// A simulated provider with a quota. Its clock is `now`, which starts at `EPOCH_MS` on the server.
import { now, schedule } from '../outage/clock.js'

export const EPOCH_MS = Date.UTC(2030, 0, 1)

/** Each algorithm returns a function that takes one permit at `time`, under the current `limit`. */
const ALGORITHMS = {
  'aligned window': (periodMs) => createWindow((time) => (Math.floor(time / periodMs) + 1) * periodMs),
  'window from the first request': (periodMs) => createWindow((time) => time + periodMs),
  'token bucket'(periodMs) {
    let [used, updatedAt] = [0, 0]
    return (limit, time) => {
      const msPerPermit = periodMs / limit
      used = Math.max(0, Math.min(limit, used) - (time - updatedAt) / msPerPermit)
      updatedAt = time
      const isAccepted = used + 1 <= limit
      if (isAccepted) used++
      const retryMs = (used + 1 - limit) * msPerPermit
      return { isAccepted, remaining: Math.floor(limit - used), resetMs: used * msPerPermit, retryMs }
    }
  },
}

const createWindow = (getEnd) => {
  let [used, endsAt] = [0, -Infinity]
  return (limit, time) => {
    if (time >= endsAt) [used, endsAt] = [0, getEnd(time)]
    const isAccepted = used < limit
    if (isAccepted) used++
    return {
      isAccepted,
      remaining: Math.max(0, limit - used),
      resetMs: endsAt - time,
      retryMs: endsAt - time,
    }
  }
}

export const ALGORITHM_NAMES = Object.keys(ALGORITHMS)

const toSeconds = (ms) => Math.ceil(ms / 1000)

const createLegacyHeaders = (limit, remaining, reset) => ({
  'x-ratelimit-limit': limit,
  'x-ratelimit-remaining': remaining,
  'x-ratelimit-reset': reset,
})

export const HEADER_FORMATS = {
  epoch: ({ limit, remaining, resetMs }) =>
    createLegacyHeaders(limit, remaining, toSeconds(EPOCH_MS + now() + resetMs)),
  delta: ({ limit, remaining, resetMs }) => createLegacyHeaders(limit, remaining, toSeconds(resetMs)),
  ietf: ({ limit, remaining, resetMs, periodMs }) => ({
    ratelimit: `"default";r=${remaining};t=${toSeconds(resetMs)}`,
    'ratelimit-policy': `"default";q=${limit};w=${periodMs / 1000}`,
  }),
  openai: ({ limit, remaining, resetMs }) => ({
    'x-ratelimit-limit-requests': limit,
    'x-ratelimit-remaining-requests': remaining,
    'x-ratelimit-reset-requests': `${(resetMs / 1000).toFixed(3)}s`,
  }),
}

/** `send` resolves to a status and headers. `takePermit` is the request of another client. */
export const createProvider = (scenario, getLimit, random) => {
  const { algorithm, periodMs, format, hasRetryAfter, latencyMs } = scenario
  const take = ALGORITHMS[algorithm](periodMs)
  const counts = { accepted: 0, sent: 0, throttled: 0 }
  const drawOneWayMs = () => latencyMs * (0.25 - 0.25 * Math.log(1 - random()))
  const takePermit = () => {
    const limit = getLimit()
    const state = { ...take(limit, now()), limit, periodMs }
    if (state.isAccepted) counts.accepted++
    return state
  }
  const handleRequest = () => {
    const state = takePermit()
    const headers = { date: new Date(EPOCH_MS + now()).toUTCString(), ...HEADER_FORMATS[format]?.(state) }
    counts.sent++
    if (state.isAccepted) return { status: 200, headers }
    counts.throttled++
    if (hasRetryAfter) headers['retry-after'] = toSeconds(state.retryMs)
    return { status: 429, headers }
  }
  const send = () =>
    new Promise((resolve) =>
      schedule(drawOneWayMs(), () => {
        const response = handleRequest()
        schedule(drawOneWayMs(), () => resolve(response))
      }),
    )
  return { send, takePermit, counts }
}
