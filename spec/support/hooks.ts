import sinon from 'sinon'

const unhandledRejections = []
process.on('unhandledRejection', (reason) => unhandledRejections.push(reason))

export const mochaHooks = {
  afterEach() {
    sinon.restore()
    if (unhandledRejections.length > 0)
      throw new Error('Unhandled promise rejection during the test', { cause: unhandledRejections.splice(0) })
  },
}
