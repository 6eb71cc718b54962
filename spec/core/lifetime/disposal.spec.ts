import { expect } from 'chai'
import { sequenceS } from 'fp-ts/lib/Apply.js'
import { flow, pipe } from 'fp-ts/lib/function.js'
import * as TE from 'fp-ts/lib/TaskEither.js'
import * as t from 'io-ts'
import ky from 'ky'
import * as R from '../../../lib/index.ts'
import {
  testError,
  delay,
  rejectWithError,
  neverSettle,
  resolveOk,
  throwError,
  waitUntil,
  useServers,
} from '../../support/tools.ts'

describe('a Response', () => {
  const serve = useServers()

  const retryAll = R.withRetry({ maxAttempts: 2, backoff: 0, retryOn: () => true, retryOnResult: () => true })
  const appendFailure = R.flatMap(() => rejectWithError)
  const delayResponse = (fetchResponse) => (context) =>
    fetchResponse(context).then((response) => delay(30).then(() => response))
  const scenarios = {
    'tap throws': R.tap(throwError),
    'map throws': R.map(throwError),
    'a later task fails': appendFailure,
    'a later task times out': flow(
      R.flatMap(() => neverSettle),
      R.withTimeLimiter(100),
    ),
    'a filter rejects it': R.filterOrElse(
      () => false,
      () => testError,
    ),
    'a decoder rejects it': R.withDecoder(t.string),
    'it is the value of an effect': (fetchResponse) => R.tap(() => fetchResponse)(resolveOk),
    'it arrives after a timeout': flow(delayResponse, R.withTimeLimiter(5)),
    'it arrives for a load whose callers have all cancelled': flow(
      delayResponse,
      R.withCache(R.makeCache({ ttlMs: 1 }), 1),
      R.withTimeLimiter(5),
    ),
    'it arrives for a cancelled hedge attempt': (fetchResponse) =>
      R.withHedge(R.makeHedge({ delayMs: 1 }))((context) =>
        context.attempt === 1 ? delayResponse(fetchResponse)(context) : resolveOk(),
      ),
    'a step fails after it was bound in a record': (fetchResponse) =>
      pipe(
        R.Do,
        R.bind('a', () => fetchResponse),
        R.apS('b', fetchResponse),
        R.let('c', resolveOk),
        R.bind('d', () => rejectWithError),
      ),
    'a task fails after traverse collected it': (fetchResponse) =>
      appendFailure(R.traverse([1, 2], () => fetchResponse)),
    'a sibling fails': (fetchResponse) =>
      R.all({ fetchResponse, other: () => delay(100).then(rejectWithError) }),
    'a combinator in through fails': flow(R.fromPromise, R.through(TE.chain(() => TE.left(testError)))),
    'a task in through fails after an earlier one returned it': (fetchResponse) =>
      R.through(
        flow(
          TE.chain(() => R.fromPromise(fetchResponse)),
          TE.chain(() => TE.left(testError)),
        ),
      )(R.of(1)),
    'a later field of sequenceS fails': (fetchResponse) =>
      sequenceS(R.ApplicativeSeq)({ a: R.fromPromise(fetchResponse), b: R.fromPromise(rejectWithError) }),
    'a task fails after sequenceS collected it': (fetchResponse) =>
      appendFailure(
        sequenceS(R.ApplicativePar)({ a: R.fromPromise(fetchResponse), b: R.fromPromise(fetchResponse) }),
      ),
    'a release fails': R.ensuring(rejectWithError),
    'the error that references it is retried': (fetchResponse) =>
      retryAll((context) =>
        context.attempt > 1
          ? rejectWithError()
          : R.filterOrElse(
              () => false,
              (response) => ({ details: { response } }),
            )(fetchResponse)(),
      ),
    "a client's error that references it is retried": (_fetchResponse, url) =>
      retryAll(({ attempt }) => (attempt > 1 ? rejectWithError() : ky(`${url}/500`, { retry: 0 }))),
  }
  for (const [name, createTask] of Object.entries(scenarios))
    it(`is closed when ${name}`, async () => {
      let [openedCount, closedCount] = [0, 0]
      const url = await serve((request, response) => {
        openedCount++
        response
          .on('close', () => closedCount++)
          .writeHead(request.url === '/500' ? 500 : 200)
          .write('x')
      })
      // Retain each Response, so that garbage collection cannot close it.
      const responses = []
      await createTask(async () => responses[responses.push(await fetch(url)) - 1], url)()
      await waitUntil(() => openedCount > 0 && closedCount === openedCount, 2000)
      expect(responses.filter(({ bodyUsed }) => !bodyUsed)).to.eql([])
    })

  it('stays open while a later step can use it', async () => {
    const url = await serve((_request, response) => response.end('body'))
    const fetchResponse = () => fetch(url)
    const recoverResponse = (response) =>
      pipe(
        R.of(response),
        R.tap(rejectWithError),
        R.recoverAll(() => response),
      )
    const tasks = [
      R.flatMap(recoverResponse)(fetchResponse),
      recoverResponse(await fetchResponse()),
      pipe(
        fetchResponse,
        R.bindTo('response'),
        R.tap(({ response }) => R.of(response)),
        R.map(({ response }) => response),
      ),
    ]
    for (const task of tasks) expect(await (await R.toPromise(task)).text()).to.equal('body')
  })

  it('stays open if the returned error references it', async () => {
    const url = await serve((_request, response) => response.end('why'))
    const throwWithResponse = (response) => {
      throw Object.assign(new Error('rejected'), { response })
    }
    const thrown = await R.map(throwWithResponse)(() => fetch(url))()
    const filtered = await R.filterOrElse(
      () => false,
      ({ body }) => ({ body }),
    )(() => fetch(url))()
    expect([await thrown.left.cause.response.text(), await new Response(filtered.left.body).text()]).to.eql([
      'why',
      'why',
    ])
  })
})
