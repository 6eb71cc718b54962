import type { IncomingMessage } from 'node:http'
import { PRIORITIES, type Priority } from '../../core/concurrency/priority.ts'
import type { Tenant } from '../../core/concurrency/tenant.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { keyRule } from '../../core/instance/key.ts'
import { oneOf, validateOption, type Rule } from '../../core/instance/options.ts'
import { serverGuardSchema, type GuardSettings, type RequestHead } from './options.ts'

/** Calls the option `name`. If it throws or its result violates `rule`, logs the error and returns `undefined`. */
const callClassifier = <A>(
  name: string,
  rule: Rule,
  classify: ((request: IncomingMessage) => A | undefined) | undefined,
  request: RequestHead,
): A | undefined => {
  try {
    const result = classify?.(request as IncomingMessage) ?? undefined
    if (result !== undefined)
      validateOption(serverGuardSchema.kind, `the result of ${name}(request)`, result, rule)
    return result
  } catch (error) {
    logCallbackError(error)
    return undefined
  }
}

const priorityRule = oneOf(...PRIORITIES, 'exempt')

export const getPriority = ({ priority }: GuardSettings, request: RequestHead): Priority | 'exempt' =>
  callClassifier('priority', priorityRule, priority, request) ?? 'normal'

export const getTenant = ({ tenant }: GuardSettings, request: RequestHead): Tenant =>
  callClassifier('tenant', keyRule, tenant, request)
