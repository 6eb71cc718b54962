import { expect } from 'chai'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import { NO_LIMIT } from '../../../lib/decorators/rate-limiter/settings.ts'
import { decodeConfig, makeRegistry } from '../../../lib/integrations/config/index.ts'
import { getTag, resolveOk, useClock } from '../../support/tools.ts'
import { loadRegistry } from './tools.ts'

const TOKENS = { limitForPeriod: 1000, periodMs: 60_000 }
const API = 'resilience.ratelimiter.instances.api'

const decode = (document, env = {}) => {
  const config = decodeConfig(document, { env })
  if (config._tag === 'Left') throw new Error(config.left.message)
  return config.right
}
const getOptions = (document, env) => makeRegistry(decode(document, env)).rateLimiter('api').options
const getErrors = (document) => decodeConfig(document, { env: {} }).left.message.split('\n')

describe('quota keys in a config', () => {
  const files = {
    'nested.yml': `
      resilience:
        ratelimiter:
          instances:
            api:
              adaptive: true
              limits:
                inputTokens: { limitForPeriod: 1000, period: 1m }
              tenantWeights: { Gold: 3, acme.com: 0.5 }`,
    'dotted.yml': `
      resilience4j.ratelimiter.instances:
        api.limits.input-tokens: { limit-refresh-period: PT1M }
        api:
          adaptive: on
          limits.input-tokens.limit_for_period: 1_000
          tenant-weights.Gold: "3"
        api.tenant_weights: { "[acme.com]": 0.5 }`,
    'application.json': JSON.stringify({
      [API]: { adaptive: true, limits: { inputTokens: TOKENS }, tenantWeights: { Gold: 3, 'acme.com': 0.5 } },
    }),
    'application.properties': `
      ${API}.adaptive=true
      ${API}.limits.inputTokens.limitForPeriod=\${TOKEN_LIMIT:1000}
      ${API}.limits[input-tokens].period=1m
      ${API}.tenantWeights[Gold]=3
      ${API}.tenantWeights.acme.com=0.5`,
  }
  for (const [name, text] of Object.entries(files))
    it(`are read from ${name}`, async () => {
      const registry = await loadRegistry(text, {}, name)
      expect(registry.instances().map((instance) => instance.name)).to.eql(['api'])
      expect(registry.rateLimiter('api').options).to.deep.include({
        adaptive: true,
        limitForPeriod: NO_LIMIT,
        limits: { inputTokens: TOKENS },
        tenantWeights: { Gold: 3, 'acme.com': 0.5 },
      })
    })

  it('keep the case and characters of a tenant', async () => {
    const tenants = [
      '__proto__',
      'constructor',
      'a-B_c',
      'aBc',
      'period',
      '007',
      '1234567890123456789',
      'null',
    ]
    const yaml = `resilience.bulkhead.instances.api.tenantWeights: { ${tenants.map((tenant) => `${tenant}: 2`).join(', ')} }`
    const properties = tenants.map((tenant) => `resilience.bulkhead.instances.api.tenantWeights.${tenant}=2`)
    for (const registry of [
      await loadRegistry(yaml),
      await loadRegistry(properties.join('\n'), {}, 'a.properties'),
    ])
      expect(Object.entries(registry.bulkhead('api').options.tenantWeights)).to.eql(
        tenants.map((tenant) => [tenant, 2]),
      )
    const weights = { ' a. ': 2, 42: 3 }
    expect(
      getOptions({ [API]: { adaptive: true, tenantWeights: { ' a. ': 2 }, 'tenantWeights[42]': 3 } })
        .tenantWeights,
    ).to.eql(weights)
  })

  it('keep an underscore in a dimension', () =>
    expect(getOptions({ [API]: { 'limits.input_tokens': TOKENS } }).limits).to.eql({ input_tokens: TOKENS }))

  it('are inherited key by key', () => {
    const options = getOptions({
      'resilience.ratelimiter.configs': {
        default: { adaptive: true, tenantWeights: { gold: 3, silver: 2 } },
        llm: { 'limits.tokens.period': '1m' },
      },
      [API]: {
        baseConfig: 'llm',
        adaptive: false,
        'limits.tokens.limitForPeriod': 1000,
        'tenantWeights.gold': 5,
      },
    })
    expect(options).to.deep.include({
      adaptive: false,
      limits: { tokens: TOKENS },
      tenantWeights: { gold: 5, silver: 2 },
    })
  })

  it('are overridden by environment variables', () => {
    const options = getOptions(
      { [API]: { limits: { inputTokens: TOKENS }, tenantWeights: { 'Acme.com': 2 } } },
      {
        RESILIENCE_RATELIMITER_INSTANCES_API_LIMITS_INPUT_TOKENS_LIMIT_FOR_PERIOD: '7',
        RESILIENCE_RATELIMITER_INSTANCES_API_TENANT_WEIGHTS_ACME_COM: '4',
        RESILIENCE_RATELIMITER_INSTANCES_API_TENANTWEIGHTS_42: '5',
      },
    )
    expect(options).to.deep.include({
      limits: { inputTokens: { ...TOKENS, limitForPeriod: 7 } },
      tenantWeights: { 'Acme.com': 4, 42: 5 },
    })
  })

  it('leave an instance whose name contains one of them', () => {
    const registry = makeRegistry(
      decode(
        {
          'resilience.ratelimiter.configs.default': { limitForPeriod: 1, period: '1s' },
          'resilience.ratelimiter.instances': {
            limits: { limitForPeriod: 2 },
            'a.limits': { limitForPeriod: 3 },
            'b.limits.limitForPeriod': 4,
            'c.adaptive.limitForPeriod': 5,
            '[d.limits.search].limitForPeriod': 1,
          },
        },
        { RESILIENCE_RATELIMITER_INSTANCES_D_LIMITS_SEARCH_LIMITFORPERIOD: '6' },
      ),
    )
    expect(registry.instances().map(({ name, options }) => `${name} ${options.limitForPeriod}`)).to.eql([
      'limits 2',
      'a.limits 3',
      'b.limits 4',
      'c.adaptive 5',
      'd.limits.search 6',
    ])
  })

  const invalidSettings = [
    [{ adaptive: 'maybe' }, '.adaptive: must be true or false, but got "maybe"'],
    [{ limits: [TOKENS] }, '.limits: must be a mapping, but got a list'],
    [{ 'limits.tokens': 1000 }, '.limits.tokens: must be a mapping, but got 1000'],
    [{ 'limits.tokens.limitForPeriod': 5 }, ': is missing the required key limits.tokens.period'],
    [
      { 'limits.tokens': { ...TOKENS, limitForPeriod: 0 } },
      '.limits.tokens.limitForPeriod: must be a whole number from 1',
    ],
    [{ 'limits.tokens': { limitForPeriod: 1, period: 'soon' } }, '.limits.tokens.period: must be a duration'],
    [
      { 'limits.tokens': { limitForPeriod: 1, perod: 1 } },
      '.limits.tokens.perod: unknown key "perod"; did you mean period?',
    ],
    [{ 'limits.requests': TOKENS }, '.limits.requests: cannot limit requests: set limitForPeriod'],
    [
      { 'limits.__proto__': TOKENS },
      '.limits.__proto__: has the dimension "__proto__", which must be an identifier',
    ],
    [{ 'tenantWeights.gold': 0 }, '.tenantWeights.gold: must be a number from 0.001 to 1000000, but got 0'],
    [
      { 'tenantWeights.gold': { weight: 3 } },
      '.tenantWeights.gold: must be a number from 0.001 to 1000000, but got a mapping',
    ],
    [
      { adaptive: true, tenantWeight: { gold: 3 } },
      '.tenantWeight: unknown key "tenantWeight"; did you mean tenantWeights?',
    ],
    [
      { adaptive: true, 'tenantWeights.a': 1, tenantWeights: { a: 2 } },
      '.tenantWeights.a: conflicts with a different value',
    ],
  ]
  for (const [settings, message] of invalidSettings)
    it(`report ${JSON.stringify(settings)}`, () => {
      for (const path of [API, API.replace('resilience', 'resilience4j')]) {
        const errors = getErrors({ [path]: settings })
        expect(errors).to.have.length(1)
        expect(errors[0]).to.include(path + message)
      }
    })

  it('require complete dimensions in configs.default', () =>
    expect(getErrors({ 'resilience.ratelimiter.configs.default': { 'limits.tokens.period': '1m' } })).to.eql([
      'resilience.ratelimiter.configs.default: is missing the required key limits.tokens.limitForPeriod',
    ]))

  describe('under the resilience4j prefix', () => {
    const JAVA_API = 'resilience4j.ratelimiter.instances.api'

    it("apply Java's default limit only to a limiter with no other source of limits", () => {
      const getLimit = (settings, codeOptions) =>
        makeRegistry(decode({ [JAVA_API]: settings })).rateLimiter('api', codeOptions).options.limitForPeriod
      expect([
        getLimit({ adaptive: false, limit: 10, 'tenantWeights.gold': 3 }),
        getLimit({ adaptive: true }),
        getLimit({ 'limits.tokens': TOKENS }),
        getLimit({}, { adaptive: true }),
      ]).to.eql([50, NO_LIMIT, NO_LIMIT, NO_LIMIT])
    })

    it("do not complete an adaptive limiter's limit with Java's period", () =>
      expect(getErrors({ [JAVA_API]: { adaptive: true, limitForPeriod: 10 } }).join()).to.match(
        /api: .*period/,
      ))
  })

  describe('in a registry', () => {
    useClock()
    const createDocument = (limitForPeriod, tenantWeights = { gold: 3 }) => ({
      [API]: { limits: { tokens: { ...TOKENS, limitForPeriod } }, tenantWeights },
      'resilience.adaptivelimiter.instances.api': { tenantWeights },
    })

    it("reach a policy's parts, and keep their state on a reload", async () => {
      const registry = makeRegistry(decode(createDocument(1000)))
      const policy = registry.policy('api')
      const spendTokens = async (tokens) =>
        getTag(await R.withPolicy(policy)(resolveOk)({ cost: { tokens } }))
      expect(policy.parts.bulkhead.options.tenantWeights).to.eql({ gold: 3 })
      expect([await spendTokens(800), await spendTokens(800)]).to.eql(['Right', 'RateLimited'])
      registry.reload(decode(createDocument(1600)))
      expect([await spendTokens(800), await spendTokens(1)]).to.eql(['Right', 'RateLimited'])
    })

    it('update an instance only with the records that changed', () => {
      const registry = makeRegistry(decode(createDocument(1000)))
      const update = sinon.spy(registry.rateLimiter('api'), 'update')
      const withProto = JSON.parse('{ "gold": 3, "__proto__": 2 }')
      for (const weights of [{ gold: 3 }, withProto, { ...withProto }, {}])
        registry.reload(decode(createDocument(1000, weights)))
      expect(update.args).to.eql([[{ tenantWeights: withProto }], [{ tenantWeights: undefined }]])
    })

    it('do not conflict with equal records in code', () => {
      const registry = makeRegistry()
      const request = (gold) =>
        registry.rateLimiter('api', { limits: { tokens: { ...TOKENS } }, tenantWeights: { gold } })
      const update = sinon.spy(request(3), 'update')
      request(3)
      expect(registry.reload(decode(createDocument(1000)))._tag).to.equal('Right')
      expect(update.callCount).to.equal(0)
      expect(() => request(4)).to.throw('cannot set tenantWeights')
    })

    it('remove the limit on requests when a reload makes a limiter adaptive', () => {
      const registry = makeRegistry(decode({ 'resilience4j.ratelimiter.instances.api': {} }))
      const limiter = registry.rateLimiter('api')
      registry.reload(decode({ 'resilience4j.ratelimiter.instances.api.adaptive': true }))
      expect(limiter.metrics().available).to.equal(Infinity)
    })

    it('give every policy an adaptive limiter through configs.default', () => {
      const config = decode({
        'resilience.ratelimiter.configs.default.adaptive': true,
        'resilience.policy.configs.default.rateLimiter': true,
      })
      expect(makeRegistry(config).policy('any').parts.rateLimiter.options.adaptive).to.equal(true)
    })
  })
})
