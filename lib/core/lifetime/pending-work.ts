import type { PendingWork, Scope } from '../execution/scope.ts'

export const getPendingWork = (owner: Scope): PendingWork =>
  (owner.pendingWork ??= { orphanCount: 0, listeners: [] })

/** Counts an orphan in `owner` and its ancestors, until `settleOrphan`. */
export const addOrphan = (owner: Scope): void => {
  let node: Scope | undefined = owner
  while (node && getPendingWork(node).orphanCount++ === 0) node = node.parent
}

export const settleOrphan = (owner: Scope): void => {
  for (let node: Scope | undefined = owner; node; node = node.parent) {
    const pendingWork = node.pendingWork!
    if (--pendingWork.orphanCount > 0) return
    for (const listener of pendingWork.listeners.splice(0)) listener()
  }
}

/** Counts `work`, which must not reject, as an orphan of `owner` until it resolves. */
export const trackPendingWork = (owner: Scope, work: Promise<unknown>): Promise<void> => {
  addOrphan(owner)
  return work.then(() => settleOrphan(owner))
}

/** Calls `next` once the streams of `owner` have ended. Until then, `signal` also closes them for a late reader. */
export const afterStreams = ({ pendingWork }: Scope, next: () => void, signal?: AbortSignal): void =>
  pendingWork?.streams ? pendingWork.streams.onEnded(next, signal) : next()

export const hasPendingWork = ({ pendingWork }: Scope): boolean =>
  Boolean(pendingWork?.orphanCount || pendingWork?.streams?.size)

/** Calls `next` once the streams of `owner` have ended and its orphans have settled. */
export const onPendingWorkSettled = (owner: Scope, next: () => void): void =>
  afterStreams(owner, () =>
    owner.pendingWork?.orphanCount ? owner.pendingWork.listeners.push(next) : next(),
  )
