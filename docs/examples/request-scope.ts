import express, { type Express } from 'express'
import Fastify, { type FastifyInstance } from 'fastify'
import { pipe } from 'fp-ts/lib/function.js'
import * as R from 'resilience-ts'
import {
  makeRequestCollapser,
  requestLog,
  runInRequest,
  withRequestCache,
  withRequestLog,
} from 'resilience-ts/request'

type LoadPrices = (skus: readonly string[]) => Promise<ReadonlyMap<string, number>>

/** Prices a basket with one batch, even if `skus` contains duplicates. */
const makeQuoteHandler = (loadPrices: LoadPrices) => {
  const prices = makeRequestCollapser((skus: readonly string[]) =>
    pipe(() => loadPrices(skus), withRequestLog('loadPrices')),
  )
  const getPrice = (sku: string) => pipe(prices.get(sku), withRequestCache(`price:${sku}`))
  return async (skus: readonly string[]) => ({
    prices: await R.toPromise(R.traverse(skus, getPrice)),
    calls: requestLog().map(({ name, outcome }) => `${name} ${outcome}`),
  })
}

export const makeExpressApp = (loadPrices: LoadPrices): Express => {
  const getQuote = makeQuoteHandler(loadPrices)
  return express()
    .use((_request, _response, next) => runInRequest(next))
    .post('/quote', express.json(), async (request, response) => response.json(await getQuote(request.body)))
}

export const makeFastifyApp = (loadPrices: LoadPrices): FastifyInstance => {
  const getQuote = makeQuoteHandler(loadPrices)
  return Fastify()
    .addHook('onRequest', (_request, _reply, done) => runInRequest(done))
    .post<{ Body: string[] }>('/quote', (request) => getQuote(request.body))
}
