import type { IncomingMessage } from 'node:http'
import { CircuitBreaker } from '../../decorators/circuit-breaker/circuit-breaker.ts'
import type { Registry } from '../../registry/registry.ts'
import type { CircuitState } from '../../decorators/circuit-breaker/state-machine.ts'
import { toUpperSnakeCase } from './actuator.ts'
import type { MonitorSettings } from './options.ts'

export type JsonReply = readonly [status: number, body: object]

const STATES_BY_COMMAND = new Map<unknown, CircuitState>([
  ['CLOSE', 'closed'],
  ['FORCE_OPEN', 'forced-open'],
  ['DISABLE', 'disabled'],
])
const MAX_BODY_LENGTH = 1024

/** Returns the body of `request`, or `undefined` if the stream exceeds `MAX_BODY_LENGTH`. */
const readBody = async (request: IncomingMessage & { body?: unknown }): Promise<string | undefined> => {
  // A framework's body parser may already have consumed the stream.
  if (request.readableEnded) return JSON.stringify(request.body ?? null)
  let body = ''
  for await (const chunk of request.iterator({ destroyOnReturn: false }))
    if ((body += chunk).length > MAX_BODY_LENGTH) return undefined
  return body
}

const parseTargetState = (body: string): CircuitState | undefined => {
  try {
    return STATES_BY_COMMAND.get(JSON.parse(body).updateState)
  } catch {
    return undefined
  }
}

/** Handles `POST /circuitbreakers/{name}`: moves the breaker to the state that the body's `updateState` selects. */
export const forceState = async (
  request: IncomingMessage,
  name: string,
  registry: Registry<unknown>,
  { authorize }: MonitorSettings,
): Promise<JsonReply> => {
  if (!authorize) return [403, { error: 'Forcing a state requires the authorize option of makeMonitor' }]
  // oxlint-disable-next-line no-unnecessary-boolean-literal-compare -- only `true` authorizes, not any truthy value
  if ((await authorize(request)) !== true) return [403, { error: 'Not authorized' }]
  // CSRF protection: a cross-origin request with this content type requires a CORS preflight.
  if (!/^application\/json\b/i.test(request.headers['content-type'] ?? ''))
    return [415, { error: 'Content-Type must be application/json' }]
  const breaker = registry
    .instances()
    .filter((instance) => instance instanceof CircuitBreaker)
    .find((candidate) => candidate.name === name)
  if (!breaker) return [404, { error: `No circuit breaker is named ${JSON.stringify(name)}` }]
  const body = await readBody(request)
  if (body === undefined) return [413, { error: `The body must be at most ${MAX_BODY_LENGTH} bytes` }]
  const state = parseTargetState(body)
  if (!state)
    return [400, { error: `updateState must be one of ${[...STATES_BY_COMMAND.keys()].join(', ')}` }]
  breaker.transitionTo(state)
  return [200, { circuitBreakerName: name, currentState: toUpperSnakeCase(breaker.state) }]
}
