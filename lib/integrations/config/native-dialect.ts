import type { Dialect, NamedSettings } from './dialect.ts'
import { getInheritanceChain, mergeInheritanceChain } from './inheritance.ts'

/** The `resilience` prefix: every unknown key is an error, and every chain ends in `configs.default`. */
export const nativeDialect: Dialect = {
  isIgnoredKey: () => false,

  translateValue: (value) => value ?? undefined,

  *resolveSection(section, errors) {
    const resolveName = (name: string, own: NamedSettings) =>
      mergeInheritanceChain(section, name, getInheritanceChain(section, name, own, errors))
    for (const [name, own] of section.configs)
      yield { ...resolveName(name, own), role: name === 'default' ? 'fallback' : 'base' }
    for (const [name, own] of section.instances) yield { ...resolveName(name, own), role: 'instance' }
  },
}
