import { expect } from 'chai'
import * as fc from 'fast-check'
import {
  parseQuotaHeaders,
  parseQuotaReset,
} from '../../../../lib/core/classification/quota/quota-headers.ts'
import { createArray } from '../../../support/tools.ts'

const DATE = 'Tue, 01 Jan 2030 00:00:00 GMT'
const EPOCH_SECONDS = Date.parse(DATE) / 1000

const createFamily = (template, limit, remaining, reset) =>
  Object.fromEntries(
    Object.entries({ limit, remaining, reset }).map(([member, value]) => [
      template.replace('*', member),
      value,
    ]),
  )

/** Returns `dimension remaining/limit resetMs` for each quota, with `bucket` if it is known to be one. */
const describeQuotas = (headers) =>
  parseQuotaHeaders(headers)
    .map(
      ({ dimension, remaining, limit, resetMs, isBucket }) =>
        `${dimension} ${remaining}/${limit} ${resetMs}${isBucket ? ' bucket' : ''}`,
    )
    .toSorted()

describe('parseQuotaHeaders', () => {
  const CASES = {
    'delta seconds': [createFamily('X-RateLimit-*', 100, 50, 30), ['requests 50/100 30000']],
    'epoch seconds': [createFamily('x-ratelimit-*', 100, 50, EPOCH_SECONDS + 30), ['requests 50/100 30000']],
    'epoch ms': [createFamily('x-rate-limit-*', 9, 5, 1000 * EPOCH_SECONDS + 30), ['requests 5/9 30']],
    'an ISO 8601 time': [
      createFamily('x-ratelimit-*', 9, 5, '2030-01-01T01:01+01:00'),
      ['requests 5/9 60000'],
    ],
    'draft 6': [createFamily('RateLimit-*', '100, 100;w=60', 50, 5), ['requests 50/100 5000']],
    'draft 7': [
      { ratelimit: 'limit=100, remaining=50, reset=5', 'ratelimit-policy': '100;w=10' },
      ['requests 50/100 5000'],
    ],
    'draft 8': [
      {
        ratelimit: '"burst"; r=50; t=30, "a,b;r=0";r=7',
        'ratelimit-policy': '"burst";q=100;w=60,"a,b;r=0";q=1000;w=86400',
      },
      ['requests 50/100 30000', 'requests 7/1000 86400000'],
    ],
    'the units of draft 10': [
      {
        ratelimit: '"a";r=5;t=1, "b";r=6;t=2',
        'ratelimit-policy': '"a";q=10;qu="content-bytes", "b";q=10;qu="concurrent-requests"',
      },
      ['contentBytes 5/10 1000'],
    ],
    'draft 12': [{ ratelimit: '"default";a=50;w=30' }, ['requests 50/undefined 30000']],
    'OpenAI and Groq': [
      {
        ...createFamily('x-ratelimit-*-requests', 1000, 999, '1m26.4s'),
        ...createFamily('x-ratelimit-*-tokens', 8000, 7923, '577ms'),
        ...createFamily('x-ratelimit-*-project-tokens', 9000, 10, '6m0s'),
      },
      ['requests 999/1000 86400 bucket', 'tokens 10/9000 360000 bucket', 'tokens 7923/8000 577 bucket'],
    ],
    Azure: [createFamily('x-ratelimit-*-tokens', 8000, 10, '300'), ['tokens 10/8000 300000']],
    Anthropic: [
      {
        ...createFamily('anthropic-ratelimit-requests-*', 50, 49, '2030-01-01T00:00:02Z'),
        ...createFamily('anthropic-ratelimit-input-tokens-*', 9000, 8000, '2030-01-01T00:00:03Z'),
        ...createFamily('anthropic-ratelimit-output-tokens-*', 2000, 1000, '2030-01-01T00:00:04Z'),
      },
      [
        'inputTokens 8000/9000 3000 bucket',
        'outputTokens 1000/2000 4000 bucket',
        'requests 49/50 2000 bucket',
      ],
    ],
    Discord: [
      { ...createFamily('x-ratelimit-*', 5, 1, `${EPOCH_SECONDS + 9}.5`), 'x-ratelimit-reset-after': '1.25' },
      ['requests 1/5 1250'],
    ],
    'the daily limit of X': [
      createFamily('x-user-limit-24hour-*', 25, 0, EPOCH_SECONDS + 9),
      ['requests 0/25 9000'],
    ],
    Shopify: [{ 'X-Shopify-Shop-Api-Call-Limit': '32/40' }, ['requests 8/40 16000 bucket']],
  }
  for (const [name, [fields, expected]] of Object.entries(CASES))
    it(`reads ${name}`, () => {
      for (const headers of [{ ...fields, date: DATE }, new Headers({ ...fields, date: DATE })])
        expect(describeQuotas(headers)).to.eql(expected)
    })

  it("reads GitHub's resource as the partition", () => {
    const headers = { ...createFamily('x-ratelimit-*', 30, 29, 60), 'x-ratelimit-resource': 'search' }
    expect(parseQuotaHeaders(headers)[0].partition).to.equal('search')
  })

  it('ignores malformed fields', () => {
    expect(describeQuotas({ ratelimit: '"a";r=0;t=', 'x-shopify-shop-api-call-limit': '3/0' })).to.eql([])
    expect(describeQuotas({ ratelimit: '"a";r=-1;t="5"' })).to.eql(['requests undefined/undefined undefined'])
    expect(describeQuotas(createFamily('x-ratelimit-*', '1e3', '-1', '2030-01-01T00:00:00'))).to.eql([
      'requests undefined/undefined undefined',
    ])
  })

  it('reads at most 16 quotas, and no header above 2048 characters', () => {
    const createField = (count) => createArray(count, (index) => `"q${index}";r=1`).join()
    expect([20, 300].map((count) => parseQuotaHeaders({ ratelimit: createField(count) }).length)).to.eql([
      16, 0,
    ])
  })

  it('returns only finite numbers from 0, for any text', () => {
    const text = fc.string({
      unit: fc.constantFrom(...'019.-e/;,="rtahms T:Z', '9'.repeat(400), '2030-01-01T'),
    })
    const names = ['ratelimit', 'ratelimit-policy', 'x-shopify-shop-api-call-limit', 'date'].concat(
      Object.keys(createFamily('x-ratelimit-*-tokens')),
    )
    const property = fc.property(fc.dictionary(fc.constantFrom(...names), text), (headers) => {
      const numbers = parseQuotaHeaders(headers).flatMap(({ limit, remaining, resetMs }) => [
        limit,
        remaining,
        resetMs,
      ])
      expect(numbers.filter((value) => value !== undefined && !(value >= 0 && value < Infinity))).to.eql([])
    })
    fc.assert(property, { seed: 1, numRuns: 2000 })
  })
})

describe('parseQuotaReset', () => {
  it('uses a reset without a count only if no quota is known to be spent', () => {
    const headers = { 'x-ratelimit-reset': '60' }
    expect(parseQuotaReset(headers)).to.equal(60_000)
    expect(parseQuotaReset({ ...headers, ...createFamily('x-ratelimit-*-tokens', 9, 0, '2s') })).to.equal(
      2000,
    )
  })
})
