// The `RateLimit` and `RateLimit-Policy` fields of draft-ietf-httpapi-ratelimit-headers, from draft 7 on.
import { parseDictionary, parseList, type List, type Parameters } from 'structured-headers'
import type { QuotaReport } from './quota-report.ts'

/** The draft tells a client to ignore a malformed field. */
const parseOrIgnore = <A>(parse: (field: string) => A, field: string): A | undefined => {
  try {
    return parse(field)
  } catch {
    return undefined
  }
}

const toCount = (value: unknown): number | undefined =>
  typeof value === 'number' && value >= 0 ? value : undefined

const toMs = (seconds: unknown): number | undefined => toCount(seconds) && 1000 * (seconds as number)

const toParametersByName = (list: List = []): Map<string, Parameters> =>
  new Map(list.map(([name, parameters]) => [String(name as string), parameters]))

/** Draft 7 has one quota: `limit=100, remaining=50, reset=5`. */
const parseDraft7 = (field: string): QuotaReport[] => {
  const members = parseOrIgnore(parseDictionary, field)
  const [limit, remaining, reset] = ['limit', 'remaining', 'reset'].map((key) => members?.get(key)?.[0])
  return [
    {
      id: 'ratelimit',
      dimension: 'requests',
      limit: toCount(limit),
      remaining: toCount(remaining),
      resetMs: toMs(reset),
    },
  ]
}

/** Later drafts have a list: `"burst";r=50;t=30`, where draft 12 names the parameters `a` and `w`. */
export const parseIetfQuotas = (field: string, policyField: string): QuotaReport[] => {
  if (/^\w+=/.test(field)) return parseDraft7(field)
  const policies = toParametersByName(parseOrIgnore(parseList, policyField))
  return [...toParametersByName(parseOrIgnore(parseList, field))].flatMap(([name, parameters]) => {
    const policy = policies.get(name)
    const unit = String((policy?.get('qu') as string | undefined) ?? 'requests')
    // A quota of concurrent requests is not spent over time.
    if (unit === 'concurrent-requests') return []
    return {
      id: `ratelimit ${name}`,
      dimension: unit === 'content-bytes' ? 'contentBytes' : 'requests',
      limit: toCount(policy?.get('q')),
      remaining: toCount(parameters.get('r') ?? parameters.get('a')),
      resetMs: toMs(parameters.get('t') ?? parameters.get('w') ?? policy?.get('w')),
    }
  })
}
