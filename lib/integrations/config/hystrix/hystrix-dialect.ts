import type { Dialect } from '../dialect.ts'
import { nativeDialect } from '../native-dialect.ts'

/** The sections that are translated from the `hystrix` prefix. Their settings are complete, so none is inherited. */
export const hystrixDialect: Dialect = {
  ...nativeDialect,

  *resolveSection(section) {
    for (const [group, role] of [
      [section.configs, 'fallback'],
      [section.instances, 'instance'],
    ] as const)
      for (const [name, { path, settings }] of group)
        yield { role, name, path, settings, hasInvalidValue: false, getDefaults: () => ({}) }
  },
}
