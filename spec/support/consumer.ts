import { execFileSync, spawnSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join, resolve } from 'node:path'

const rootDirectory = mkdtempSync(join(tmpdir(), 'resilience-ts-'))
process.once('exit', () => rmSync(rootDirectory, { recursive: true, force: true }))

export const createTemporaryDirectory = () => mkdtempSync(join(rootDirectory, 'directory-'))

let tarball
export const getPackedTarball = () => {
  if (tarball !== undefined) return tarball
  const directory = createTemporaryDirectory()
  execFileSync('npm', ['pack', '--ignore-scripts', '--pack-destination', directory], { stdio: 'pipe' })
  return (tarball = join(directory, readdirSync(directory)[0]))
}

export const runCommand = (command, args, options) => {
  const { status, stdout, stderr } = spawnSync(command, args, {
    encoding: 'utf8',
    timeout: 100_000,
    ...options,
  })
  if (status !== 0)
    throw new Error(`${command} ${args.join(' ')} exited with status ${status}\n${stdout}${stderr}`)
  return stdout.trim()
}

/** Creates a project outside the checkout that contains the packed package and symlinks to `packages`. */
export const makeConsumer = (packages = readdirSync('node_modules')) => {
  const directory = createTemporaryDirectory()
  const packageDirectory = join(directory, 'node_modules/resilience-ts')
  mkdirSync(packageDirectory, { recursive: true })
  execFileSync('tar', ['-xzf', getPackedTarball(), '-C', packageDirectory, '--strip-components=1'])
  for (const name of packages)
    symlinkSync(resolve('node_modules', name), join(directory, 'node_modules', name))

  const write = (path, text) => {
    mkdirSync(dirname(join(directory, path)), { recursive: true })
    writeFileSync(join(directory, path), text)
  }
  const node = (...args) => runCommand(process.execPath, args, { cwd: directory })
  const compile = (compiler, files, options = {}) => {
    const compilerOptions = {
      strict: true,
      target: 'es2024',
      module: 'nodenext',
      types: [],
      noEmit: true,
      ...options,
    }
    write('tsconfig.json', JSON.stringify({ compilerOptions, files }))
    return node(resolve('node_modules', compiler, 'bin/tsc'))
  }
  write('package.json', '{ "type": "module" }')
  return { directory, write, node, compile }
}

const SAMPLE_CALL = `
  const task = pipe(R.traverse([1, 2], (n) => async () => n), R.withTimeLimiter(1000), R.withRetry())
  task().then((result) => console.log(JSON.stringify(result)))`

/** The `node` arguments for each way to load the package. Each prints `LOADER_OUTPUT`. */
export const LOADER_ARGS = {
  import: [
    '--input-type=module',
    '-e',
    `import * as R from 'resilience-ts'; import { pipe } from 'fp-ts/lib/function.js'; ${SAMPLE_CALL}`,
  ],
  require: [
    '--input-type=commonjs',
    '-e',
    `const R = require('resilience-ts'); const { pipe } = require('fp-ts/function'); ${SAMPLE_CALL}`,
  ],
}

export const LOADER_OUTPUT = '{"_tag":"Right","right":[1,2]}'
