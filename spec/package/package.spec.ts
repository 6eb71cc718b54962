import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { expect } from 'chai'
import { buildSync } from 'esbuild'
import {
  runCommand,
  LOADER_OUTPUT,
  LOADER_ARGS,
  makeConsumer,
  getPackedTarball,
} from '../support/consumer.ts'

describe('the packed package', function () {
  this.timeout(120_000)
  let consumer
  before(() => {
    consumer = makeConsumer(['fp-ts', 'p-limit', 'structured-headers'])
  })

  for (const [name, args] of Object.entries(LOADER_ARGS)) {
    it(`runs on plain Node by ${name}`, () => expect(consumer.node(...args)).to.equal(LOADER_OUTPUT))
  }

  const runWithBothLoaders = (script, requiredPackage = 'resilience-ts') =>
    consumer.node(
      '--input-type=module',
      '-e',
      `import * as esm from 'resilience-ts'
      import { createRequire } from 'node:module'
      const cjs = createRequire(process.cwd() + '/')('${requiredPackage}')
      ${script}`,
    )

  it('is one module for both import and require', () => {
    const script = `
      const breaker = cjs.makeCircuitBreaker()
      const inner = cjs.withHedge(cjs.makeHedge())(() => new Promise(() => {}))
      const { left } = await esm.withTimeLimiter(5)(esm.withCircuitBreaker(breaker)(inner))()
      console.log(left._tag, breaker.metrics().failed, esm.makePolicy === cjs.makePolicy)`
    expect(runWithBothLoaders(script)).to.equal('TimedOut 1 true')
  })

  describe('with a second copy installed', () => {
    before(() => {
      const modulesDirectory = join(consumer.directory, 'node_modules')
      cpSync(join(modulesDirectory, 'resilience-ts'), join(modulesDirectory, 'second-copy'), {
        recursive: true,
      })
    })

    it("runs that copy's tasks", () => {
      const script = `
        let signal
        const inner = cjs.withPolicy(cjs.makePolicy())((context) => new Promise(() => (signal = context.signal)))
        console.log((await esm.withTimeLimiter(5)(inner)()).left._tag, signal.aborted)`
      expect(runWithBothLoaders(script, 'second-copy')).to.equal('TimedOut true')
    })

    it("rejects that copy's instances", () => {
      const script =
        'try { esm.withBulkhead(cjs.makeBulkhead()) } catch (error) { console.log(error.message) }'
      expect(runWithBothLoaders(script, 'second-copy')).to.include(
        'makeBulkhead() from this copy of resilience-ts',
      )
    })
  })

  for (const [subpath, peer, name] of [
    ['monitor', '@prometheus-io', 'makeMonitor'],
    ['opentelemetry', '@opentelemetry', 'instrument'],
  ]) {
    it(`needs only ${peer} for /${subpath}`, () => {
      const script = `
        import { makeRegistry } from 'resilience-ts'
        import { ${name} } from 'resilience-ts/${subpath}'
        const registry = makeRegistry()
        registry.policy('a')
        console.log(typeof ${name}(registry))`
      const { node } = makeConsumer(['fp-ts', 'p-limit', 'structured-headers', peer])
      expect(node('--input-type=module', '-e', script)).to.equal('function')
    })
  }

  it('passes publint', () => {
    expect(runCommand('node_modules/.bin/publint', ['run', getPackedTarball(), '--strict'])).to.include(
      'All good',
    )
  })

  // attw models `require` only as in Node 16. The type checks below compile a .cts file under nodenext.
  it('passes attw', () => {
    const args = [getPackedTarball(), '--no-definitely-typed', '--profile', 'esm-only']
    // `runCommand` throws if attw exits with a non-zero status, as it does for any problem in the profile.
    expect(runCommand('node_modules/.bin/attw', args)).to.include('node16 (from ESM): 🟢')
  })

  const measureGzippedSize = (names) => {
    const stdin = {
      contents: `export { ${names.join()} } from 'resilience-ts'`,
      resolveDir: consumer.directory,
    }
    const { outputFiles } = buildSync({
      stdin,
      bundle: true,
      minify: true,
      format: 'esm',
      platform: 'browser',
      write: false,
    })
    return gzipSync(outputFiles[0].contents, { level: 9 }).length
  }

  it('bundles withRetry in 9 kB gzipped', () => expect(measureGzippedSize(['withRetry'])).to.be.at.most(9000))

  it('bundles all six decorators in 18 kB gzipped', () => {
    const decorators = ['TimeLimiter', 'Retry', 'CircuitBreaker', 'Bulkhead', 'RateLimiter', 'Cache']
    expect(measureGzippedSize(decorators.flatMap((name) => [`make${name}`, `with${name}`]))).to.be.at.most(
      18_000,
    )
  })

  describe('the table of rules for server-only clients', () => {
    /** Bundles a program that prints how often a unique violation of PostgreSQL is attempted, and runs it. */
    const countAttempts = (conditions) => {
      const contents = `
        import { withRetry } from 'resilience-ts'
        let attemptCount = 0
        await withRetry({ backoff: 0 })(() => (attemptCount++, Promise.reject({ severity: 'ERROR', code: '23505' })))()
        console.log(attemptCount)`
      const stdin = { contents, resolveDir: consumer.directory }
      const outfile = join(consumer.directory, 'bundle.js')
      buildSync({ stdin, bundle: true, format: 'esm', platform: 'neutral', conditions, outfile })
      return Number(consumer.node(outfile))
    }

    it('is omitted from a browser bundle', () => expect(countAttempts(['browser'])).to.equal(3))

    it('is kept in a bundle for a server runtime, even if it also sets the browser condition', () => {
      for (const condition of ['node', 'workerd', 'worker', 'edge-light', 'deno', 'bun'])
        expect(countAttempts([condition, 'browser']), condition).to.equal(1)
      expect(countAttempts([])).to.equal(1)
    })
  })

  for (const compiler of ['typescript5', 'typescript']) {
    it(`infers its types under ${compiler}, with no optional peer installed`, () => {
      const files = ['types.mts', 'types.cts']
      for (const file of files) consumer.write(file, readFileSync('spec/fixtures/types.ts', 'utf8'))
      for (const experimentalDecorators of [false, true])
        expect(consumer.compile(compiler, files, { experimentalDecorators })).to.equal('')
    })
  }
})
