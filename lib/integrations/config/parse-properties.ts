import { parseLines } from 'dot-properties'

/**
 * Parses `.properties` text. As in Spring, a `#---` line starts a new document, and the last duplicate key
 * applies.
 */
export const parseProperties = (text: string): unknown[] => {
  const documents = [new Map<string, string>()]
  for (const line of parseLines(text)) {
    if (typeof line !== 'string')
      documents.at(-1)?.set(String(line[0]).replace(/(?<=\w)\[(?!\d+\])/g, '.['), line[1] ?? '')
    else if (/^[#!]---\s*$/.test(line)) documents.push(new Map())
  }
  return documents.map((document) => Object.fromEntries(document))
}
