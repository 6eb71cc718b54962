import type { Either } from 'fp-ts/lib/Either.js'
import { getCustomDescriptor, type CustomKind } from '../compose/define/define.ts'
import type { PolicyError } from '../compose/policy/options.ts'
import type { Policy } from '../compose/policy/policy.ts'
import type { CustomPart } from '../core/instance/custom-part.ts'
import type { DecoratorDescriptor } from '../core/instance/descriptor.ts'
import {
  getParts,
  Instance,
  instanceRule,
  type AnyInstance,
  type InternalInstance,
  type NameOption,
} from '../core/instance/instance.ts'
import {
  name as nameField,
  text,
  validateOption,
  type OptionsInput,
  type Rule,
  type Schema,
} from '../core/instance/options.ts'
import { left, right } from '../core/result.ts'
import type { Cache } from '../decorators/cache/cache.ts'
import type { CacheOptions } from '../decorators/cache/options.ts'
import { hasNewOptions } from './code-options.ts'
import {
  Config,
  createConfigInvalid,
  getEntryOptions,
  type ConfigInvalid,
  type Monitoring,
} from './config.ts'
import { BUILT_IN_DESCRIPTORS, DESCRIPTORS_BY_GETTER, getDescriptor } from './descriptors.ts'
import { getEntryKey } from './entry.ts'
import { InstanceTable, type InstanceEvent } from './instance-table.ts'
import { planRegistration, planReload, planRequest } from './plan.ts'

/** An instance was added or removed, or a config was reloaded. */
export type RegistryEvent = InstanceEvent | { readonly _tag: 'Reloaded' }

type CodeOptions<Options> = Partial<Omit<Options, 'name'>>

type Getter<Descriptor> =
  Descriptor extends DecoratorDescriptor<infer I, infer Options>
    ? (name: string, options?: CodeOptions<Options>) => I
    : never

/** Each creates its instance on first use. The `options` of all requests are merged, and the config overrides them. */
type Getters<X, Parts> = {
  readonly [Key in Exclude<keyof typeof DESCRIPTORS_BY_GETTER, 'cache' | 'policy'>]: Getter<
    (typeof DESCRIPTORS_BY_GETTER)[Key]
  >
} & {
  /** `A` is not verified, so request each cache from one call site. */
  cache<A = unknown>(name: string, options?: CodeOptions<CacheOptions<A>>): Cache<NoInfer<A>>
  /** Returns a policy of the instances named `name`. A reload can enable any part, so its type has every error. */
  policy(name: string): Policy<PolicyError | X, Parts>
}

/** The configured options of a worker pool. */
interface PoolSizes extends NameOption {
  readonly minThreads?: number
  readonly maxThreads?: number
  readonly maxQueueSize?: number
  readonly idleTimeoutMs?: number
}

export const registrySchema: Schema<NameOption> = { kind: 'Registry', fields: { name: nameField } }

const configRule: Rule = {
  allowed: 'the Right of decodeConfig() or loadConfig()',
  test: (value) => value instanceof Config,
}

const describeConflict = ({ schema }: DecoratorDescriptor): string =>
  `there is already another kind named "${schema.kind}"`

class InstanceRegistry<X> extends Instance<NameOption, RegistryEvent> {
  declare readonly kind: 'Registry'
  readonly #table = new InstanceTable((event) => this.emit?.(event))
  /** By kind in lower case, because kinds that differ only in case would have the same metric names. */
  readonly #descriptors = new Map(
    BUILT_IN_DESCRIPTORS.map((descriptor) => [descriptor.schema.kind.toLowerCase(), descriptor]),
  )

  metrics(): { readonly size: number } {
    return { size: this.#table.entries.size }
  }

  /**
   * Returns the single instance of a custom kind with `name`, which is created on first use.
   * @param kind The result of `defineDecorator`.
   * @param name The name of the instance.
   * @param options Merged with those of earlier requests, and overridden by the config. A conflict throws.
   */
  get<I extends CustomPart>(
    kind: CustomKind<I>,
    name: string,
    options?: CodeOptions<OptionsInput<NoInfer<I>['options']>>,
  ): I {
    const descriptor = getCustomDescriptor(this.kind, 'kind', kind)
    this.#reserveKind(descriptor)
    return this.requestInstance(descriptor, name, options) as unknown as I
  }

  /**
   * Returns the configured options of a worker pool, to spread into `makeWorkerPool`.
   * @param name The name of the pool.
   */
  workerPoolOptions(name: string): PoolSizes {
    const { config } = this.#table
    const descriptor = config.sections.keys().find(({ schema }) => schema.kind === 'WorkerPool')
    const entry = descriptor && config.getEntry(descriptor, name)
    const options: PoolSizes = { name, ...getEntryOptions(entry) }
    return { ...options, minThreads: Math.min(options.minThreads ?? 1, options.maxThreads ?? Infinity) }
  }

  /**
   * Adds an instance that was created elsewhere, with its parts, and returns it. A config that lists it applies.
   * @param instance An instance of any kind.
   */
  register<I extends AnyInstance>(instance: I): I {
    validateOption(this.kind, 'the instance', instance, instanceRule)
    for (const member of [instance, ...getParts(instance)]) this.#reserveKind(getDescriptor(member))
    const table = this.#table
    table.applyPlan(
      planRegistration(table.config, table.entries, instance as AnyInstance as InternalInstance),
    )
    return instance
  }

  /**
   * Removes an instance, and those of its parts that nothing else uses. They keep working outside the registry.
   * @param instance The instance. It is ignored if it is not in the registry.
   */
  remove(instance: AnyInstance): void {
    validateOption(this.kind, 'the instance', instance, instanceRule)
    const key = getEntryKey(getDescriptor(instance), instance.name)
    if (this.#table.entries.get(key)?.instance === (instance as InternalInstance).target)
      this.#table.applyPlan({ entries: new Map(), removedKeys: [key] })
  }

  instances(): readonly AnyInstance[] {
    return Array.from(this.#table.entries.values(), ({ instance }) => instance)
  }

  /**
   * Applies a config to every instance or to none. State and queued calls are preserved.
   * @param config The `Right` of `decodeConfig` or `loadConfig`.
   */
  reload(config: Config<X>): Either<ConfigInvalid, void> {
    validateOption(this.kind, 'config', config, configRule)
    const conflict = config.sections.keys().find((descriptor) => this.#hasConflict(descriptor))
    if (conflict)
      return left(createConfigInvalid([{ path: conflict.schema.kind, message: describeConflict(conflict) }]))
    const plan = planReload(config, this.#table.entries)
    if (plan._tag === 'Left') return plan
    for (const descriptor of config.sections.keys()) this.#reserveKind(descriptor)
    this.#table.applyPlan(plan.right, config)
    this.emit?.({ _tag: 'Reloaded' })
    return right(undefined)
  }

  /** @internal */
  requestInstance(descriptor: DecoratorDescriptor, name: string, codeOptions?: object): InternalInstance {
    validateOption(this.kind, 'name', name, text)
    const { entries, config } = this.#table
    const key = getEntryKey(descriptor, name)
    const entry = entries.get(key)
    if (!entry?.isRequested || hasNewOptions(entry, codeOptions))
      this.#table.applyPlan(planRequest(config, entries, descriptor, name, codeOptions))
    return entries.get(key)!.instance
  }

  /** @internal */
  getMonitoring(instance: AnyInstance): Monitoring {
    return this.#table.config.getEntry(getDescriptor(instance), instance.name)?.monitoring ?? {}
  }

  #hasConflict(descriptor: DecoratorDescriptor): boolean {
    return (this.#descriptors.get(descriptor.schema.kind.toLowerCase()) ?? descriptor) !== descriptor
  }

  #reserveKind(descriptor: DecoratorDescriptor): void {
    if (this.#hasConflict(descriptor)) throw new RangeError(`Registry: ${describeConflict(descriptor)}`)
    this.#descriptors.set(descriptor.schema.kind.toLowerCase(), descriptor)
  }
}

/** Instances by kind and name. The config's custom kinds add the errors `X` and the `Parts`. Created by `makeRegistry`. */
export type Registry<X = never, Parts = unknown> = InstanceRegistry<X> & Getters<X, Parts>

/**
 * Creates a registry.
 * @param config The initial config. The instances that it lists are created immediately, except for policies.
 */
export const makeRegistry = <X = never, Parts = unknown>(config?: Config<X, Parts>): Registry<X, Parts> => {
  const registry = new InstanceRegistry<X>(registrySchema, {})
  const getters = Object.entries(DESCRIPTORS_BY_GETTER).map(([getter, descriptor]) => [
    getter,
    (name: string, options?: object) => registry.requestInstance(descriptor, name, options),
  ])
  if (config !== undefined) registry.reload(config)
  return Object.assign(registry, Object.fromEntries(getters))
}
