// A store for virtual time. It adds up windows as the Redis script does, and each message takes `LATENCY_MS`.
import { Instance } from '../../dist/esm/core/instance/instance.js'
import { SUM_FIELDS } from '../../dist/esm/integrations/redis/redis-pool-backend.js'
import { sum } from '../report.js'
import { now, schedule } from './clock.js'

const LATENCY_MS = 1
const RETAINED_WINDOWS = 100

const sendMessage = () => new Promise((resolve) => schedule(LATENCY_MS, resolve))

const addSummary = (total, summary) => {
  for (const name of SUM_FIELDS) total[name] += summary[name]
  for (const [index, count] of summary.arrivalCounts.entries()) total.arrivalCounts[index] += count
  total.minLatencyMs = Math.min(total.minLatencyMs, summary.minLatencyMs)
  return total
}

/** Returns a store for the replicas of one adaptive limiter. */
export const createMemoryStore = () => {
  const windows = []
  const replicas = []
  let [openWindow, openedAt] = [undefined, now()]
  const closeWindow = () => {
    const liveReplicas = replicas.filter(({ expiresAt }) => expiresAt > now())
    const runningCount = sum(liveReplicas.map((replica) => replica.runningCount))
    windows.push({
      ...openWindow,
      runningCount,
      replicaCount: liveReplicas.length,
      durationMs: now() - openedAt,
    })
    openWindow = undefined
    openedAt = now()
  }
  const createBackend = () => {
    const replica = { cursor: -Infinity }
    replicas.push(replica)
    return {
      async exchange(summary, { windowMs, ttlMs }) {
        await sendMessage()
        replica.runningCount = summary.runningCount
        replica.expiresAt = now() + ttlMs
        openWindow = openWindow ? addSummary(openWindow, summary) : summary
        if (now() - openedAt >= windowMs) closeWindow()
        const firstIndex = Math.max(0, replica.cursor, windows.length - RETAINED_WINDOWS)
        const update = { windows: windows.slice(firstIndex), hasGap: firstIndex !== replica.cursor }
        replica.cursor = windows.length
        await sendMessage()
        return update
      },
    }
  }
  const store = new Instance({ kind: 'RedisStore', fields: {} }, {})
  return Object.assign(store, { backends: { AdaptiveLimiter: createBackend } })
}
