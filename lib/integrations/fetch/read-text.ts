import { left, right, type Result } from '../../core/result.ts'
import { BodyReader, type Chunk } from './body-reader.ts'
import { createNetworkFailure } from './errors.ts'
import type { Exchange } from './exchange.ts'

const decoder = /* @__PURE__ */ new TextDecoder()

const concatChunks = (chunks: readonly Chunk[], byteCount: number): Chunk => {
  if (chunks.length === 1) return chunks[0]!
  const bytes = new Uint8Array(byteCount)
  let offset = 0
  for (const chunk of chunks) {
    bytes.set(chunk, offset)
    offset += chunk.byteLength
  }
  return bytes
}

/** Reads the whole body of `response` as UTF-8. The call's time limit covers the body, so it has no idle timeout. */
export const readText = async (
  response: Response,
  exchange: Exchange,
  maxBodyBytes: number,
): Promise<Result> => {
  const limits = { maxBodyBytes, idleMs: Infinity }
  let failure: object | undefined
  try {
    // A polyfill of `fetch` may have no body stream.
    if (!response.body) return right(await response.text())
    const reader = new BodyReader(response.body, exchange, limits, (error) => (failure = error))
    const chunks: Chunk[] = []
    for (let chunk; (chunk = await reader.read());) chunks.push(chunk)
    return right(decoder.decode(concatChunks(chunks, reader.byteCount)))
  } catch (thrown) {
    return left(failure ?? createNetworkFailure(exchange.request.target, thrown))
  }
}
