// An HTTP dependency in a child process.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { fileURLToPath } from 'node:url'

export const startServer = async () => {
  const child = fork(fileURLToPath(import.meta.url), ['serve'])
  const [port] = await once(child, 'message')
  return { url: `http://127.0.0.1:${port}`, stop: () => child.kill() }
}

if (process.argv[2] === 'serve') {
  const server = createServer(({ url }, response) => {
    const respond = () => response.end('{"count":1}')
    const delayMs = Number(url.split('?delayMs=')[1])
    if (delayMs) setTimeout(respond, delayMs)
    else respond()
  })
  server.listen(0, '127.0.0.1', () => process.send(server.address().port))
  process.on('disconnect', () => process.exit())
}
