import type { AsyncContext, CallInterceptor, ResultCallback, Step } from '../../core/execution/scope.ts'

/** The combinators around a user function that take part in the calls that it starts. */
interface Hooks {
  /** The enclosing `through`. While `runAsChild` is set, every call is a child call of it. */
  readonly parentCall?:
    | { readonly runAsChild: ((step: Step, done: ResultCallback) => void) | undefined }
    | undefined
  /** The enclosing `use` of a bracket. It wraps the step of every call. */
  readonly resourceScope?: { trackCall(step: Step): Step } | undefined
  /** The enclosing function of a bracket's `acquire`. While `interceptCall` is set, it wraps the step of a call. */
  readonly acquisition?: { readonly interceptCall: ((step: Step) => Step) | undefined }
}

class Interceptor implements CallInterceptor {
  readonly hooks: Hooks

  constructor(hooks: Hooks) {
    this.hooks = hooks
  }

  wrapStep(step: Step): Step {
    const { acquisition, resourceScope } = this.hooks
    const intercepted = acquisition?.interceptCall?.(step) ?? step
    return resourceScope?.trackCall(intercepted) ?? intercepted
  }

  runAsChild(step: Step, done: ResultCallback): boolean {
    const runAsChild = this.hooks.parentCall?.runAsChild
    runAsChild?.(step, done)
    return runAsChild !== undefined
  }

  // The `through` of one waiter must not cancel the work of all, so only the resource scope is inherited.
  share(): Interceptor {
    return new Interceptor({ resourceScope: this.hooks.resourceScope })
  }
}

export const getHooks = ({ interceptor }: AsyncContext): Hooks =>
  interceptor instanceof Interceptor ? interceptor.hooks : {}

/** Returns a copy of `context` with `changes` applied to its hooks. */
export const replaceHooks = (context: AsyncContext, changes: Hooks): AsyncContext => ({
  ...context,
  interceptor: new Interceptor({ ...getHooks(context), ...changes }),
})
