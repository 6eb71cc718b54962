export { guardServer, type ServerGuard, type ServerGuardEvent, type ServerGuardMetrics } from './guard.ts'
export type { ServerGuardOptions } from './options.ts'
export { callOptionsOf } from './call-options.ts'
export { statusOf, type Status } from './status.ts'
