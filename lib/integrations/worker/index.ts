export { makeWorkerPool, type WorkerPool } from './pool.ts'
export type { WorkerPoolOptions } from './options.ts'
