import {
  makeCollapser,
  type BatchSource,
  type Collapser,
  type CollapserOptions,
} from '../../compose/collapser/collapser.ts'
import { createTask } from '../../core/execution/task.ts'
import { canShareInRequest, createRequestLocal } from './request.ts'

/**
 * Like `makeCollapser`, but a batch has the keys of one request only. Outside a request, each key is its own batch.
 * @param source Returns the source of a `Map` with the value of each key.
 * @param options The options of `makeCollapser`.
 */
export const makeRequestCollapser = <K, E = never, A = never>(
  source: BatchSource<K, E, A>,
  options?: CollapserOptions,
): Pick<Collapser<K, E, A>, 'get'> => {
  const settings = makeCollapser(source, options).options
  const getRequestCollapser = createRequestLocal(() => makeCollapser(source, settings))
  const getCollapser = (): Collapser<K, E, A> =>
    canShareInRequest() ? getRequestCollapser()! : makeCollapser(source)
  return { get: (key) => createTask((scope, done) => getCollapser().run(undefined, scope, done, key)) }
}
