import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join, sep } from 'node:path'
import { expect } from 'chai'

const TIERS = ['core', 'decorators', 'compose', 'registry', 'integrations']
/** Within a tier, a directory imports another only as listed here. */
const SAME_TIER_IMPORTS = [
  'decorators/hedge > decorators/retry-budget',
  'integrations/config > integrations/server',
  'integrations/config > integrations/snapshot',
  'integrations/config > integrations/worker',
  'integrations/monitor > integrations/worker',
  'integrations/redis > integrations/snapshot',
]

const readText = (path) => readFileSync(path, 'utf8')
const getTierIndex = (directory) => TIERS.indexOf(directory.split('/')[0])
const getDirectory = (file) =>
  (/^(core|registry)/.exec(file) ?? /^\w+.[\w-]+/.exec(file))[0].replace(sep, '/')
const files = readdirSync('lib', { recursive: true, encoding: 'utf8' }).filter(
  (file) => file.endsWith('.ts') && file.includes(sep),
)
const imports = files.flatMap((file) =>
  [...readText(join('lib', file)).matchAll(/^(?:import|export) (type )?[^']*?from '(.+)'/gm)].map(
    ([, isType, target]) => ({
      directory: getDirectory(file),
      isType,
      target,
      targetDirectory: target.startsWith('.') ? getDirectory(join(dirname(file), target)) : undefined,
    }),
  ),
)

const listExports = (entry) =>
  [...readText(entry).matchAll(/^export (type )?\{([^}]+)\} from '(.+)\.ts'/gm)].flatMap(
    ([, isType, names, path]) =>
      names
        .split(',')
        .map((name) => name.trim())
        .filter(Boolean)
        .map((name) => ({ name: (isType ?? '') + name, file: join(dirname(entry), `${path}.ts`) })),
  )
const entries = [
  'lib/index.ts',
  ...files
    .filter((file) => file.endsWith('index.ts'))
    .map((file) => join('lib', file))
    .toSorted(),
]

describe('the source', () => {
  it('imports from lower tiers', () => {
    const crossImports = imports.filter(
      ({ directory, targetDirectory }) => targetDirectory && targetDirectory !== directory,
    )
    expect(crossImports.length).to.be.above(100)
    const notDownward = crossImports
      .filter(({ directory, targetDirectory }) => getTierIndex(targetDirectory) >= getTierIndex(directory))
      .map(({ directory, targetDirectory }) => `${directory} > ${targetDirectory}`)
    expect([...new Set(notDownward)].toSorted()).to.eql(SAME_TIER_IMPORTS)
  })

  it('has no import cycle, including type imports', () => {
    const checked = new Set()
    const visitFile = (file, importers) => {
      expect(importers, [...importers, file].join(' > ')).not.to.include(file)
      if (checked.has(file)) return
      for (const [, target] of readText(file).matchAll(/(?:from |import ?\(?)'(\.[^']*\.ts)'/g))
        visitFile(join(dirname(file), target), [...importers, file])
      checked.add(file)
    }
    for (const file of files) visitFile(join('lib', file), [])
  })

  it('has p-limit and structured-headers as the only packages that the main entry imports', () => {
    const externalImports = imports.filter(
      ({ directory, targetDirectory, isType }) =>
        getTierIndex(directory) < TIERS.indexOf('integrations') && !targetDirectory && !isType,
    )
    expect(new Set(externalImports.map(({ target }) => target))).to.eql(
      new Set(['#platform', '#quota', 'p-limit', 'structured-headers']),
    )
  })

  it('loads no module that imports #platform from #platform, which would make the load order matter', () => {
    const loaded = new Set([join('lib', 'core', 'platform', 'server.ts')])
    for (const file of loaded)
      for (const [, target] of readText(file).matchAll(
        /^(?:import|export) (?!type )[^']*?from '([.#].+)'/gm,
      )) {
        expect(target, file).not.to.equal('#platform')
        loaded.add(join(dirname(file), target))
      }
    expect(loaded.size).to.be.above(10)
  })

  it('imports #platform only in core, where it resolves to the source', () => {
    const importers = imports.filter(({ target }) => target === '#platform').map(({ directory }) => directory)
    expect(new Set(importers)).to.eql(new Set(['core']))
  })

  it('has a doc comment on every export', () => {
    const isDocumented = ({ name, file }) =>
      new RegExp(String.raw`\*/\nexport \w+ ${name.replace(/^type | as .*/g, '')}\b`).test(readText(file))
    expect(entries.flatMap(listExports).filter((one) => !isDocumented(one))).to.eql([])
  })

  it('exports what spec/fixtures/api.txt lists (UPDATE=1 rewrites it)', () => {
    const api = entries
      .map((entry) =>
        [
          entry,
          ...listExports(entry)
            .map(({ name }) => `  ${name}`)
            .toSorted(),
        ].join('\n'),
      )
      .join('\n')
    if (process.env.UPDATE) writeFileSync('spec/fixtures/api.txt', `${api}\n`)
    expect(`${api}\n`).to.equal(readText('spec/fixtures/api.txt'))
  })
})
