export {
  makeChaos,
  withChaos,
  type Chaos,
  type ChaosEvent,
  type ChaosMetrics,
  type ChaosOptions,
} from './chaos.ts'
export { scripted, type Scripted, type ScriptStep } from './scripted.ts'
