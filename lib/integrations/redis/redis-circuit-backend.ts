import * as t from 'io-ts'
import type { CircuitBreaker } from '../../decorators/circuit-breaker/circuit-breaker.ts'
import type { CircuitBackend } from '../../decorators/circuit-breaker/circuit-backend.ts'
import { restoreState } from '../../decorators/circuit-breaker/restore-state.ts'
import type { CircuitState, StateEpoch } from '../../decorators/circuit-breaker/state-machine.ts'
import { now } from '../../core/time/clock.ts'
import { logCallbackError } from '../../core/instance/instance.ts'
import { suspendCall } from '../../core/execution/suspend.ts'
import type { ResultCallback, Scope, Step } from '../../core/execution/scope.ts'
import { circuitFields, outcomeCodec } from '../snapshot/codec.ts'
import { defineScript } from './client.ts'
import { InstanceChannel, createToken } from './instance-channel.ts'
import { decodeJson } from '../snapshot/decode-json.ts'

const KEY_TTL_MS = 24 * 3_600_000

// Writes and reads the circuit. ARGV: 1 the deadline of the command. For a write also: 2 its origin; 3 the revision that
// the replica last read; 4 the new revision; 5 the circuit as JSON; 6 its age in ms; 7 an upper bound of its server
// time. A write always succeeds against the revision that it has read. Against any other, a manual one succeeds unless
// a later manual one has, and an automatic one succeeds if the stored state is older and automatic too.
const EXCHANGE = defineScript(`
if now > (tonumber(ARGV[1]) or now) then return { now } end
if ARGV[2] then
  local revision, storedSince, forced = unpack(redis.call('HMGET', KEYS[1], 'revision', 'since', 'forced'))
  local since = math.floor(math.min(now - ARGV[6], tonumber(ARGV[7])))
  local isForced = ARGV[2] == 'manual' and (revision == ARGV[3] or since >= (tonumber(forced) or 0))
  local isNewer = ARGV[2] == 'automatic' and storedSince ~= forced and since > (tonumber(storedSince) or 0)
  if not revision or revision == ARGV[3] or isForced or isNewer then
    since = string.format('%d', since)
    redis.call('DEL', KEYS[2])
    redis.call('HSET', KEYS[1], 'revision', ARGV[4], 'circuit', ARGV[5], 'since', since)
    if isForced then redis.call('HSET', KEYS[1], 'forced', since) end
  end
end
redis.call('PEXPIRE', KEYS[1], ${KEY_TTL_MS})
local stored = redis.call('HMGET', KEYS[1], 'revision', 'circuit', 'since')
return { now, { stored[1] or '', stored[2] or '', now - (tonumber(stored[3]) or now) } }`)

/** `stored` is omitted if the command has missed its deadline. */
type ExchangeReply = [time: number, stored?: [revision: string, circuit: string, ageMs: number]]

// Each hash field is a probe ID. Its value is the expiry time of the permit, or the outcome from 0 to 3. ARGV: 1 the
// expected revision; 2 the probe ID; 3 an outcome, "neutral" to release the permit, or "take" with 4 the permit count
// and 5 the timeout in ms.
const PROBE = defineScript(`
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[1] then return { -1 } end
if ARGV[3] == 'neutral' then redis.call('HDEL', KEYS[2], ARGV[2])
elseif ARGV[3] ~= 'take' then redis.call('HSET', KEYS[2], ARGV[2], ARGV[3]) end
local fields, reply, running = redis.call('HGETALL', KEYS[2]), { 0 }, 0
for index = 1, #fields, 2 do
  local value = tonumber(fields[index + 1]) or 4
  if value < 4 then reply[#reply + 1] = { fields[index], value }
  elseif value > now then running = running + 1
  else redis.call('HDEL', KEYS[2], fields[index]) end
end
if ARGV[3] == 'take' and running + #reply - 1 < tonumber(ARGV[4]) then
  redis.call('HSET', KEYS[2], ARGV[2], string.format('%d', now + ARGV[5]))
  reply[1] = 1
end
redis.call('PEXPIRE', KEYS[2], ${KEY_TTL_MS})
return reply`)

/** `status` is 1 if a permit was granted, -1 if the expected revision is stale, and otherwise 0. */
type ProbeReply = [status: -1 | 0 | 1, ...outcomes: [probeId: string, outcome: number][]]

const circuitCodec = t.type(circuitFields)

/**
 * Shares the state of a breaker between replicas. Each replica evaluates its own window and publishes its transitions.
 * Only probes use Redis on each call: they acquire their permits and aggregate their outcomes there.
 */
export class RedisCircuitBackend implements CircuitBackend {
  readonly #breaker: CircuitBreaker
  readonly #channel: InstanceChannel
  readonly #probeKeys: string[]
  #revision = ''
  /** The origin of a transition that is not sent yet. A restored one overrides no other replica's. */
  #unsentTransition: 'automatic' | 'manual' | 'restored' | undefined
  #isRestoring = false
  #nextProbeRequestAt = 0
  /** The probes whose outcomes are recorded in the current epoch. */
  #countedProbeIds = new Set<string>()

  constructor(breaker: CircuitBreaker) {
    this.#breaker = breaker
    this.#channel = new InstanceChannel(breaker, 'circuit', {
      onChange: () => this.#channel.outbox.flush(),
      // Only a manual transition keeps the breaker from garbage collection and extends the timeout of `close()`.
      hasPendingWrites: () => this.#unsentTransition === 'manual',
      send: () => this.#exchangeState(),
    })
    this.#probeKeys = [`${this.#channel.key}:probes`]
    this.#channel.needsInitialRead = true
    this.#channel.outbox.flush()
  }

  onManualTransition(): void {
    this.#unsentTransition = 'manual'
    this.#channel.outbox.flush()
  }

  onTransition(to: CircuitState): void {
    this.#countedProbeIds = new Set()
    this.#nextProbeRequestAt = 0
    // Each replica derives the transition to half-open from its own clock.
    if (this.#isRestoring || to === 'half-open') return
    // Before the first read, any transition but an opening sets the initial state.
    if (this.#unsentTransition !== 'manual')
      this.#unsentTransition = this.#channel.needsInitialRead && to !== 'open' ? 'restored' : 'automatic'
    this.#channel.outbox.flush()
  }

  admitOrReject(inner: Step, scope: Scope, done: ResultCallback): void {
    if (this.#channel.needsSync(scope.now()))
      this.#channel.waitForSync(scope, done, () => this.admitOrReject(inner, scope, done))
    else if (this.#breaker.stateMachine.advance(scope.now()).state === 'half-open' && this.#channel.isSharing)
      this.#runProbe(inner, scope, done)
    else this.#breaker.admitOrReject(inner, scope, done)
  }

  #runProbe(inner: Step, scope: Scope, done: ResultCallback): void {
    const breaker = this.#breaker
    const { stateMachine } = breaker
    const { epoch } = stateMachine
    const permit =
      scope.now() < this.#nextProbeRequestAt || this.#unsentTransition
        ? undefined
        : stateMachine.admit(scope.now())
    if (!permit) return breaker.waitOrReject(inner, scope, done)

    const probeId = createToken()
    let isGranted = false
    const releasePermit = (): void => {
      stateMachine.complete(permit, undefined, now())
      if (isGranted) void this.#runProbeScript(epoch, probeId, 'neutral')
      isGranted = false
    }
    permit.onOutcome = (outcome) => {
      if (stateMachine.epoch !== epoch) return
      this.#countedProbeIds.add(probeId)
      void this.#runProbeScript(epoch, probeId, String(outcome ?? 'neutral'))
    }
    const resume = suspendCall(scope, done, releasePermit, () => {
      if (isGranted && stateMachine.epoch === epoch) return breaker.runAdmitted(permit, inner, scope, done)
      releasePermit()
      if (stateMachine.epoch.state === 'closed') this.admitOrReject(inner, scope, done)
      else breaker.waitOrReject(inner, scope, done)
    })
    const { permittedNumberOfCallsInHalfOpenState: permits, probeTimeoutMs } = breaker.options
    const pendingReply = this.#runProbeScript(
      epoch,
      probeId,
      'take',
      String(permits),
      String(Math.min(probeTimeoutMs, KEY_TTL_MS)),
    )
    void this.#channel.store.connection.awaitWithTimeout(pendingReply).then((reply) => {
      isGranted = !reply || reply[0] === 1
      if (!isGranted) this.#nextProbeRequestAt = now() + this.#channel.store.options.syncIntervalMs
      return scope.interruption ? releasePermit() : resume()
    })
  }

  /** Acquires or releases the permit of `probeId`, and records the probe outcomes of other replicas. */
  async #runProbeScript(
    epoch: StateEpoch,
    probeId: string,
    ...args: string[]
  ): Promise<ProbeReply | undefined> {
    const reply = await this.#channel.runScript<ProbeReply>(
      PROBE,
      [this.#revision, probeId, ...args],
      this.#probeKeys,
    )
    const [status, ...outcomes] = reply ?? [0]
    if (status === -1) this.#channel.outbox.flush()
    for (const [otherProbeId, outcome] of outcomes) {
      if (
        this.#breaker.stateMachine.epoch !== epoch ||
        this.#countedProbeIds.has(otherProbeId) ||
        !outcomeCodec.is(outcome)
      )
        continue
      this.#countedProbeIds.add(otherProbeId)
      try {
        this.#breaker.stateMachine.complete(epoch, outcome, now())
      } catch (error) {
        logCallbackError(error)
      }
    }
    return reply
  }

  /** Writes the unsent transition, if there is one, and reads the shared state. */
  async #exchangeState(): Promise<boolean> {
    const channel = this.#channel
    // An opening whose wait has ended says nothing about the dependency now.
    if (this.#unsentTransition === 'automatic' && this.#breaker.state === 'half-open')
      this.#unsentTransition = undefined
    // Writes are ordered by server time, so the first exchange only reads, which sets `clock`.
    const transition = channel.clock.isKnown ? this.#unsentTransition : undefined
    const [revision, sentAt] = [createToken(), now()]
    if (transition) this.#unsentTransition = undefined
    const reply = await channel.runScript<ExchangeReply>(
      EXCHANGE,
      [
        channel.getCommandDeadline(),
        ...(transition ? [transition, this.#revision, revision, ...this.#encodeState()] : []),
      ],
      this.#probeKeys,
    )
    const stored = reply?.[1]
    if (!stored && this.#unsentTransition !== 'manual')
      this.#unsentTransition = transition === 'manual' ? transition : (this.#unsentTransition ?? transition)
    if (!reply) return false
    channel.clock.recordSample(sentAt, reply[0])
    if (!stored || this.#unsentTransition) channel.outbox.flush()
    if (!stored) return true
    channel.needsInitialRead = false
    // Publish even a rejected write: the stored state may be this replica's earlier write, whose reply was lost.
    if (transition) channel.publish('')
    if (stored[0] === revision) this.#revision = revision
    else if (!this.#unsentTransition) this.#applyRemoteState(...stored, transition !== undefined)
    return true
  }

  /** Returns the circuit as JSON, its age in ms, and an upper bound of its server time. */
  #encodeState(): string[] {
    const { epoch, openings, backoffMs } = this.#breaker.stateMachine
    return [
      JSON.stringify({ state: epoch.state, openings, backoffMs }),
      String(now() - epoch.since),
      String(this.#channel.clock.toLatestServerTime(epoch.since)),
    ]
  }

  #applyRemoteState(revision: string, json: string, ageMs: number, wasWriteRejected: boolean): void {
    const circuit = decodeJson(circuitCodec, json)
    const hasChanged = wasWriteRejected || revision !== this.#revision
    this.#revision = revision
    if (!circuit) {
      // The stored state is missing or invalid, so write the local state back.
      if (this.#breaker.stateMachine.epoch.state !== 'closed' && hasChanged)
        this.#unsentTransition = 'restored'
      if (this.#unsentTransition) this.#channel.outbox.flush()
    } else if (hasChanged) {
      this.#isRestoring = true
      // io-ts keeps unknown properties, so the fields are selected by name.
      const { state, openings, backoffMs } = circuit.right
      restoreState(this.#breaker, { state, openings, backoffMs, since: now() - Math.max(0, ageMs) })
      this.#isRestoring = false
    }
  }
}
