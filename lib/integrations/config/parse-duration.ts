const MS_PER_UNIT: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
}

const AMOUNT = String.raw`(\d+(?:\.\d+)?)`
const WITH_UNIT = new RegExp(String.raw`^\+?${AMOUNT} ?(ns|us|ms|s|m|h|d)?$`)
const ISO_8601 = new RegExp(
  String.raw`^p(?=.)(?:${AMOUNT}d)?(?:t(?=.)(?:${AMOUNT}h)?(?:${AMOUNT}m)?(?:${AMOUNT}s)?)?$`,
)

// Rounds to 15 significant digits to remove floating-point error: 1.1 * 1000 is not exactly 1100.
const convertToMs = (amount = '0', unit = 'ms'): number =>
  Number((Number(amount) * MS_PER_UNIT[unit]!).toPrecision(15))

/**
 * Parses `text` such as `10s`, `500ms`, `PT10S`, `250` or `Infinity` to milliseconds. Returns `undefined` if
 * invalid.
 */
export const parseDuration = (text: string): number | undefined => {
  const lowerCase = text
    .trim()
    .toLowerCase()
    .replace(/(?<=\d)_(?=\d)/g, '')
  if (lowerCase === 'infinity') return Infinity
  const simple = WITH_UNIT.exec(lowerCase)
  if (simple) return convertToMs(simple[1], simple[2])
  const iso = ISO_8601.exec(lowerCase)
  return iso
    ? convertToMs(iso[1], 'd') +
        convertToMs(iso[2], 'h') +
        convertToMs(iso[3], 'm') +
        convertToMs(iso[4], 's')
    : undefined
}
