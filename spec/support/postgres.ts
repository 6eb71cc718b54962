import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import pg from 'pg'
import { findFreePort, waitUntil } from './tools.ts'

/** Returns the `postgres` user's ids if this process is root, because PostgreSQL does not run as root. */
const getProcessOwner = () => {
  const getId = (flag) => Number(execFileSync('id', [flag, 'postgres']))
  return process.getuid?.() === 0 ? { uid: getId('-u'), gid: getId('-g') } : {}
}

/** Starts the PostgreSQL executable `program` with an empty database on a free loopback port. */
export const startPostgres = async (program) => {
  const directory = mkdtempSync(join(tmpdir(), 'postgres-'))
  const options = { ...getProcessOwner(), cwd: directory, stdio: 'ignore' }
  if (options.uid) chownSync(directory, options.uid, options.gid)
  execFileSync(
    join(dirname(program), 'initdb'),
    ['-D', directory, '-U', 'spec', '-A', 'trust', '-N'],
    options,
  )
  const connection = { host: '127.0.0.1', port: await findFreePort(), user: 'spec', database: 'postgres' }
  const args = [
    '-h',
    connection.host,
    '-p',
    connection.port,
    '-k',
    directory,
    '-F',
    '-c',
    'deadlock_timeout=20',
  ]
  const child = spawn(program, ['-D', directory, ...args], options)
  await waitUntil(() => {
    const client = new pg.Client(connection)
    return client.connect().then(
      () => client.end().then(() => true),
      () => false,
    )
  }, 15_000)
  return {
    connection,
    async stop() {
      child.kill('SIGINT')
      await once(child, 'exit')
      rmSync(directory, { recursive: true })
    },
  }
}
