// Each pair is an unprotected client and its protected equivalent.
import { Agent, get } from 'node:http'
import * as t from 'io-ts'
import * as R from '../../dist/esm/index.js'
import { fetchJson, toFetch } from '../../dist/esm/integrations/fetch/index.js'
import { cases } from '../calls/peers.js'

const agent = new Agent({ keepAlive: true })
const { library: protect, cockatiel } = cases['retry + breaker + time limiter + bulkhead']
const { opossum } = cases['breaker + time limiter + bulkhead']
const policy = R.withPolicy(R.makePolicy({ retry: {} }))
const Stock = t.type({ count: t.number })

const createHttpCall = (url) => () =>
  new Promise((resolve) => get(url, { agent }, (response) => response.resume().on('end', resolve)))

export const createClientPairs = async (url) => {
  const sdkFetch = toFetch(policy)
  const fetchStock = (signal) => fetch(url, { signal }).then((response) => response.json())
  const fetchWithSignal = () => fetchStock(new AbortController().signal)
  const [getStock, getSlowStock] = [createHttpCall(url), createHttpCall(`${url}?delayMs=2`)]
  return {
    'node:http against itself (noise floor)': [getStock, getStock],
    'node:http': [getStock, protect(getStock)],
    'node:http, the default policy with retry': [getStock, policy(getStock)],
    'node:http, cockatiel': [getStock, await cockatiel(getStock)],
    'node:http, opossum': [getStock, await opossum(getStock)],
    'node:http, a server that takes 2 ms': [getSlowStock, protect(getSlowStock)],
    'fetch against itself (noise floor)': [() => fetchStock(), () => fetchStock()],
    fetch: [() => fetchStock(), protect(() => fetchStock())],
    'fetch, both variants with a signal': [fetchWithSignal, protect(({ signal }) => fetchStock(signal))],
    'fetch, only the protected variant with a signal': [
      () => fetchStock(),
      protect(({ signal }) => fetchStock(signal)),
    ],
    'fetchJson, against fetch with a signal and the same codec': [
      () => fetchWithSignal().then(Stock.decode),
      protect((context) => fetchJson(url, Stock)(context)),
    ],
    'toFetch, against fetch with a signal': [
      fetchWithSignal,
      () => sdkFetch(url).then((response) => response.json()),
    ],
  }
}
