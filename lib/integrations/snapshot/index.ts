export { restoreCircuitBreaker } from './restore.ts'
