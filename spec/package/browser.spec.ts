import { readFileSync } from 'node:fs'
import { expect } from 'chai'
import { buildSync } from 'esbuild'
import { makeConsumer } from '../support/consumer.ts'
import { CHROMIUM, describeWith, launchChromium } from '../support/programs.ts'
import { useServers } from '../support/tools.ts'

describeWith(CHROMIUM, 'the packed package in Chromium', (chromium) => {
  const serve = useServers()

  it('passes the smoke test, including a fetch of a relative URL', async function () {
    this.timeout(60_000)
    const { directory, write } = makeConsumer(['p-limit'])
    write('runtime-smoke-test.mjs', readFileSync('spec/fixtures/runtime-smoke-test.mjs', 'utf8'))
    const contents = `
      import * as R from 'resilience-ts'
      import { fetch } from 'resilience-ts/fetch'
      import { runSmokeTest } from './runtime-smoke-test.mjs'
      globalThis.outcome = Promise.all([runSmokeTest(R), R.toPromise(fetch('/page')).then((response) => response.text())])`
    const [{ text }] = buildSync({
      stdin: { contents, resolveDir: directory },
      bundle: true,
      minify: true,
      write: false,
    }).outputFiles
    const url = await serve((_request, response) =>
      response.setHeader('content-type', 'text/html').end('page'),
    )
    const browser = await launchChromium(chromium)
    try {
      const page = await browser.newPage()
      await page.goto(url)
      await page.addScriptTag({ content: text })
      expect(await page.evaluate('outcome')).to.eql(['ok', 'page'])
    } finally {
      await browser.close()
    }
  })
})
