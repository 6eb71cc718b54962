import { createInterfaceRule } from './instance.ts'
import type { Field } from './options.ts'

export declare const STORE: unique symbol

/** Holds the state that instances share between replicas. Created by `makeRedisStore`. */
export interface Store {
  readonly kind: 'RedisStore'
  /** A type brand, so that no user-defined object is assignable to `Store`. */
  readonly [STORE]: true
  /** @internal Backend factories by kind. Each kind declares the interface of its backend. */
  readonly backends: Readonly<Record<string, (owner: never) => unknown>>
}

export interface StoreBacked {
  readonly kind: string
  readonly name: string
  readonly options: { readonly store: Store | undefined }
}

export const store: Field<Store | undefined> = {
  rule: /* @__PURE__ */ createInterfaceRule<Store>('RedisStore', 'backends'),
  isFixed: true,
}

/** Creates the backend of `owner`, if it has a store. The store supplies the code, so other bundles omit it. */
export const createBackend = <Owner, Backend>(owner: Owner & StoreBacked): Backend | undefined =>
  (owner.options.store?.backends[owner.kind] as ((owner: Owner) => Backend) | undefined)?.(owner)
