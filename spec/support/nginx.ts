import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { findFreePort, waitUntil } from './tools.ts'

/**
 * Starts the nginx executable `program` as a round-robin proxy from `/behind/` to `urls`. `directives` are added to
 * its `http` block.
 */
export const startNginx = async (program, urls, directives = '') => {
  const [directory, port] = [mkdtempSync(join(tmpdir(), 'nginx-')), await findFreePort()]
  const tempPathDirectives = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (moduleName) => `${moduleName}_temp_path ${moduleName};`,
  )
  writeFileSync(
    join(directory, 'nginx.conf'),
    `daemon off; master_process off; pid nginx.pid; events {}
    http {
      access_log off; ${tempPathDirectives.join(' ')} ${directives}
      upstream replicas { ${urls.map((url) => `server ${new URL(url).host};`).join(' ')} }
      server { listen 127.0.0.1:${port}; location /behind/ { proxy_pass http://replicas/; } }
    }`,
  )
  const child = spawn(program, ['-p', directory, '-c', 'nginx.conf', '-e', 'error.log'], { stdio: 'ignore' })
  const url = `http://127.0.0.1:${port}/behind/`
  await waitUntil(() =>
    fetch(url).then(
      ({ ok }) => ok,
      () => false,
    ),
  )
  const stop = async () => {
    child.kill()
    await once(child, 'exit')
    rmSync(directory, { recursive: true })
  }
  return { url, stop }
}
