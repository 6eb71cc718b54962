import { formatValue } from '../../core/instance/options.ts'
import { createConfigInvalid, type ConfigInvalid, type ConfigProblem } from '../../registry/config.ts'
import { isMapping } from './documents.ts'
import { findClosestName, MAX_CANDIDATES } from './keys.ts'

const MAX_LISTED_NAMES = 40

/** A value with its key path, as the file or the environment variable spells it. */
export interface ValueAtPath<A = unknown> {
  readonly path: string
  readonly value: A
}

/** Collects the problems of one config, so that they are all reported together. */
export class ValidationErrors {
  // Deduplicated, because a base config is validated once for each instance that inherits it.
  readonly #problemsByLine = new Map<string, ConfigProblem>()

  get count(): number {
    return this.#problemsByLine.size
  }

  get error(): ConfigInvalid | undefined {
    return this.#problemsByLine.size === 0
      ? undefined
      : createConfigInvalid([...this.#problemsByLine.values()])
  }

  addError({ path, value }: ValueAtPath, message: string): undefined {
    this.#problemsByLine.set(`${path}: ${message}`, { path, value, message })
  }

  /** Reports that `input.value` does not fit the description `allowed`. */
  addInvalidValue(input: ValueAtPath, allowed: string): undefined {
    const { value } = input
    const received = Array.isArray(value) ? 'a list' : isMapping(value) ? 'a mapping' : formatValue(value)
    this.addError(input, `must be ${allowed}, but got ${received}`)
  }

  /** Reports that `name` is not in `names`, and suggests the closest one or else lists them. */
  addUnknownName(input: ValueAtPath, category: string, name: string, names: Iterable<string>): undefined {
    const knownNames = Iterator.from(names)
      .take(MAX_CANDIDATES + 1)
      .toArray()
    const suggestion = findClosestName(name, knownNames)
    const choices =
      knownNames.length > 0
        ? `expected one of ${knownNames.slice(0, MAX_LISTED_NAMES).join(', ')}`
        : 'none is defined'
    this.addError(
      input,
      `unknown ${category} "${name}"; ${suggestion ? `did you mean ${suggestion}?` : choices}`,
    )
  }
}
