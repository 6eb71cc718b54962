import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { cpSync, globSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { build } from 'esbuild'

rmSync('dist', { recursive: true, force: true })

// One output file per module, so that bundlers can drop unused modules.
execFileSync(
  process.execPath,
  ['node_modules/typescript/bin/tsc', '--noEmit', 'false', '--declaration', '--outDir', 'dist/esm'],
  { stdio: 'inherit' },
)
// The browser code is shipped only inside dist/dashboard.js.
for (const file of globSync('dist/esm/integrations/monitor/dashboard/!(types.*)')) rmSync(file)

// The dashboard is one page with its script, styles and chart library inside.
const bundleAsset = async (file) => {
  const { outputFiles } = await build({
    entryPoints: [`lib/integrations/monitor/dashboard/${file}`],
    bundle: true,
    minify: true,
    write: false,
  })
  return outputFiles[0].text
}
const [script, style] = [await bundleAsset('client.ts'), await bundleAsset('page.css')]
const page = readFileSync('lib/integrations/monitor/dashboard/page.html', 'utf8')
  .replace('<style>', (tag) => tag + style)
  .replace('<script>', (tag) => tag + script)
const hash = createHash('sha256').update(script).digest('base64')
const policy = `default-src 'none'; script-src 'sha256-${hash}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:`
writeFileSync(
  'dist/dashboard.js',
  `export const page = ${JSON.stringify(page)}\nexport const policy = ${JSON.stringify(policy)}\n`,
)
cpSync('node_modules/uplot/LICENSE', 'dist/uplot.license')
