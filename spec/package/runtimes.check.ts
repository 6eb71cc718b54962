import { readFileSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { expect } from 'chai'
import { runCommand, getPackedTarball, createTemporaryDirectory } from '../support/consumer.ts'

const createFakeTimerTest = (runner) => `
  test('uses fake timers that are installed after a call with real timers', async () => {
    await R.withTimeLimiter(20)(async () => 1)()
    ${runner}.useFakeTimers()
    const outcome = runSmokeTest(R)
    await ${runner}.advanceTimersByTimeAsync(60000)
    expect(await outcome).toBe('ok')
    expect(${runner}.getTimerCount()).toBe(0)
    ${runner}.useRealTimers()
    expect(await runSmokeTest(R)).toBe('ok')
  })`

// RUNTIMES is a comma-separated list of paths to additional node, bun and deno executables.
describe('the packed main entry', function () {
  this.timeout(400_000)
  const cwd = createTemporaryDirectory()
  const smokeTestSource = readFileSync('spec/fixtures/runtime-smoke-test.mjs', 'utf8').replace('export ', '')
  const writeFile = (file, text) => writeFileSync(join(cwd, file), `${text}\n`)

  before(() => {
    writeFile('package.json', '{}')
    runCommand('npm', ['install', '--prefer-offline', getPackedTarball(), 'jest@30', 'vitest@5'], {
      cwd,
      timeout: 360_000,
    })
    writeFile(
      'main.mjs',
      `import * as R from 'resilience-ts'\n${smokeTestSource}\nconsole.log(await runSmokeTest(R))`,
    )
  })

  for (const program of [process.execPath, ...(process.env.RUNTIMES?.split(',') ?? [])]) {
    it(`passes the smoke test without keeping the process alive on ${basename(program)} ${/[\d.]+/.exec(runCommand(program, ['--version']))}`, () => {
      const args = basename(program) === 'deno' ? ['run', 'main.mjs'] : ['main.mjs']
      expect(
        runCommand(program, args, {
          cwd,
          timeout: 20_000,
          env: { ...process.env, DENO_NO_UPDATE_CHECK: '1' },
        }),
      ).to.equal('ok')
    })
  }

  it('runs under Jest’s fake timers', () => {
    writeFile(
      'jest.test.js',
      `const R = require('resilience-ts')\n${smokeTestSource}${createFakeTimerTest('jest')}`,
    )
    const env = { ...process.env, NODE_OPTIONS: '--experimental-vm-modules' }
    expect(
      JSON.parse(runCommand('npx', ['jest', '--json', 'jest.test.js'], { cwd, env })).numPassedTests,
    ).to.equal(1)
  })

  it('runs under Vitest’s fake timers', () => {
    writeFile(
      'vitest.spec.mjs',
      `import * as R from 'resilience-ts'\nimport { expect, test, vi } from 'vitest'\n${smokeTestSource}${createFakeTimerTest('vi')}`,
    )
    runCommand('npx', ['vitest', 'run', '--reporter=json', '--outputFile=report.json', 'vitest.spec.mjs'], {
      cwd,
    })
    expect(JSON.parse(readFileSync(join(cwd, 'report.json'), 'utf8')).numPassedTests).to.equal(1)
  })
})
