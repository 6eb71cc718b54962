import { getHeader, parseDurationMs } from '../retry-after.ts'
import type { ThirdPartyError } from '../types.ts'
import { parseIetfQuotas } from './ietf-quotas.ts'
import type { QuotaReport } from './quota-report.ts'
import { parseResetTime } from './reset-time.ts'

/** Further quotas of one response are ignored. */
export const MAX_QUOTAS = 16
/** A header with a longer name or value is ignored. */
const MAX_LENGTH = { name: 128, value: 2048 }

const QUOTA_HEADER = /rate-?limit|-limit-24hour-|^x-shopify-shop-api-call-limit$/
/** A family of headers has one name for each of `limit`, `remaining` and `reset`. */
const FAMILY_MEMBER = /^(?!.*-reset-after$)(.*limit-(?:.+-)?)(?:remaining|reset)(-.+)?$/
/** Shopify's bucket leaks a twentieth of its size each second, on every plan. */
const SHOPIFY_DRAIN_MS = 20_000

/** Returns the quota headers by their lower-case names. */
const collectQuotaHeaders = (headers: ThirdPartyError): Map<string, string> => {
  const names = typeof headers.keys === 'function' ? (headers as Headers).keys() : Object.keys(headers)
  const fields = new Map<string, string>()
  for (const spelling of names) {
    const name = spelling.toLowerCase()
    const value = name.length <= MAX_LENGTH.name && QUOTA_HEADER.test(name) ? getHeader(headers, name) : ''
    if (value !== '' && value.length <= MAX_LENGTH.value) fields.set(name, value)
  }
  return fields
}

/** Envoy and early drafts follow the limit with a list of policies. */
const parseCount = (text = ''): number | undefined => parseDurationMs(text.split(/[,;]/, 1)[0]!, 1)

const getDimension = (name: string): string =>
  name.includes('tokens') ? (/(in|out)put/.exec(name)?.[0].concat('Tokens') ?? 'tokens') : 'requests'

const parseFamily = (
  fields: Map<string, string>,
  prefix: string,
  suffix: string,
  headers: ThirdPartyError,
): QuotaReport => {
  const getField = (member: string): string | undefined => fields.get(prefix + member + suffix)
  // Discord sends both forms of the reset.
  const reset = getField('reset-after') ?? getField('reset') ?? ''
  return {
    id: prefix + suffix,
    dimension: getDimension(prefix + suffix),
    limit: parseCount(getField('limit')),
    remaining: parseCount(getField('remaining')),
    ...parseResetTime(reset, headers),
    // OpenAI and Groq send a duration with a unit. Azure, which has the same names and fixed windows, sends none.
    isBucket: prefix.startsWith('anthropic-') || (suffix !== '' && reset.endsWith('s')),
    // The names are GitHub's and Discord's.
    partition: getField('resource') ?? getField('bucket'),
  }
}

/** Parses `used/size`. */
const parseShopifyQuota = (field = ''): QuotaReport[] => {
  const [used, limit] = field.split('/', 2).map(parseCount)
  if (used === undefined || !limit) return []
  const [remaining, resetMs] = [Math.max(0, limit - used), (SHOPIFY_DRAIN_MS * used) / limit]
  return [{ id: 'shopify', dimension: 'requests', limit, remaining, resetMs, isBucket: true }]
}

/** Returns the quotas that `headers` report, in any supported format. A malformed field is `undefined`. */
export const parseQuotaHeaders = (headers: ThirdPartyError): QuotaReport[] => {
  const fields = collectQuotaHeaders(headers)
  const families = new Map<string, QuotaReport>()
  for (const name of fields.keys()) {
    const [, prefix, suffix = ''] = FAMILY_MEMBER.exec(name) ?? []
    if (prefix && families.size < MAX_QUOTAS)
      families.getOrInsertComputed(prefix + suffix, () => parseFamily(fields, prefix, suffix, headers))
  }
  const ietfField = fields.get('ratelimit')
  return [
    ...families.values(),
    ...(ietfField ? parseIetfQuotas(ietfField, fields.get('ratelimit-policy') ?? '') : []),
    ...parseShopifyQuota(fields.get('x-shopify-shop-api-call-limit')),
  ].slice(0, MAX_QUOTAS)
}

/** Returns the ms until the last spent quota resets. If none is known to be spent, one without a count may be. */
export const parseQuotaReset = (headers: ThirdPartyError | undefined): number | undefined => {
  const quotas = headers ? parseQuotaHeaders(headers).filter(({ resetMs }) => resetMs !== undefined) : []
  const spentCount = quotas.some(({ remaining }) => remaining === 0) ? 0 : undefined
  const delaysMs = quotas.filter(({ remaining }) => remaining === spentCount).map(({ resetMs }) => resetMs!)
  return delaysMs.length > 0 ? Math.max(...delaysMs) : undefined
}
