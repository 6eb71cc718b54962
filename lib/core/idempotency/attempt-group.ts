import { sequence } from '../sequence.ts'
import { lastUntrackedOperation } from './context-fallback.ts'

/** The identity of one attempt of a retry or hedge. */
export class AttemptToken {
  declare readonly group: AttemptGroup
  readonly sequenceNumber: number = ++sequence.last
  /** Set when another attempt replaces this one. It can then start no non-idempotent operation. */
  isRevoked = false
  /** Set if the attempt of a call with `waitForReady` met an outage. It then does not count toward `maxAttempts`. */
  isInOutage = false
  /** The earlier attempts of a retry that count toward `maxAttempts`. Undefined in any other group. */
  declare readonly failureCount: number | undefined

  constructor(group: AttemptGroup, failureCount?: number) {
    this.group = group
    this.failureCount = failureCount
  }

  revoke(): void {
    this.isRevoked = this.group.hasReplacedAttempt = true
  }
}

/** The attempts of one call through a retry or hedge. At most one of them starts non-idempotent operations. */
export class AttemptGroup {
  readonly #sequenceNumber = sequence.last

  /** The attempt of the next enclosing retry or hedge. A shared execution or a release has its own rule instead. */
  declare outer: AttemptToken | undefined
  /** The attempt that has started the operations. */
  owner: AttemptToken | undefined
  /** The started operations that may have had an effect. */
  operationCount = 0
  hasEnded = false
  hasReplacedAttempt = false
  /** Set by a hedge until its call ends. */
  declare onOperationStart: (() => void) | undefined
  /** The retry budget that a success of this call deposits tokens in, unless an inner group has deposited. */
  declare budget: unknown

  constructor(outer?: AttemptToken, budget?: unknown) {
    this.outer = findRelevantToken(outer)
    this.budget = budget
  }

  /** Whether another attempt could repeat a non-idempotent operation. */
  get hasStartedOperation(): boolean {
    return this.operationCount > 0 || lastUntrackedOperation > this.#sequenceNumber
  }

  /** Whether the group still restricts operations. After its end, that needs remaining work of several attempts. */
  isRelevant(): boolean {
    return !this.hasEnded || this.hasReplacedAttempt
  }

  end(): void {
    this.hasEnded = true
    // Unlinks ended attempts, or a polling loop would retain the token of every round. The operations of this group then
    // no longer count for such an attempt, so it becomes the owner of its group now.
    while (
      this.outer?.group.hasEnded &&
      !this.outer.isRevoked &&
      (this.outer.group.owner ??= this.outer) === this.outer
    )
      this.outer = this.outer.group.outer
  }
}

export const findRelevantToken = (from: AttemptToken | undefined): AttemptToken | undefined => {
  let token = from
  while (token && !token.group.isRelevant()) token = token.group.outer
  return token
}

/** Returns the tokens of the retries and hedges around a call, innermost first. */
export const getEnclosingTokens = (from: AttemptToken | undefined): AttemptToken[] => {
  const tokens: AttemptToken[] = []
  for (let token = findRelevantToken(from); token; token = findRelevantToken(token.group.outer))
    tokens.push(token)
  return tokens
}

/** Whether `token` is `ancestor` or nested in it. Every token is within `undefined`. */
export const isWithinAttempt = (
  token: AttemptToken | undefined,
  ancestor: AttemptToken | undefined,
): boolean => {
  let node = token
  while (node && node !== ancestor) node = node.group.outer
  return node === ancestor
}
