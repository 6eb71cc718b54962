import type { Either } from 'fp-ts/lib/Either.js'
import { closeResources } from '../../core/lifetime/resource-ownership.ts'
import { cancelled, type Cancelled, type Failed } from '../../core/errors.ts'
import type { Scope } from '../../core/execution/scope.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { runCall, getStep } from '../../core/execution/task.ts'
import type { CallOptions, Source } from '../../core/types.ts'

declare global {
  interface SymbolConstructor {
    // Identical to the declaration in RxJS, so that its `from` accepts these observables.
    readonly observable: symbol
  }
}

/** Receives either `next` followed by `complete`, or `error`. */
export interface Observer<E, A> {
  next?(value: A): void
  error?(error: E): void
  complete?(): void
}

/** A call as an observable of one value. RxJS's `from` accepts it. */
export interface Observable<E, A> {
  subscribe(observer?: Observer<E, A> | ((value: A) => void)): { unsubscribe(): void }
  [Symbol.observable](): Observable<E, A>
}

const notifyObserver = <E, A>(
  observer: Observer<E, A>,
  result: Either<E, A>,
  isSubscribed: () => boolean,
): void => {
  if (!isSubscribed()) return
  if (result._tag === 'Left')
    return observer.error ? observer.error(result.left) : logCallbackError(result.left)
  observer.next?.(result.right)
  if (isSubscribed()) observer.complete?.()
}

const createObservable = <E, A>(
  startCall: () => readonly [result: Promise<Either<E, A>>, stop?: () => void],
): Observable<E, A> => {
  const observable = {
    subscribe(observerOrNext: Observer<E, A> | ((value: A) => void) = {}) {
      const observer = typeof observerOrNext === 'function' ? { next: observerOrNext } : observerOrNext
      const [promise, cancelCall] = startCall()
      let isSubscribed = true
      let isSettled = false
      promise
        .then((result) => {
          isSettled = true
          notifyObserver(observer, result, () => isSubscribed)
        })
        .catch(logCallbackError)
      return {
        unsubscribe() {
          isSubscribed = false
          // RxJS unsubscribes after `complete`. Cancelling then would close a value that is an unread stream.
          if (!isSettled) cancelCall?.()
        },
      }
    },
    [Symbol.observable ?? '@@observable']: (): unknown => observable,
  }
  return observable as unknown as Observable<E, A>
}

/**
 * Creates a cold observable: each subscription runs the task, and unsubscribing cancels that call.
 * @param source The task to run.
 */
export const toObservable = <E = never, A = never>(
  source: Source<E, A>,
): Observable<E | Failed | Cancelled, A> => {
  const step = getStep(source)
  return createObservable(() => {
    // Cancel through the scope, because creating an AbortSignal costs many times more than the rest of a call.
    let callScope: Scope | undefined
    const result = runCall<E | Failed | Cancelled, A>((scope, done) => step((callScope = scope), done))
    const cancelCall = (): void => {
      callScope?.interrupt(cancelled('unsubscribed'))
      void result.then(closeResources)
    }
    return [result, cancelCall]
  })
}

/**
 * Creates a hot observable: the task starts immediately and runs once, and every subscriber receives its result.
 * @param source The task to run.
 * @param options The signal, timeout and priority of the call.
 */
export const observe = <E = never, A = never>(
  source: Source<E, A>,
  options?: CallOptions,
): Observable<E | Failed | Cancelled, A> => {
  const result = runCall(getStep(source), options)
  return createObservable(() => [result])
}
