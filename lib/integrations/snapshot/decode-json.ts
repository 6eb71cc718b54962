import type { Right } from 'fp-ts/lib/Either.js'
import type { Decoder } from '../../core/types.ts'

/** Returns `undefined` if `json` does not parse or decode. An empty string is decoded as the value `undefined`. */
export const decodeJson = <A>(codec: Decoder<A>, json: string): Right<A> | undefined => {
  try {
    const decoded = codec.decode(json === '' ? undefined : JSON.parse(json))
    return decoded._tag === 'Right' ? decoded : undefined
  } catch {
    return undefined
  }
}
