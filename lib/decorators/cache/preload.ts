import type { Either } from 'fp-ts/lib/Either.js'
import { isSuccess } from '../../core/classification/classify-result.ts'
import { fanOutSchema, type FanOutOptions } from '../../core/concurrency/fan-out.ts'
import { failed, type Failed } from '../../core/errors.ts'
import { resolveOptions } from '../../core/instance/options.ts'
import { StarvationDetector } from '../../core/time/starvation-detector.ts'
import { setTimer } from '../../core/time/timer.ts'

/** Calls `loadKey` for each of `keys`, with at most `concurrency` at a time. Returns the error of each key that failed. */
export const preloadKeys = async <K, E>(
  keys: Iterable<K>,
  loadKey: (key: K) => Promise<Either<E, unknown>>,
  options: FanOutOptions,
): Promise<ReadonlyMap<K, E | Failed>> => {
  const errors = new Map<K, E | Failed>()
  const starvationDetector = new StarvationDetector()
  const { concurrency } = resolveOptions(fanOutSchema, options)
  const keyList = [...keys]
  const remainingKeys = keyList.values()
  const runWorker = async (): Promise<void> => {
    for (const key of remainingKeys) {
      if (starvationDetector.shouldYield()) await new Promise<void>((resume) => setTimer(0, resume))
      const result = await loadKey(key)
      if (!isSuccess(result)) errors.set(key, result._tag === 'Left' ? result.left : failed(result.right))
    }
  }
  await Promise.all(keyList.slice(0, concurrency).map(runWorker))
  return errors
}
