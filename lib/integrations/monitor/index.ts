export { makeMonitor, type Monitor } from './monitor.ts'
export type { MonitorOptions } from './options.ts'
