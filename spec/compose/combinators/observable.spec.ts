import { expect } from 'chai'
import { firstValueFrom, from, toArray } from 'rxjs'
import sinon from 'sinon'
import * as R from '../../../lib/index.ts'
import {
  createLeftSource,
  createDeferredSource,
  resolveOk,
  throwError,
  useClock,
} from '../../support/tools.ts'

const collectValues = (observable) => firstValueFrom(from(observable).pipe(toArray()))

describe('observables', () => {
  const clock = useClock()

  it('toObservable runs the task once for each subscription', async () => {
    const source = sinon.spy(resolveOk)
    const cold = R.toObservable(source)
    expect(source.callCount).to.equal(0)
    expect([await collectValues(cold), await collectValues(cold), source.callCount]).to.eql([
      ['ok'],
      ['ok'],
      2,
    ])
  })

  it('toObservable cancels on unsubscribe only while the call is running', async () => {
    const source = createDeferredSource()
    const observer = { next: sinon.spy(), error: sinon.spy() }
    const cold = from(R.toObservable(source))
    cold.subscribe(observer).unsubscribe()
    cold.subscribe(observer)
    const signals = source.calls.map(({ context }) => context.signal)
    for (const { resolve } of source.calls) resolve('value')
    await clock.tick()
    expect(signals.map((signal) => signal.aborted)).to.eql([true, false])
    expect([observer.next.args, observer.error.called]).to.eql([[['value']], false])
  })

  it('toObservable leaves a delivered stream open', async () => {
    const letters = R.fromStream(async function* () {
      yield* 'abc'
    })
    let text = ''
    for await (const letter of await firstValueFrom(from(R.toObservable(letters)))) text += letter
    expect(text).to.equal('abc')
  })

  it('toObservable closes a Response that arrives as the subscriber unsubscribes', async () => {
    const response = new Response('body')
    const retry = R.makeRetry()
    const subscription = R.toObservable(R.withRetry(retry)(async () => response)).subscribe()
    retry.subscribe(() => void Promise.resolve().then(() => subscription.unsubscribe()))
    await clock.tick()
    expect(response.bodyUsed).to.equal(true)
  })

  it('observe replays the result of one eager call to every subscriber', async () => {
    const source = createDeferredSource()
    const hot = R.observe(source)
    from(hot).subscribe().unsubscribe()
    source.calls[0].resolve('value')
    expect([await collectValues(hot), await collectValues(hot), source.calls.length]).to.eql([
      ['value'],
      ['value'],
      1,
    ])
    expect(source.calls[0].context.signal.aborted).to.equal(false)
  })

  it('accept a function as the observer', async () => {
    const notifications = []
    R.toObservable(resolveOk).subscribe((value) => notifications.push(value))
    await clock.tick()
    expect(notifications).to.eql(['ok'])
  })

  it('emit nothing after unsubscribe', async () => {
    const notifications = []
    const subscription = R.toObservable(resolveOk).subscribe({
      next: () => subscription.unsubscribe(),
      complete: () => notifications.push('complete'),
    })
    R.toObservable(resolveOk)
      .subscribe({ error: (error) => notifications.push(error) })
      .unsubscribe()
    await clock.tick()
    expect(notifications).to.eql([])
  })

  it('emit an error unchanged', async () => {
    for (const createObservable of [R.toObservable, R.observe])
      expect(await collectValues(createObservable(createLeftSource('no'))).catch((error) => error)).to.equal(
        'no',
      )
    const cancelled = R.observe(resolveOk, { signal: AbortSignal.abort() })
    expect(await collectValues(cancelled).catch((error) => error._tag)).to.equal('Cancelled')
  })

  it('log an error that the observer does not handle or that it throws', async () => {
    const consoleError = sinon.stub(console, 'error')
    R.observe(createLeftSource('no')).subscribe({})
    R.observe(resolveOk).subscribe({ next: throwError })
    await clock.tick()
    expect(consoleError.callCount).to.equal(2)
  })
})
