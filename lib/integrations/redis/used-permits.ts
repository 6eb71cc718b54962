import { now } from '../../core/time/clock.ts'

const BUCKETS_PER_PERIOD = 100
/** Above this, the confirmed entries of a bucket are merged. After a partial loss, all of such an entry is written back. */
const MAX_EXACT_ENTRIES = 128

interface Entry {
  readonly createdAt: number
  expiresAt: number
  permits: number
  /** The sequence number of the first command that records these permits in Redis. */
  sequence: number
}

/** The part of a `TAKE` command that keeps Redis up to date with one replica. */
export interface WriteBack {
  readonly sequence: number
  /** The sequence number that Redis must have applied, or 0 if its keys may have expired. */
  readonly expectedSequence: number
  /** The permits that Redis has not confirmed, as "sequence ttlMs count" triples. */
  readonly permits: string
  /** The earliest time at which the keys can expire after this command. */
  readonly retainedUntil: number
}

/**
 * The permits that one replica has used in the last period. Redis acknowledges commands cumulatively, as TCP does, and
 * each command carries all unacknowledged permits. So a permit is recorded once, and again only if Redis has lost it.
 */
export class UsedPermits {
  /** The number of permits, as of the last call of another method. */
  size = 0
  readonly #entries: Entry[] = []
  #lastSequence = 0
  #confirmedSequence = 0
  #retainedUntil = 0
  /** The last command that was sent before a loss was detected. */
  #lastSequenceBeforeLoss = 0

  /** Whether this replica has unexpired permits or state in Redis, which Redis may lack. */
  get needsWriteBack(): boolean {
    return now() < Math.max(this.#retainedUntil, this.#entries.at(-1)?.expiresAt ?? 0)
  }

  /** Whether Redis has lost data since the command with `sequence` was sent. */
  precedesLoss(sequence: number): boolean {
    return sequence <= this.#lastSequenceBeforeLoss
  }

  /** Records a use of permits that the command with `sequence` has granted, or by default of the local quota. */
  recordUse(permits: number, periodMs: number, sequence: number = this.#lastSequence + 1): Entry {
    const [time, last] = [now(), this.#entries.at(-1)]
    const expiresAt = time + periodMs
    const isConfirmed = sequence <= this.#confirmedSequence
    if (isConfirmed) this.#retainedUntil = Math.max(this.#retainedUntil, expiresAt)
    this.size += permits
    const canMerge =
      last &&
      time - last.createdAt < periodMs / BUCKETS_PER_PERIOD &&
      (last.sequence === sequence ||
        (isConfirmed && last.sequence <= this.#confirmedSequence && this.#entries.length > MAX_EXACT_ENTRIES))
    if (canMerge) {
      last.expiresAt = expiresAt
      last.permits += permits
      last.sequence = Math.max(last.sequence, sequence)
      return last
    }
    const entry = { createdAt: time, expiresAt, permits, sequence }
    this.#expireEntries(time)
    this.#entries.push(entry)
    return entry
  }

  /** Removes `permits` from an entry of `recordUse`. Returns `false` if that has expired. */
  refund(entry: Entry, permits: number): boolean {
    if (entry.expiresAt <= now()) return false
    entry.permits -= permits
    this.size -= permits
    return true
  }

  createWriteBack(periodMs: number): WriteBack {
    const time = now()
    this.#expireEntries(time)
    return {
      sequence: ++this.#lastSequence,
      expectedSequence: time < this.#retainedUntil ? this.#confirmedSequence : 0,
      permits: this.#entries
        .filter(({ sequence }) => sequence > this.#confirmedSequence)
        .map(({ sequence, expiresAt, permits }) => `${sequence} ${expiresAt - time} ${permits} `)
        .join(''),
      retainedUntil: time + periodMs,
    }
  }

  /**
   * Applies the reply to a command, and returns whether it is the first to show a loss.
   * @param appliedSequence The last sequence number that Redis had applied before the command.
   */
  acknowledge({ sequence, expectedSequence, retainedUntil }: WriteBack, appliedSequence: number): boolean {
    if (this.precedesLoss(sequence)) return false
    if (appliedSequence < expectedSequence) {
      this.#confirmedSequence = appliedSequence
      this.#lastSequenceBeforeLoss = this.#lastSequence
      return true
    }
    this.#confirmedSequence = Math.max(this.#confirmedSequence, sequence)
    this.#retainedUntil = Math.max(this.#retainedUntil, retainedUntil)
    return false
  }

  #expireEntries(time: number): void {
    while (this.#entries[0] && this.#entries[0].expiresAt <= time) this.size -= this.#entries.shift()!.permits
  }
}
