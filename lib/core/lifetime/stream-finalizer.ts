import { cancelled } from '../errors.ts'
import type { StreamHandle } from './stream-handle.ts'

let registry: FinalizationRegistry<StreamHandle> | undefined

/** Interrupts `handle` when `stream` is garbage collected: only then is an absent reader distinct from a slow one. */
export const closeWhenCollected = (stream: object, handle: StreamHandle): void => {
  if (typeof FinalizationRegistry === 'undefined') return
  registry ??= new FinalizationRegistry((collected) =>
    collected.interrupt(cancelled('The stream was garbage collected')),
  )
  registry.register(stream, handle)
}
