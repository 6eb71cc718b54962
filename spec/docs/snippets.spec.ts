import { execFile } from 'node:child_process'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { expect } from 'chai'
import { makeConsumer } from '../support/consumer.ts'
import { startPostgres } from '../support/postgres.ts'
import { describeWith, POSTGRES, REDIS } from '../support/programs.ts'
import { createProviderEnvironment, createProviderListener, startCatalogue } from '../support/providers.ts'
import { startRedis } from '../support/redis.ts'
import { useServers } from '../support/tools.ts'

// A stub of the `inventory` client that the snippets use.
const PRELUDE = `
  interface Stock { readonly sku: string; readonly count: number }
  const inventory = {
    url: process.env.INVENTORY_URL!,
    stock: async (sku: string, _options?: { signal: AbortSignal }): Promise<Stock> => ({ sku, count: 3 }),
    reserve: async (_sku: string): Promise<void> => {},
  }\n`

const paths = [
  'README.md',
  ...readdirSync('docs')
    .filter((file) => file.endsWith('.md'))
    .map((file) => `docs/${file}`),
]
const pages = paths.map((path) => {
  const text = readFileSync(path, 'utf8')
  const blocks = [...text.matchAll(/^```(\w+)\n(.*?)^```$/gms)].map(([, language, code]) => ({
    language,
    code,
  }))
  const code = blocks
    .filter(({ language }) => language === 'ts')
    .map((block) => block.code)
    .join('\n')
  return { path, text, blocks, code, file: path.replace(/\W/g, '-') }
})
const pagesWithCode = pages.filter(({ code }) => code !== '')

let consumer
const getCompiledConsumer = () => {
  if (consumer) return consumer
  const project = makeConsumer()
  for (const { file, code, blocks } of pagesWithCode) {
    project.write(`${file}.ts`, `${PRELUDE}${code}\nprocess.exit()`)
    // A `js` or `yaml` block is written to the file that its first line names.
    for (const block of blocks.filter(({ language }) => language === 'js' || language === 'yaml'))
      project.write(/\S+$/m.exec(block.code)[0], block.code)
  }
  for (const experimentalDecorators of [false, true])
    project.compile(
      'typescript',
      pagesWithCode
        .filter(({ code }) => code.includes('@nestjs') === experimentalDecorators)
        .map(({ file }) => `${file}.ts`),
      {
        noEmit: false,
        skipLibCheck: true,
        types: ['node'],
        experimentalDecorators,
        emitDecoratorMetadata: experimentalDecorators,
      },
    )
  return (consumer = project)
}

/** Runs the snippets of a page as one program, and compares its output with their `// =>` comments. */
const runPage = async ({ file, code }, env) => {
  const { stdout } = await promisify(execFile)(process.execPath, [`${file}.js`], {
    cwd: getCompiledConsumer().directory,
    env: { MONITOR_PORT: '0', ...env },
  })
  expect(stdout.split('\n').slice(0, -1)).to.eql([...code.matchAll(/\/\/ => (.*)/g)].map(([, line]) => line))
}

describe('the docs', function () {
  this.timeout(120_000)
  const serve = useServers()

  for (const page of pagesWithCode.filter(({ code }) => !/(REDIS|DATABASE)_URL/.test(code))) {
    it(`${page.path} compiles and runs`, async () => {
      const [url, catalogue] = [
        await serve(createProviderListener(page.path === 'docs/sdks.md')),
        await startCatalogue(),
      ]
      await runPage(page, {
        ...createProviderEnvironment(url),
        GRPC_ADDRESS: catalogue.address,
        DEAD_URL: await serve((_request, response) => response.writeHead(503, { 'retry-after': '60' }).end()),
      }).finally(catalogue.stop)
    })
  }

  it('provide a node:test helper that fakes time for all six decorators', () => {
    const { write, node } = getCompiledConsumer()
    write('decorators.test.js', readFileSync('spec/fixtures/node-test-decorators.mjs', 'utf8'))
    expect(node('--test', '--test-reporter=tap', 'cache.test.js', 'decorators.test.js')).to.include(
      '# pass 6',
    )
  })

  it('link to files and headings that exist', () => {
    const getAnchors = (path) =>
      [...readFileSync(path, 'utf8').matchAll(/^#+ (.*)/gm)].map(([, title]) =>
        title
          .toLowerCase()
          .replace(/[^\w -]/g, '')
          .replaceAll(' ', '-'),
      )
    const brokenLinks = pages.flatMap(({ path, text }) =>
      [...text.replace(/^```.*?^```$/gms, '').matchAll(/\]\(([^)#:]*)(?:#([^)]*))?\)/g)]
        .filter(([, file, anchor]) => {
          const target = file ? join(dirname(path), file) : path
          return !existsSync(target) || (anchor && !getAnchors(target).includes(anchor))
        })
        .map(([link]) => `${path} ${link}`),
    )
    expect(brokenLinks).to.eql([])
  })
})

describeWith(REDIS, 'the docs on Redis', (program) => {
  for (const page of pagesWithCode.filter(({ code }) => code.includes('REDIS_URL'))) {
    it(`${page.path} compiles and runs`, async function () {
      this.timeout(120_000)
      const server = await startRedis(program)
      await runPage(page, { REDIS_URL: `redis://127.0.0.1:${server.port}` }).finally(() => server.stop())
    })
  }
})

describeWith(POSTGRES, 'the docs on PostgreSQL', (program) => {
  for (const page of pagesWithCode.filter(({ code }) => code.includes('DATABASE_URL'))) {
    it(`${page.path} compiles and runs`, async function () {
      this.timeout(120_000)
      const { connection, stop } = await startPostgres(program)
      await runPage(page, { DATABASE_URL: `postgres://spec@127.0.0.1:${connection.port}/postgres` }).finally(
        stop,
      )
    })
  }
})
