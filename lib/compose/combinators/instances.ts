import type { Applicative2 } from 'fp-ts/lib/Applicative.js'
import type { Functor2 } from 'fp-ts/lib/Functor.js'
import type { Kind2 } from 'fp-ts/HKT.js'
import type { Monad2 } from 'fp-ts/lib/Monad.js'
import type { Cancelled, Failed } from '../../core/errors.ts'
import type { Guarded } from '../../core/types.ts'
import { of } from './sources.ts'
import { flatMap, map } from './transform.ts'
import { zipWith } from './traverse.ts'

const URI = 'resilience-ts/Task'

declare module 'fp-ts/HKT.js' {
  interface URItoKind2<E, A> {
    readonly [URI]: Guarded<E | Failed | Cancelled, A>
  }
}

type Task<E, A> = Kind2<typeof URI, E, A>

const mapTask = <E, A, B>(task: Task<E, A>, f: (value: A) => B): Task<E, B> => map(f)(task)

const chain = <E, A, B>(task: Task<E, A>, f: (value: A) => Task<E, B>): Task<E, B> => flatMap(f)(task)

const apPar = <E, A, B>(first: Task<E, (value: A) => B>, second: Task<E, A>): Task<E, B> =>
  zipWith(first, second, (f, value) => f(value))

const apSeq = <E, A, B>(first: Task<E, (value: A) => B>, second: Task<E, A>): Task<E, B> =>
  chain(first, (f) => mapTask(second, f))

/** The fp-ts Functor instance of tasks. */
export const Functor: Functor2<typeof URI> = { URI, map: mapTask }

/** The fp-ts Applicative instance that runs tasks concurrently. The first error cancels the other tasks. */
export const ApplicativePar: Applicative2<typeof URI> = { URI, map: mapTask, of, ap: apPar }

/** The fp-ts Applicative instance that starts each task after the previous one has succeeded. */
export const ApplicativeSeq: Applicative2<typeof URI> = { URI, map: mapTask, of, ap: apSeq }

/** The fp-ts Monad instance of tasks. Its `ap` runs tasks concurrently, like that of TaskEither. */
export const Monad: Monad2<typeof URI> = { URI, map: mapTask, of, ap: apPar, chain }
