import type { IncomingMessage } from 'node:http'
import type { NameOption } from '../../core/instance/instance.ts'
import {
  callback,
  finiteDuration,
  integer,
  name,
  number,
  type OptionsInput,
  type Schema,
} from '../../core/instance/options.ts'
import type { Priority } from '../../core/concurrency/priority.ts'
import { tenantWeights, type Tenant, type TenantWeightsOption } from '../../core/concurrency/tenant.ts'

/** The fields that HTTP/1 and HTTP/2 requests have in common. */
export type RequestHead = Pick<IncomingMessage, 'method' | 'url' | 'headers' | 'socket'>

export interface GuardSettings<Request = IncomingMessage> extends NameOption, TenantWeightsOption {
  /** A backlog that can be processed within this time is served without shedding. Default 1000. */
  readonly burstMs: number
  /** The maximum queue time of a request during an overload. Default 30. */
  readonly maxWaitMs: number
  /** The maximum number of queued requests. Default 10 000. */
  readonly maxQueueSize: number
  /** The Retry-After of a 503 response, rounded up to whole seconds. Default 1000. */
  readonly retryAfterMs: number
  /** Returns the priority of `request`, or `'exempt'` to bypass the guard. The default priority is `'normal'`. */
  readonly priority: ((request: Request) => Priority | 'exempt' | undefined) | undefined
  /** Returns the tenant of `request`. Each priority's queue is then shared fairly among tenants. */
  readonly tenant: ((request: Request) => Tenant) | undefined
}

/** The options of `guardServer`. `Request` is the argument of `priority` and `tenant`. */
export type ServerGuardOptions<Request = IncomingMessage> = OptionsInput<GuardSettings<Request>>

export const serverGuardSchema: Schema<GuardSettings> = {
  kind: 'ServerGuard',
  fields: {
    name: { ...name, byDefault: 'server' },
    burstMs: { rule: number(1, 1e9), byDefault: 1000 },
    maxWaitMs: { rule: finiteDuration, byDefault: 30 },
    maxQueueSize: { rule: integer(0, 1e9), byDefault: 10_000 },
    retryAfterMs: { rule: finiteDuration, byDefault: 1000 },
    priority: { rule: callback },
    tenant: { rule: callback },
    tenantWeights,
  },
}
