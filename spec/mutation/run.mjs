// Runs Stryker over the groups that the arguments name, or over all of them, and fails if any scores below MIN_SCORE.
// Stryker does not support TypeScript 7, so it receives transpiled JavaScript.
import { spawnSync } from 'node:child_process'
import { cpSync, existsSync, globSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { transformSync } from 'esbuild'
import { GROUPS } from './groups.mjs'

const MIN_SCORE = 95
/** A timeout counts as a kill, so this is far above the delay that a busy machine adds. */
const TIMEOUT_MS = 20_000
const SANDBOX_DIRECTORY = 'spec/mutation/.stryker-tmp'
/** Stryker's incremental results. Delete them to force a full run. */
const RESULTS_DIRECTORY = 'spec/mutation/.stryker-results'
/** Titles of tests that run in a child process, which has no active mutant, or that measure real time. */
const EXCLUDED_TITLES = [
  '^a process',
  '^event-loop delay while',
  '^a runtime without',
  '^the async context retains',
  'in (another|a new) process',
  'on exit by',
  'dropped without return',
  'when it is garbage collected',
]

const getResultsPath = (group) => resolve(RESULTS_DIRECTORY, `${group}.json`)
const readResults = (group) => JSON.parse(readFileSync(getResultsPath(group), 'utf8'))
const isSurvivor = ({ status }) => status === 'Survived' || status === 'NoCoverage'

const writeSandboxFile = (path, content) => {
  mkdirSync(dirname(`${SANDBOX_DIRECTORY}/${path}`), { recursive: true })
  writeFileSync(`${SANDBOX_DIRECTORY}/${path}`, content)
}

const createSandbox = () => {
  rmSync(SANDBOX_DIRECTORY, { recursive: true, force: true })
  for (const path of ['spec/fixtures', 'dist', 'package.json'])
    cpSync(path, `${SANDBOX_DIRECTORY}/${path}`, { recursive: true })
  for (const path of globSync(['lib/**/*.ts', 'spec/!(mutation)/**/*.ts'])) {
    const { code } = transformSync(readFileSync(path, 'utf8'), { loader: 'ts', target: 'es2025' })
    // esbuild does not rewrite the extension of a relative import specifier.
    writeSandboxFile(
      path.replace(/\.ts$/, '.js'),
      code.replace(/((?:from |import\(?) ?"\.[^"]*)\.ts"/g, '$1.js"'),
    )
  }
  // The package scopes that resolve `#platform` and `#quota`.
  for (const path of globSync('lib/**/package.json'))
    writeSandboxFile(path, readFileSync(path, 'utf8').replaceAll('.ts"', '.js"'))
}

/** Expands `patterns` in their order. A pattern without a match is an error, so that a rename cannot shrink a group. */
const listSpecFiles = (patterns) => {
  const files = patterns.flatMap((pattern) => {
    const matches = globSync(`spec/${pattern}.spec.js`, { cwd: SANDBOX_DIRECTORY })
    if (matches.length === 0) throw new Error(`groups.mjs: no spec matches "${pattern}"`)
    return matches.toSorted()
  })
  return [...new Set(files)]
}

/** Stryker has no coverage for a mutant that runs at import, so it would not try a new test against such a survivor. */
const deleteStaticSurvivors = (group) => {
  if (!existsSync(getResultsPath(group))) return
  const results = readResults(group)
  for (const file of Object.values(results.files))
    file.mutants = file.mutants.filter((mutant) => !(mutant.static && isSurvivor(mutant)))
  writeFileSync(getResultsPath(group), JSON.stringify(results))
}

const runStryker = (group) => {
  const { mutate, specs } = GROUPS[group]
  const config = {
    testRunner: 'mocha',
    // The descriptors of decorators are tested by the monitor's specs, which are too slow to run here.
    mutate: [...mutate.map((files) => `lib/${files}.js`), '!lib/decorators/*/descriptor.js'],
    mochaOptions: {
      spec: listSpecFiles(specs),
      require: ['spec/support/hooks.js', resolve('spec/mutation/deadlock-hooks.mjs')],
      'no-config': true,
      grep: `^(?!.*(${EXCLUDED_TITLES.join('|')}))`,
    },
    inPlace: true,
    incremental: true,
    incrementalFile: getResultsPath(group),
    disableTypeChecks: false,
    concurrency: Number(process.env.MUTATION_CONCURRENCY ?? 2),
    timeoutMS: TIMEOUT_MS,
    timeoutFactor: 3,
    reporters: ['progress-append-only'],
  }
  writeSandboxFile('stryker.config.json', JSON.stringify(config))
  const { status } = spawnSync(resolve('spec/mutation/node_modules/.bin/stryker'), ['run'], {
    cwd: SANDBOX_DIRECTORY,
    stdio: 'inherit',
    // Each mutant that runs at import starts a new process, which the compile cache speeds up.
    env: { ...process.env, RUNS: '100', NODE_COMPILE_CACHE: resolve(RESULTS_DIRECTORY, 'compile-cache') },
  })
  if (status !== 0) throw new Error(`Stryker exited with status ${status} for the group "${group}"`)
}

const measureGroup = (group) => {
  const startedAt = performance.now()
  deleteStaticSurvivors(group)
  runStryker(group)
  const mutants = Object.entries(readResults(group).files).flatMap(([file, result]) =>
    result.mutants.map((mutant) => ({ file, ...mutant })),
  )
  const survivors = mutants.filter(isSurvivor)
  for (const { file, location, replacement } of survivors)
    console.log(
      `${SANDBOX_DIRECTORY}/${file}:${location.start.line}:${location.start.column} survived as ${replacement}`,
    )
  const countStatus = (status) => mutants.filter((mutant) => mutant.status === status).length
  const detectedCount = countStatus('Killed') + countStatus('Timeout')
  return {
    group,
    // As in Stryker's own score, a mutant that crashes the test runner is neither detected nor a survivor.
    score: Math.floor((1000 * detectedCount) / (detectedCount + survivors.length)) / 10,
    mutants: mutants.length,
    survived: survivors.length,
    timeouts: countStatus('Timeout'),
    errors: countStatus('RuntimeError'),
    seconds: Math.round((performance.now() - startedAt) / 1000),
  }
}

const groups = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS)
for (const group of groups)
  if (!Object.hasOwn(GROUPS, group))
    throw new Error(`Unknown group "${group}"; expected one of ${Object.keys(GROUPS).join(', ')}`)

createSandbox()
const rows = groups.map(measureGroup)
console.table(rows)
// The score of a group without mutants is NaN, which fails too.
const failedRows = rows.filter(({ score }) => !(score >= MIN_SCORE))
for (const { group, score } of failedRows) console.error(`${group}: ${score}% is below ${MIN_SCORE}%`)
process.exitCode = failedRows.length === 0 ? 0 : 1
