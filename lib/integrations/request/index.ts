export { runInRequest } from './request.ts'
export { invalidateRequestCache, withRequestCache } from './cache.ts'
export { requestLog, withRequestLog, type RequestLogEntry } from './log.ts'
export { makeRequestCollapser } from './collapser.ts'
