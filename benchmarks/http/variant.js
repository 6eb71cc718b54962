// One client in its own process, so that its measurement includes only its own garbage collection.
import { createClientPairs } from './clients.js'

const [url, name, variant] = process.argv.slice(2)
const call = (await createClientPairs(url))[name][variant]

process.on('message', async ({ connections, sliceMs }) => {
  const startedAt = performance.now()
  let calls = 0
  const runConnection = async () => {
    for (; performance.now() < startedAt + sliceMs; calls++) await call()
  }
  await Promise.all(Array.from({ length: connections }, runConnection))
  process.send((1000 * calls) / (performance.now() - startedAt))
})
process.on('disconnect', () => process.exit())
process.send('ready')
