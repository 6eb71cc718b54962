import { omitUndefined } from '../compose/policy/parts.ts'
import type { DecoratorDescriptor, PartSlot } from '../core/instance/descriptor.ts'
import { resolveOptions } from '../core/instance/options.ts'
import { findMissingOptions, type Config } from './config.ts'
import { BUILT_IN_DESCRIPTORS, getDescriptor } from './descriptors.ts'
import { getChangedOptions, getEntryKey, type EntryState, type Plan, type PlannedEntry } from './entry.ts'
import { getSubstitute, selectParts } from './part-selection.ts'

export type Entries = ReadonlyMap<string, EntryState>
type Resolution = Pick<PlannedEntry, 'options' | 'references' | 'savedOptions' | 'inactiveKeys'>

const MAX_INSTANCES = 100_000

/** Returns the slot in which an instance of `descriptor` replaces a substitute, and the kind that has that slot. */
const findSubstitutedSlot = (
  descriptor: DecoratorDescriptor,
): { readonly composite: DecoratorDescriptor; readonly slot: PartSlot } | undefined => {
  for (const composite of BUILT_IN_DESCRIPTORS)
    for (const slot of composite.composition?.slots ?? [])
      if (slot.substitute && slot.descriptor === descriptor) return { composite, slot }
}

/** Accumulates the `entries` of a plan, as an overlay on the current entries. */
export class PlanBuilder implements Plan {
  readonly entries = new Map<string, PlannedEntry>()
  readonly removedKeys: string[] = []
  readonly #config: Config<unknown>
  readonly #current: Entries
  #size: number

  constructor(config: Config<unknown>, current: Entries) {
    this.#config = config
    this.#current = current
    this.#size = current.size
  }

  find(descriptor: DecoratorDescriptor, name: string): EntryState | undefined {
    const key = getEntryKey(descriptor, name)
    return this.entries.get(key) ?? this.#current.get(key)
  }

  /** Returns the state of an instance that is about to be used. If it `hasOptions`, one that is only listed is replaced. */
  claim(descriptor: DecoratorDescriptor, name: string, hasOptions = false): EntryState {
    const state = this.find(descriptor, name)
    const inherited = this.#inheritOptions(descriptor, name)
    if (!state || (state.origin === 'listed' && (hasOptions || inherited)))
      return {
        descriptor,
        name,
        origin: 'claimed',
        isRequested: false,
        codeOptions: {},
        inheritedOptions: inherited,
      }
    return state.origin === 'listed' ? { ...state, origin: 'claimed' } : state
  }

  /** Adds `state` as requested by code. It then replaces the substitute in the composite with the same name. */
  request(state: EntryState): void {
    const substituted = findSubstitutedSlot(state.descriptor)
    const composite = substituted && this.find(substituted.composite, state.name)
    // A limit that is already in standalone use keeps its defaults when a composite is requested later.
    const policyDefaults = state.policyDefaults ?? (substituted && !composite ? {} : undefined)
    this.add({ ...state, policyDefaults, isRequested: true })
    if (composite) this.add(composite)
  }

  /** Adds `state` and the entries that it refers to, and returns its key. Throws if any options are invalid. */
  add(state: EntryState): string {
    const { descriptor, name } = state
    const resolution = descriptor.composition ? this.#resolveParts(state) : this.#resolveOptions(state)
    if (!this.find(descriptor, name) && ++this.#size > MAX_INSTANCES)
      throw new RangeError(
        `Registry: cannot add "${name}": the limit is ${MAX_INSTANCES} instances; use keyed() for an unbounded set of names`,
      )
    const key = getEntryKey(descriptor, name)
    this.entries.set(key, { ...state, ...resolution })
    return key
  }

  /** Returns the options that a new instance inherits from the substitute that it replaces. */
  #inheritOptions(descriptor: DecoratorDescriptor, name: string): object | undefined {
    const substituted = findSubstitutedSlot(descriptor)
    const substitute =
      substituted && getSubstitute(this.find(substituted.composite, name)?.instance?.parts, substituted.slot)
    return substitute && substituted.slot.substitute!.convertOptions(substitute.explicitOptions)
  }

  #resolveOptions(state: EntryState): Resolution {
    const { descriptor, name, instance, appliedOptions = {} } = state
    if (!descriptor.make && !descriptor.isTunable) return { options: appliedOptions, references: {} }
    const entry = this.#config[state.origin === 'registered' ? 'getListedEntry' : 'getEntry'](
      descriptor,
      name,
    )
    // A file of another library keeps that library's defaults, and a configured limit keeps its standalone defaults.
    const usesPolicyDefaults = !entry || (!entry.getDefaults && !findSubstitutedSlot(descriptor))
    const explicitOptions = {
      ...omitUndefined(state.inheritedOptions ?? {}),
      ...omitUndefined(state.codeOptions),
      ...entry?.options,
      name,
    }
    const options: Record<string, unknown> = {
      ...entry?.getDefaults?.(explicitOptions),
      ...(usesPolicyDefaults && state.policyDefaults),
      ...explicitOptions,
    }
    const references: Record<string, string> = {}
    for (const [option, link] of entry?.links ?? []) {
      delete options[option]
      references[option] = this.add(this.claim(link.descriptor, String(link.target)))
    }
    const missing = findMissingOptions(descriptor, options)
    if (missing.length > 0)
      throw new RangeError(
        `"${name}" is missing the required ${missing.join(' and ')}: list it in the config under ${descriptor.schema.kind.toLowerCase()}.instances, or pass options`,
      )
    if (instance) instance.validateUpdate(getChangedOptions(appliedOptions, options))
    else resolveOptions(descriptor.schema, options)
    return { options, references }
  }

  /** Adds the selected parts of a composite, and those of its own parts that are in the registry. */
  #resolveParts(state: EntryState): Resolution {
    const isRequested = (descriptor: DecoratorDescriptor): boolean =>
      Boolean(this.find(descriptor, state.name)?.isRequested)
    const { selections, ownParts, savedOptions, ...selected } = selectParts(this.#config, state, isRequested)
    const options = { ...selected.options }
    const references: Record<string, string> = {}
    const inactiveKeys: string[] = []
    for (const [key, part] of ownParts) {
      const partState = this.find(getDescriptor(part), part.name)
      if (partState?.instance !== part.target) continue
      if (selections.has(key)) inactiveKeys.push(this.add(partState))
      else references[key] = this.add(partState)
    }
    for (const [key, selection] of selections) {
      options[key] = false
      if (selection) references[key] = this.#addPart(selection.slot, selection.name)
    }
    return { options, references, savedOptions, inactiveKeys }
  }

  #addPart({ descriptor, getDefaults }: PartSlot, name: string): string {
    const state = this.claim(descriptor, name)
    return this.add(
      state.origin === 'registered'
        ? state
        : { ...state, policyDefaults: state.policyDefaults ?? getDefaults?.(name) },
    )
  }
}
