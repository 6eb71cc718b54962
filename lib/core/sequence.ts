/** A logical clock. It orders the creation of attempts, streams and non-idempotent operations. */
export const sequence = { last: 0 }
