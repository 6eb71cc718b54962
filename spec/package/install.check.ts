import { cpSync, existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { expect } from 'chai'
import {
  runCommand,
  LOADER_OUTPUT,
  LOADER_ARGS,
  getPackedTarball,
  createTemporaryDirectory,
} from '../support/consumer.ts'

const createGitUrl = () => {
  const cwd = createTemporaryDirectory()
  const files = runCommand('git', ['ls-files', '--cached', '--others', '--exclude-standard']).split('\n')
  for (const file of files.filter((path) => existsSync(path))) cpSync(file, join(cwd, file))
  const identity = ['-c', 'user.name=spec', '-c', 'user.email=spec@example.invalid']
  for (const args of [['init'], ['add', '.'], [...identity, 'commit', '-m', 'Copy']])
    runCommand('git', args, { cwd })
  return `git+${pathToFileURL(cwd).href}`
}

/** Returns a command that runs the package manager `release` from the registry. */
const createNpxCommand = (release, ...args) => ['npx', '--yes', release, ...args]

/** The install commands of the README. */
const INSTALL_COMMANDS = {
  'a tarball with the bundled npm': () => ['npm', 'install', 'fp-ts', getPackedTarball()],
  'a git URL with the bundled npm': () => ['npm', 'install', '--allow-git=root', 'fp-ts', createGitUrl()],
  'a git URL with npm 12': () =>
    createNpxCommand('npm@12', 'install', '--allow-git=root', 'fp-ts', createGitUrl()),
  'a git URL with pnpm 12': () => {
    const url = createGitUrl()
    return createNpxCommand('pnpm@12', 'add', `--allow-build=resilience-ts@${url}`, 'fp-ts', url)
  },
}

// These need the registry, so they run in `npm run test:install` and not in `npm test`.
describe('a real install', function () {
  this.timeout(400_000)

  for (const [name, createCommand] of Object.entries(INSTALL_COMMANDS)) {
    it(`from ${name} runs a guarded call by import and by require`, () => {
      const cwd = createTemporaryDirectory()
      writeFileSync(join(cwd, 'package.json'), '{}')
      const [program, ...installArgs] = createCommand()
      runCommand(program, installArgs, { cwd, timeout: 360_000 })
      for (const args of Object.values(LOADER_ARGS))
        expect(runCommand(process.execPath, args, { cwd })).to.equal(LOADER_OUTPUT)
    })
  }
})
