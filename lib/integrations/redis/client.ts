import { createHash } from 'node:crypto'
import { getMessage } from '../../core/errors.ts'
import type { Rule } from '../../core/instance/options.ts'
import type { UnsafeAny } from '../../core/types.ts'

/** An ioredis or node-redis client, for one server or a cluster. */
export type RedisClient = { eval(...args: UnsafeAny[]): Promise<unknown> } & (
  | { evalsha(...args: UnsafeAny[]): Promise<unknown> }
  | { evalSha(...args: UnsafeAny[]): Promise<unknown> }
)

export const clientRule: Rule = {
  allowed: 'an ioredis or node-redis client',
  test: (value) => 'eval' in Object(value) && ('evalsha' in Object(value) || 'evalSha' in Object(value)),
}

export interface Script {
  readonly source: string
  readonly sha: string
}

/** Prefixes each string of a reply with ':', because a client may return numbers as strings and strings as Buffers. */
const TAG_STRINGS = `
local function tagStrings(value)
  if type(value) == 'string' then return ':' .. value end
  if type(value) == 'table' then for index = 1, #value do value[index] = tagStrings(value[index]) end end
  return value
end`

const decodeReply = (reply: unknown): unknown => {
  if (Array.isArray(reply)) return reply.map(decodeReply)
  const text = String(reply)
  return text.startsWith(':') ? text.slice(1) : Number(text)
}

/** `body` can read the server time in ms as `now`, so that no script depends on the clock of a replica. */
export const defineScript = (body: string): Script => {
  const source = `local time = redis.call('TIME')\nlocal now = time[1] * 1000 + time[2] / 1000${TAG_STRINGS}\nreturn tagStrings((function() ${body}\nend)())`
  return { source, sha: createHash('sha1').update(source).digest('hex') }
}

/** Runs a script by its SHA-1, and sends its source if the server has not cached it. */
export const evaluateScript = async <Reply>(
  client: RedisClient,
  { source, sha }: Script,
  keys: string[],
  args: string[],
): Promise<Reply> => {
  const commandArgs = 'evalsha' in client ? [keys.length, keys, args] : [{ keys, arguments: args }]
  try {
    return decodeReply(
      await ('evalsha' in client ? client.evalsha(sha, ...commandArgs) : client.evalSha(sha, ...commandArgs)),
    ) as Reply
  } catch (error) {
    if (getMessage(error).startsWith('NOSCRIPT'))
      return decodeReply(await client.eval(source, ...commandArgs)) as Reply
    throw error
  }
}
