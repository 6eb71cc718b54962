import { writeFileSync } from 'node:fs'
import { cpus } from 'node:os'

export const MACHINE_DESCRIPTION = `Node ${process.versions.node}, ${cpus().length} cores of ${cpus()[0].model.trim()}.`

export const quantile = (values, rank) =>
  values.toSorted((a, b) => a - b)[Math.floor(rank * (values.length - 1))]
export const median = (values) => quantile(values, 0.5)
export const sum = (values) => values.reduce((total, value) => total + value, 0)
export const mean = (values) => sum(values) / values.length
export const formatPercent = (ratio, digits = 0) => `${(100 * ratio).toFixed(digits)}%`

export const printTable = (header, rows) => {
  const widths = header.map((_, column) =>
    Math.max(3, ...[header, ...rows].map((row) => String(row[column]).length)),
  )
  for (const row of [header, widths.map((width) => '-'.repeat(width)), ...rows]) {
    console.log(`| ${row.map((cell, column) => String(cell).padEnd(widths[column])).join(' | ')} |`)
  }
  console.log()
}

/** Overwrites docs/images/`name`.svg if the environment variable CHARTS is set. */
export const saveChart = (name, chart) => {
  if (process.env.CHARTS) writeFileSync(new URL(`../docs/images/${name}.svg`, import.meta.url), chart)
}

const COLOURS = ['#0b6bcb', '#e8833a', '#3a9b5c', '#a554c4', '#777']

const renderText = (x, y, content, attributes = '') =>
  `<text x="${x}" y="${y}" ${attributes}>${content}</text>`
const renderGridLine = (x1, y1, x2, y2) => `<path d="M${x1} ${y1}L${x2} ${y2}" stroke="#ddd"/>`

const renderSvg = (height, title, series, parts) =>
  [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 ${height}" font-family="sans-serif" font-size="13">`,
    `<rect width="860" height="${height}" fill="#fff"/>`,
    renderText(16, 24, title, 'font-weight="bold"'),
    ...series.map((name, index) => renderText(16 + 205 * index, 46, `■ ${name}`, `fill="${COLOURS[index]}"`)),
    ...parts,
    '</svg>\n',
  ].join('\n')

const getRatioX = (ratio) => Math.round(450 + 85 * Math.log(ratio))

/** Renders ratios as bars on a log scale, with the origin at 1. */
export const renderBarChart = (title, series, bars) => {
  const bottom = 64 + 32 * bars.length
  const grid = [0.5, 1, 2, 5, 10, 20, 50].flatMap((ratio) => [
    renderGridLine(getRatioX(ratio), 58, getRatioX(ratio), bottom),
    renderText(getRatioX(ratio), bottom + 16, `${ratio}x`, 'text-anchor="middle"'),
  ])
  const rows = bars.flatMap(({ label, values }, row) => [
    renderText(380, 80 + 32 * row, label, 'text-anchor="end"'),
    ...values.flatMap((ratio, index) => {
      const [from, to] = [getRatioX(1), getRatioX(ratio)].toSorted((a, b) => a - b)
      const y = 64 + 32 * row + 12 * index
      return [
        `<rect x="${from}" y="${y}" width="${to - from}" height="11" fill="${COLOURS[index]}"/>`,
        renderText(to + 4, y + 10, ratio.toFixed(1), 'font-size="11"'),
      ]
    }),
  ])
  return renderSvg(bottom + 28, title, series, [...grid, ...rows])
}

/** Renders one line for each of `series`, which have one value per second. */
export const renderLineChart = (title, series, marks) => {
  const lines = Object.values(series)
  const maxValue = Math.max(...lines.flat())
  const x = (second) => Math.round(60 + (780 * second) / lines[0].length)
  const y = (value) => Math.round(340 - (260 * value) / maxValue)
  const levels = [0, 0.25, 0.5, 0.75, 1].map((ratio) => Math.round(ratio * maxValue))
  return renderSvg(372, title, Object.keys(series), [
    ...levels.flatMap((level) => [
      renderGridLine(60, y(level), 840, y(level)),
      renderText(52, y(level) + 4, level, 'text-anchor="end"'),
    ]),
    ...marks.flatMap(([second, label]) => [
      renderGridLine(x(second), 70, x(second), 340),
      renderText(x(second) + 4, 360, `${second} s: ${label}`),
    ]),
    ...lines
      .map(
        (values, index) =>
          `<polyline fill="none" stroke-width="2" stroke="${COLOURS[index]}" points="${values.map((value, second) => `${x(second + 0.5)},${y(value)}`).join(' ')}"/>`,
      )
      .toReversed(),
  ])
}
