// The code that a browser cannot use. Import it as `#platform`, which a browser bundle resolves to browser.ts.
export { readServerHttpFields as readHttpFields } from '../classification/clients/server/http-fields.ts'
export { SERVER_RULES as CLIENT_RULES } from '../classification/clients/server/rules.ts'
export { ignoreNestedErrorEvents } from '../lifetime/node-streams.ts'
export { enableFairQueuing } from '../concurrency/call-queue.ts'
export { tenantWeights } from '../concurrency/tenant.ts'
