/**
 * Plans the changes to a registry. The exported functions are pure: they compute and validate the desired entries,
 * and neither create nor update an instance of the registry. `InstanceTable` applies the result.
 */
import type { Either } from 'fp-ts/lib/Either.js'
import { getMessage } from '../core/errors.ts'
import type { DecoratorDescriptor } from '../core/instance/descriptor.ts'
import { getParts, type InternalInstance } from '../core/instance/instance.ts'
import { resolveOptions } from '../core/instance/options.ts'
import { left, right } from '../core/result.ts'
import { mergeCodeOptions } from './code-options.ts'
import {
  createConfigInvalid,
  findMissingOptions,
  getEntryOptions,
  type Config,
  type ConfigInvalid,
  type ConfigProblem,
} from './config.ts'
import { getDescriptor } from './descriptors.ts'
import { getEntryKey, getRetainedKeys, type EntryState, type Plan } from './entry.ts'
import { PlanBuilder, type Entries } from './plan-builder.ts'

/** Plans a request by code for the instance `name`. Throws if its options are invalid or conflict. */
export const planRequest = (
  config: Config<unknown>,
  current: Entries,
  descriptor: DecoratorDescriptor,
  name: string,
  codeOptions?: object,
): Plan => {
  const plan = new PlanBuilder(config, current)
  const state = plan.claim(descriptor, name, codeOptions !== undefined)
  plan.request({ ...state, codeOptions: mergeCodeOptions(state, codeOptions ?? {}) })
  return plan
}

/** Plans the registration of `instance` and its parts. Throws if the name of one of them is in use. */
export const planRegistration = (
  config: Config<unknown>,
  current: Entries,
  instance: InternalInstance,
): Plan => {
  const plan = new PlanBuilder(config, current)
  const getState = ({ target }: InternalInstance): EntryState => {
    const { kind, name } = target
    const [descriptor, codeOptions] = [getDescriptor(target), { ...target.explicitOptions }]
    const state = plan.find(descriptor, name)
    if (!state || state.origin === 'listed')
      return {
        descriptor,
        name,
        origin: 'registered',
        isRequested: false,
        codeOptions,
        instance: target,
        appliedOptions: codeOptions,
      }
    if (state.instance === target) return state
    throw new RangeError(`Registry: there is already another ${kind} named "${name}"`)
  }
  const partKeys = getParts(instance).map((part) => plan.add(getState(part)))
  plan.request(getState(instance))
  // A substitute that the plan replaces at once is not registered.
  const retainedKeys = getRetainedKeys(plan.entries.get(getEntryKey(getDescriptor(instance), instance.name))!)
  for (const key of partKeys) if (!retainedKeys.includes(key)) plan.entries.delete(key)
  return plan
}

/**
 * Plans a reload by mark and sweep. The roots are the requested entries and the instances that `config` lists, and
 * every entry that they do not reference is removed. With no `current` entries, this validates `config`.
 */
export const planReload = (
  config: Config<unknown>,
  current: Entries = new Map(),
): Either<ConfigInvalid, Plan> => {
  const plan = new PlanBuilder(config, current)
  const problems = new Map<string, ConfigProblem>()
  const collectProblem = (path: string, planEntry: () => unknown): void => {
    try {
      planEntry()
    } catch (error) {
      problems.set(path, { path, value: undefined, message: getMessage(error) })
    }
  }
  for (const { descriptor, name, isRequested } of current.values()) {
    const path = config.getListedEntry(descriptor, name)?.path ?? `${descriptor.schema.kind} "${name}"`
    if (isRequested) collectProblem(path, () => plan.add(plan.find(descriptor, name)!))
  }
  for (const [descriptor, { instances, fallback }] of config.sections) {
    if (!descriptor.make) continue
    for (const [name, { path }] of instances) {
      const key = getEntryKey(descriptor, name)
      const state = current.get(key)
      const listed = { descriptor, name, codeOptions: {}, ...(state?.origin !== 'registered' && state) }
      if (plan.entries.has(key) || state?.isRequested) continue
      // A composite is created on first use, so its plan is only validated.
      collectProblem(path, () =>
        descriptor.composition
          ? planRequest(config, current, descriptor, name)
          : plan.add({ ...listed, origin: 'listed', isRequested: false }),
      )
    }
    // Code may pass the required options that a fallback lacks, so only a complete one is validated as a whole.
    const options = getEntryOptions(fallback)
    if (fallback && findMissingOptions(descriptor, options).length === 0)
      collectProblem(fallback.path, () => resolveOptions(descriptor.schema, options))
  }
  for (const key of current.keys()) if (!plan.entries.has(key)) plan.removedKeys.push(key)
  return problems.size === 0 ? right(plan) : left(createConfigInvalid([...problems.values()]))
}
