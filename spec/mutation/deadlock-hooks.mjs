// Stryker disables mocha's timeout, so a test that awaits a promise which never settles would last until Stryker's
// timeout. These hooks fail it once nothing is left that could resume it, which does not depend on the machine's load.
const POLL_INTERVAL_MS = 20
const MAX_IDLE_POLLS = 8
/** The worker's own connections to Stryker. A test that uses a socket also has a `TCPServerWrap`. */
const WORKER_RESOURCES = new Set(['PipeWrap', 'TCPSocketWrap'])
// Read before a spec installs fake timers.
const { setInterval, clearInterval } = globalThis

let pollTimer

export const mochaHooks = {
  beforeEach() {
    const test = this.currentTest
    let idlePollCount = 0
    clearInterval(pollTimer)
    pollTimer = setInterval(() => {
      const isIdle = process.getActiveResourcesInfo().every((type) => WORKER_RESOURCES.has(type))
      idlePollCount = isIdle ? idlePollCount + 1 : 0
      if (idlePollCount === MAX_IDLE_POLLS)
        test.callback?.(
          new Error('Deadlock: the test is pending, and the event loop has no timer or request'),
        )
    }, POLL_INTERVAL_MS).unref()
  },
  afterEach() {
    clearInterval(pollTimer)
  },
}
