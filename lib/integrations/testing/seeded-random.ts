const SEED_MULTIPLIER = 0x2545f491
/** 2^32 divided by the golden ratio. */
const WEYL_INCREMENT = 0x9e3779b9
const FMIX_MULTIPLIER_1 = 0x85ebca6b
const FMIX_MULTIPLIER_2 = 0xc2b2ae35

/**
 * Returns a deterministic generator of numbers in [0, 1), by the SplitMix32 scheme: each call adds
 * `WEYL_INCREMENT` to a 32-bit counter and hashes it with MurmurHash3's finalizer (fmix32).
 *
 * @param seed An integer that selects the sequence.
 */
export const createSeededRandom = (seed: number): (() => number) => {
  let counter = Math.imul(seed, SEED_MULTIPLIER)
  return () => {
    let bits = (counter = (counter + WEYL_INCREMENT) | 0)
    bits = Math.imul(bits ^ (bits >>> 16), FMIX_MULTIPLIER_1)
    bits = Math.imul(bits ^ (bits >>> 13), FMIX_MULTIPLIER_2)
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32
  }
}
