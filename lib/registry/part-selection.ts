import { getKindKey, type DecoratorDescriptor, type PartSlot } from '../core/instance/descriptor.ts'
import { Instance, type InternalInstance } from '../core/instance/instance.ts'
import type { Config, ConfigEntry, Options } from './config.ts'
import { getDescriptor } from './descriptors.ts'
import type { EntryState } from './entry.ts'

/** The instance `name` that fills `slot`, or `false` for none. */
type Selection = { readonly slot: PartSlot; readonly name: string } | false

interface SelectedParts {
  readonly options: Options
  /** By key. Each overrides that key of `options`. */
  readonly selections: ReadonlyMap<string, Selection>
  /** The parts that a registered composite was created with and may still use, by key. */
  readonly ownParts: ReadonlyMap<string, InternalInstance>
  readonly savedOptions: Options
}

/** The inputs of the selection for the composite `name`. */
interface SelectionContext {
  readonly config: Config<unknown>
  readonly name: string
  readonly entry: ConfigEntry | undefined
  /** Whether code has requested the instance of `descriptor` called `name`. */
  isRequested(this: void, descriptor: DecoratorDescriptor): boolean
}

/** Returns the member of `parts` that is the substitute in `slot`, if there is one. */
export const getSubstitute = (parts: object | undefined, slot: PartSlot): InternalInstance | undefined => {
  const part: InternalInstance | undefined = Object(parts)[getKindKey(slot.descriptor)]
  return slot.substitute && part?.schema === slot.substitute.descriptor.schema ? part : undefined
}

const getLinkTarget = (
  entry: ConfigEntry | undefined,
  { descriptor }: PartSlot,
): string | boolean | undefined => entry?.links.get(getKindKey(descriptor))?.target

const createSelection = (slot: PartSlot, target: string | boolean, ownName: string): Selection =>
  target !== false && { slot, name: target === true ? ownName : target }

/** Selects the part in `slot` by the links of `entry`, or else by the listed and requested instances. */
const selectSlotPart = (
  { config, name, entry, isRequested }: SelectionContext,
  slot: PartSlot,
): Selection => {
  const { descriptor, substitute, enabledBy } = slot
  const isListed = (part: PartSlot): boolean => config.getListedEntry(part.descriptor, name) !== undefined
  const target = getLinkTarget(entry, slot)
  if (substitute) {
    const isConfigured = target !== undefined || config.getEntry(descriptor, name) || isRequested(descriptor)
    const substituteTarget = getLinkTarget(entry, substitute) ?? (!isConfigured || isListed(substitute))
    if (substituteTarget !== false) return createSelection(substitute, substituteTarget, name)
  }
  return createSelection(
    slot,
    target ?? (enabledBy === 'default' || (enabledBy === 'listed' && isListed(slot))),
    name,
  )
}

const selectCustomParts = ({ entry, name }: SelectionContext): Map<string, Selection> =>
  new Map(
    [...(entry?.links ?? [])]
      .filter(([, { descriptor }]) => descriptor.position)
      .map(([key, link]) => [key, createSelection(link, link.target, name)]),
  )

/** Whether a link of `entry` decides `slot` of a composite that has `parts`. */
const isSlotLinked = (entry: ConfigEntry | undefined, slot: PartSlot, parts: object): boolean => {
  const substituteTarget = slot.substitute && getLinkTarget(entry, slot.substitute)
  return (
    getLinkTarget(entry, slot) !== undefined ||
    Boolean(substituteTarget === false ? getSubstitute(parts, slot) : substituteTarget)
  )
}

/** Keeps the parts that code chose, except those that a link overrides, and a substitute for a configured kind. */
const selectRegisteredParts = (context: SelectionContext, state: EntryState): SelectedParts => {
  const { config, name, entry, isRequested } = context
  const [instance, composition] = [state.instance!, state.descriptor.composition!]
  // The first spread preserves the order of the custom parts.
  const ownOptions: Options = {
    ...state.savedOptions,
    ...instance.explicitOptions,
    ...instance.parts,
    ...state.savedOptions,
  }
  const ownParts = new Map(
    Object.entries(ownOptions).filter(
      (option): option is [string, InternalInstance] => option[1] instanceof Instance,
    ),
  )
  const selections = selectCustomParts(context)
  const savedKeys = [...selections.keys(), ...Object.keys(entry?.options ?? {})]
  for (const [key, part] of ownParts) {
    const descriptor = getDescriptor(part)
    if (!descriptor.position) continue
    savedKeys.push(key)
    // Code may have put the linked kind under another key.
    if (getLinkTarget(entry, { descriptor }) !== undefined) selections.getOrInsert(key, false)
  }
  for (const slot of composition.slots) {
    const [key, substitute] = [getKindKey(slot.descriptor), getSubstitute(ownOptions, slot)]
    const isConfigured = config.getListedEntry(slot.descriptor, name) || isRequested(slot.descriptor)
    if (isSlotLinked(entry, slot, ownOptions)) {
      selections.set(key, selectSlotPart(context, slot))
      savedKeys.push(key)
    } else if (substitute && isConfigured && composition.isOwnPart(instance, substitute)) {
      selections.set(key, { slot, name })
      ownParts.delete(key)
    }
  }
  const savedOptions = Object.fromEntries(
    [...Object.keys(ownOptions).filter((key) => savedKeys.includes(key)), ...savedKeys].map((key) => [
      key,
      ownOptions[key],
    ]),
  )
  return { options: { ...ownOptions, ...entry?.options }, selections, ownParts, savedOptions }
}

/** Selects the parts of the composite `state`. Only a listed entry of `config` applies to a registered one. */
export const selectParts = (
  config: Config<unknown>,
  state: EntryState,
  isRequested: SelectionContext['isRequested'],
): SelectedParts => {
  const { descriptor, name, origin } = state
  const entry = config[origin === 'registered' ? 'getListedEntry' : 'getEntry'](descriptor, name)
  const context = { config, name, entry, isRequested }
  if (origin === 'registered') return selectRegisteredParts(context, state)
  const selections = selectCustomParts(context)
  for (const slot of descriptor.composition!.slots)
    selections.set(getKindKey(slot.descriptor), selectSlotPart(context, slot))
  return { options: { name, ...entry?.options }, selections, ownParts: new Map(), savedOptions: {} }
}
