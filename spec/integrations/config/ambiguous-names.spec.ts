import { expect } from 'chai'
import * as R from '../../../lib/index.ts'
import { NO_LIMIT } from '../../../lib/decorators/rate-limiter/settings.ts'
import { decodeConfig, makeRegistry } from '../../../lib/integrations/config/index.ts'
import { getTag, resolveOk, useClock } from '../../support/tools.ts'
import { loadRegistry } from './tools.ts'

const SEARCH = { limitForPeriod: 5, periodMs: 2000 }
const SEARCH_KEYS = { 'api.limits.search.limit-for-period': 5, 'api.limits.search.period': '2s' }
const API_KEYS = { 'api.limitForPeriod': 100, 'api.period': '1s' }

const createRegistry = (document, env = {}) => {
  const config = decodeConfig(document, { env })
  if (config._tag === 'Left') throw new Error(config.left.message)
  return makeRegistry(config.right)
}
const getNames = (registry) => registry.instances().map(({ name }) => name)

for (const prefix of ['resilience', 'resilience4j'])
  describe(`a name that contains a quota key, under ${prefix}`, () => {
    const createLimiters = (instances, configs = {}, env = {}) =>
      createRegistry({ [`${prefix}.ratelimiter`]: { instances, configs } }, env)

    for (const name of [
      'api.limits',
      'api.limits.search',
      'api.limits.requests',
      'api.limits.2024',
      'api.limits.v2.search',
      'api.tenantWeights',
      'api.tenant-weights.search',
      'api.adaptive',
    ])
      it(`is the instance ${name} in every notation`, () => {
        const settings = { limitForPeriod: 5, period: '2s' }
        for (const registry of [
          createLimiters({ [name]: settings }),
          createLimiters({ [`${name}.limit-for-period`]: 5, [`${name}.period`]: '2s' }),
          createLimiters({ [`${name}.period`]: '2s' }, { default: { limitForPeriod: 5 } }),
          createLimiters({ [name]: { ...settings, timeoutDuration: '1s' } }),
          createLimiters({ [`${name}.baseConfig`]: name }, { [name]: settings }),
          createLimiters({ [name]: {} }, { default: settings }),
          createLimiters({ [name]: null }, { default: settings }),
        ]) {
          expect(getNames(registry)).to.eql([name])
          expect(registry.rateLimiter(name).options).to.include({ ...SEARCH, limits: undefined })
        }
      })

    it('is an instance in the other sections', () => {
      const registry = createRegistry({
        [prefix]: {
          'bulkhead.instances': { 'a.tenantWeights.maxConcurrentCalls': 3, 'b.maxWaitTime': null },
          'adaptivelimiter.instances.c.tenantWeights': { maxQueueSize: 3 },
        },
      })
      expect(getNames(registry)).to.have.members(['a.tenantWeights', 'b.maxWaitTime', 'c.tenantWeights'])
    })

    it('is both an instance and a dimension if its owner is listed, in any order', () => {
      for (const instances of [
        { ...API_KEYS, ...SEARCH_KEYS },
        { ...SEARCH_KEYS, ...API_KEYS },
      ]) {
        const registry = createLimiters(instances)
        expect(getNames(registry)).to.have.members(['api', 'api.limits.search'])
        expect(registry.rateLimiter('api.limits.search').options).to.include(SEARCH)
        expect(registry.rateLimiter('api').options).to.deep.include({
          limitForPeriod: 100,
          limits: { search: SEARCH },
        })
      }
    })

    it('adds no dimension that is incomplete or has another setting', () => {
      for (const keys of [
        { 'api.limits.search.period': '2s' },
        { ...SEARCH_KEYS, 'api.limits.search.maxWait': 1 },
      ]) {
        const registry = createLimiters({ ...API_KEYS, ...keys }, { default: { limitForPeriod: 5 } })
        expect(getNames(registry)).to.eql(['api', 'api.limits.search'])
        expect(registry.rateLimiter('api').options.limits).to.equal(undefined)
      }
    })

    it('is only a dimension if it is nested or in brackets', () => {
      for (const instances of [
        { api: { 'limits.search': SEARCH } },
        { 'api.limits': { search: SEARCH } },
        { 'api.limits[search].limitForPeriod': 5, 'api.limits[search].period': '2s' },
      ]) {
        const registry = createLimiters(instances)
        expect(getNames(registry)).to.eql(['api'])
        expect(registry.rateLimiter('api').options).to.deep.include({
          limitForPeriod: NO_LIMIT,
          limits: { search: SEARCH },
        })
      }
    })

    it('is a dimension of a config that is inherited', () => {
      const configs = {
        'default.limits.search.period': '2s',
        'llm.limits.search.limitForPeriod': 5,
        'llm.baseConfig': 'default',
      }
      const registry = createLimiters({ api: { baseConfig: 'llm', adaptive: true } }, configs)
      expect(registry.rateLimiter('api').options.limits).to.eql({ search: SEARCH })
      expect(createLimiters(API_KEYS, configs).rateLimiter('api').options.limits).to.equal(undefined)
    })

    it('gets an environment variable in both readings', () => {
      const env = { [`${prefix}_RATELIMITER_INSTANCES_API_LIMITS_SEARCH_LIMITFORPERIOD`]: '7' }
      const registry = createLimiters({ ...API_KEYS, ...SEARCH_KEYS }, {}, env)
      expect(registry.rateLimiter('api.limits.search').options.limitForPeriod).to.equal(7)
      expect(registry.rateLimiter('api').options.limits.search.limitForPeriod).to.equal(7)
    })

    it('is created by environment variables', () => {
      const variable = `${prefix}_RATELIMITER_INSTANCES_API_LIMITS_SEARCH`
      const env = { [`${variable}_LIMITFORPERIOD`]: '5', [`${variable}_PERIOD`]: '2s' }
      expect(getNames(createLimiters({}, {}, env))).to.eql(['api-limits-search'])
      expect(getNames(createLimiters({}, { 'default.limits.search': SEARCH }, env))).to.eql([
        'api-limits-search',
      ])
      const registry = createLimiters(API_KEYS, {}, env)
      expect(registry.rateLimiter('api-limits-search').options).to.include(SEARCH)
      expect(registry.rateLimiter('api').options.limits).to.eql({ search: SEARCH })
    })
  })

describe('an ambiguous name', () => {
  useClock()

  it("does not remove Java's default limit from its owner", () => {
    const registry = createRegistry({
      'resilience4j.ratelimiter.instances': { 'api.limitRefreshPeriod': '1s', ...SEARCH_KEYS },
    })
    expect(registry.rateLimiter('api').options).to.include({ limitForPeriod: 50, periodMs: 1000 })
  })

  it('is only a dimension if it is no valid instance', () => {
    const registry = createRegistry({
      'resilience.ratelimiter.configs.default': { limits: { search: { ...SEARCH, limitForPeriod: 1 } } },
      'resilience.ratelimiter.instances.api.limits.search.limitForPeriod': 5,
    })
    expect(getNames(registry)).to.eql(['api'])
    expect(registry.rateLimiter('api').options.limits).to.eql({ search: SEARCH })
  })

  it('has its invalid value reported once', () => {
    const instances = { ...API_KEYS, ...SEARCH_KEYS, 'api.limits.search.timeoutDuration': 'soon' }
    expect(decodeConfig({ 'resilience.ratelimiter': { instances } }, { env: {} }).left.message).to.match(
      /^[^\n]*search.timeoutDuration: must be a duration[^\n]*$/,
    )
  })

  it('limits the calls of its owner only if they have a cost in the dimension', async () => {
    const lines = Object.entries({ ...API_KEYS, ...SEARCH_KEYS }).map(
      ([key, value]) => `resilience.ratelimiter.instances.${key}=${value}`,
    )
    const registry = await loadRegistry(lines.join('\n'), {}, 'application.properties')
    const task = R.withPolicy(registry.policy('api'))(resolveOk)
    const tags = []
    for (const cost of [{ search: 5 }, { search: 1 }, undefined]) tags.push(getTag(await task({ cost })))
    expect(tags).to.eql(['Right', 'RateLimited', 'Right'])
  })
})
