import {
  CST,
  isAlias,
  isMap,
  isScalar,
  Lexer,
  LineCounter,
  parseAllDocuments,
  visit,
  type Document,
  type Node,
} from 'yaml'
import { MAX_DEPTH } from './documents.ts'
import { normalizeKey } from './keys.ts'
import { TENANT_WEIGHTS } from './record-options.ts'

const MAX_ALIASES = 5000
/** The number of characters that the aliases of a file may stand for. */
const MAX_ALIAS_EXPANSION = 2 * 1024 * 1024
const MAX_ERRORS = 20

/** The `messages` never quote the file, because its other sections may contain secrets. */
export class ConfigSyntaxError extends Error {
  readonly messages: readonly string[]

  constructor(messages: readonly string[]) {
    super(messages.join('\n'))
    this.messages = messages
  }
}

const ERROR_DESCRIPTIONS: Readonly<Record<string, string>> = {
  TAB_AS_INDENT: 'a tab is used for indentation (YAML allows only spaces)',
  BAD_INDENT: 'the indentation is invalid, or a bracket is not closed',
  BLOCK_AS_IMPLICIT_KEY: 'the indentation is invalid, or a value with ": " in it needs quotes',
  MULTILINE_IMPLICIT_KEY: 'a key has no ": " after it',
  MISSING_CHAR: 'a quote, comma or colon is missing',
}

/**
 * Checks `MAX_ALIASES` and `MAX_DEPTH` with the lexer alone, because the parser is slow on files that exceed
 * them.
 */
const validateTokens = (text: string): void => {
  let aliasCount = 0
  let bracketDepth = 0
  let indicatorCount = 0
  let line = 1
  for (const token of new Lexer().lex(text)) {
    const type = CST.tokenType(token)
    if (type === 'alias') aliasCount++
    else if (type === 'flow-seq-start' || type === 'flow-map-start') bracketDepth++
    else if (type === 'flow-seq-end' || type === 'flow-map-end') bracketDepth = Math.max(0, bracketDepth - 1)
    else if (type === 'newline' || type === 'comma') indicatorCount = 0
    else if (type === 'seq-item-ind' || type === 'explicit-key-ind' || type === 'map-value-ind')
      indicatorCount++
    // YAML would parse a `//` or `/*` comment as part of the next key or value.
    if (type === null && (bracketDepth > 0 || line === 1) && /^\/\/|^\/\*\*?\s|\s\/[/*]\s/.test(token))
      throw new ConfigSyntaxError([`line ${line} has a comment, which JSON does not allow`])
    if (aliasCount > MAX_ALIASES) throw new ConfigSyntaxError([`exceeds the limit of ${MAX_ALIASES} aliases`])
    if (bracketDepth + indicatorCount > MAX_DEPTH)
      throw new ConfigSyntaxError([`exceeds the limit of ${MAX_DEPTH} nesting levels`])
    line += token.split('\n').length - 1
  }
}

type ErrorReporter = (description: string, offset: number) => void

const reportParserErrors = (document: Document, reportError: ErrorReporter): void => {
  for (const { code, message, pos } of document.errors)
    // Maven substitutes `@name@` before Spring reads the file, so that syntax is accepted.
    if (code !== 'BAD_SCALAR_START' || !message.includes('character @'))
      reportError(ERROR_DESCRIPTIONS[code] ?? `the syntax is invalid (${code})`, pos[0])
}

/** Keeps each tenant as it is written. YAML would parse `007` as 7, and round an ID of 19 digits. */
const restoreTenantNames = (document: Document): void =>
  visit(document, {
    Pair(_key, { key, value }) {
      if (
        !isMap(value) ||
        !isScalar(key) ||
        !normalizeKey(String(key.value)).endsWith(normalizeKey(TENANT_WEIGHTS.option))
      )
        return
      for (const { key: tenant } of value.items)
        if (isScalar(tenant) && typeof tenant.value !== 'symbol') tenant.value = tenant.source
    },
  })

/** Detects duplicate keys in linear time. The parser's `uniqueKeys` check is quadratic. */
const reportDuplicateKeys = (document: Document, reportError: ErrorReporter): void =>
  visit(document, {
    Map(_key, { items }) {
      const seenKeys = new Set<unknown>()
      for (const { key } of items) {
        if (!isScalar(key)) continue
        if (seenKeys.has(key.value)) reportError('a key is duplicated', key.range![0])
        seenKeys.add(key.value)
      }
    },
  })

/** Reports undefined and circular aliases, and returns the number of characters that the others stand for. */
const measureAliases = (document: Document, reportError: ErrorReporter): number => {
  const nodesByAnchor = new Map<string | undefined, Node>()
  const expansions = new Map<unknown, number>()
  visit(document, {
    Node(_key, node: Node, ancestors) {
      if (!isAlias(node)) return void nodesByAnchor.set(node.anchor, node)
      const target = nodesByAnchor.get(node.source)
      if (!target || ancestors.includes(target))
        return reportError(
          `an alias (a value that starts with *) refers to ${target ? 'an anchor that contains it' : 'an undefined anchor'}`,
          node.range![0],
        )
      const length = target.range![1] - target.range![0] + (expansions.get(target) ?? 0)
      for (const ancestor of ancestors) expansions.set(ancestor, (expansions.get(ancestor) ?? 0) + length)
    },
  })
  return expansions.get(document) ?? 0
}

/** Throws a `ConfigSyntaxError` if the `documents` of `source` have errors, or their aliases exceed the limit. */
const validateDocuments = (
  source: string,
  documents: readonly Document[],
  lineCounter: LineCounter,
): void => {
  const messages: string[] = []
  const reportError: ErrorReporter = (description, offset) => {
    const { line, col } = lineCounter.linePos(offset)
    messages.push(`${description} at line ${line}, column ${col}`)
  }
  let expansion = 0
  for (const document of documents) {
    reportParserErrors(document, reportError)
    reportDuplicateKeys(document, reportError)
    expansion += measureAliases(document, reportError)
  }
  if (expansion > MAX_ALIAS_EXPANSION)
    messages.push('has aliases that expand to more than the limit of 2 MiB')
  if (messages.length === 0) return
  // The errors that a fence causes describe only its effects.
  const fenceOffset = source.search(/^(```|~~~)/m)
  throw new ConfigSyntaxError(
    fenceOffset < 0
      ? messages.slice(0, MAX_ERRORS)
      : [
          `line ${lineCounter.linePos(fenceOffset).line} is a Markdown code fence; remove the opening and closing fences`,
        ],
  )
}

/** Parses the documents of YAML or JSON `text`. Throws a `ConfigSyntaxError` if it is malformed. */
export const parseYaml = (text: string): unknown[] => {
  // A lone carriage return is a valid YAML line break, but the parser does not recognize it.
  const source = text.replace(/\r(?!\n)/g, '\n')
  validateTokens(source)
  const lineCounter = new LineCounter()
  const documents = parseAllDocuments(source, {
    merge: true,
    uniqueKeys: false,
    lineCounter,
    logLevel: 'error',
    prettyErrors: false,
  })
  documents.forEach(restoreTenantNames)
  validateDocuments(source, documents, lineCounter)
  return documents.map((document) => document.toJS({ maxAliasCount: -1 }))
}
