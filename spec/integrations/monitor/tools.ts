import sinon from 'sinon'
import { decodeConfig, makeRegistry } from '../../../lib/integrations/config/index.ts'
import { makeMonitor } from '../../../lib/integrations/monitor/index.ts'
import { useServers } from '../../support/tools.ts'

export const useMonitor = () => {
  const startServer = useServers()
  const monitors = []
  afterEach(() => monitors.splice(0).forEach((monitor) => monitor.close()))
  return async (options, config = {}, mount = (monitor) => monitor) => {
    const clock = sinon.useFakeTimers({
      toFake: ['setInterval', 'clearInterval', 'Date', 'performance'],
      now: 1e12,
    })
    const registry = makeRegistry(decodeConfig(config).right)
    const monitor = makeMonitor(registry, options)
    monitors.push(monitor)
    const url = await startServer(mount(monitor))
    const getText = async (path) => (await fetch(url + path)).text()
    const postJson = (path, body, type = 'application/json') =>
      fetch(url + path, { method: 'POST', body: JSON.stringify(body), headers: { 'content-type': type } })
    return {
      clock,
      registry,
      monitor,
      url,
      getText,
      postJson,
      getJson: async (path) => JSON.parse(await getText(path)),
    }
  }
}
