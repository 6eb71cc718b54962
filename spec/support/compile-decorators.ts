// Node strips types but does not implement decorators. This hook compiles the specs that contain decorator syntax.
import { registerHooks } from 'node:module'
import { transformSync } from 'esbuild'

const DECORATOR_PATTERN = /^\s*@[\w.]+\(/m

registerHooks({
  load(url, context, nextLoad) {
    const loaded = nextLoad(url, context)
    if (!url.endsWith('.spec.ts')) return loaded
    const source = String(loaded.source)
    if (!DECORATOR_PATTERN.test(source)) return loaded
    return { format: 'module', source: transformSync(source, { loader: 'ts', target: 'es2025' }).code }
  },
})
