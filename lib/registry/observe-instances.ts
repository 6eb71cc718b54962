import type { AnyInstance } from '../core/instance/instance.ts'
import type { Registry } from './registry.ts'

/**
 * Calls `attach` for each current and future instance of `registry`. The callback that `attach` returns runs
 * when that instance is removed.
 *
 * @returns A function that stops observing and runs the remaining detach callbacks.
 */
export const observeInstances = (
  registry: Registry<unknown>,
  attach: (instance: AnyInstance) => () => void,
): (() => void) => {
  const detachCallbacks = new Map(registry.instances().map((instance) => [instance, attach(instance)]))
  const unsubscribe = registry.subscribe((event) => {
    if (event._tag === 'Added') detachCallbacks.set(event.instance, attach(event.instance))
    if (event._tag !== 'Removed') return
    detachCallbacks.get(event.instance)?.()
    detachCallbacks.delete(event.instance)
  })
  return () => {
    unsubscribe()
    for (const detach of detachCallbacks.values()) detach()
    detachCallbacks.clear()
  }
}
