export declare const ERRORS: unique symbol

/** An instance of a kind from `defineDecorator`, as a policy sees it. `X` is the errors that it adds. */
export interface CustomPart<X = unknown> {
  /** A type brand, with no value at run time. */
  readonly [ERRORS]: X
  readonly options: object
}

/** The errors with which custom decorators have rejected calls. Built-in rejections are recognized by `_tag`. */
export const customRejections: WeakSet<object> = /* @__PURE__ */ new WeakSet()

export const isCustomRejection = (error: unknown): boolean => customRejections.has(error as object)
