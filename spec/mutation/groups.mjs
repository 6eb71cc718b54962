const SIX_DECORATORS = 'decorators/@(time-limiter|retry|circuit-breaker|bulkhead|rate-limiter|cache)'
const DECORATOR_SPECS = [
  `${SIX_DECORATORS}/!(real-servers)`,
  'core/*',
  'core/!(classification)/*',
  'decorators/@(hedge|retry-budget)/*',
  'compose/@(combinators|define|collapser|keyed|streams)/*',
  'compose/policy/!(overload)',
  'compose/stacks/orders',
]

/**
 * `mutate` has globs under `lib`, and `specs` globs under `spec`, without extensions. A mutant runs the specs that cover
 * it in this order until one fails, so each group lists only the specs that it needs, and the fastest first.
 */
export const GROUPS = {
  hedge: {
    mutate: ['decorators/hedge/**/*'],
    specs: ['decorators/hedge/*', 'decorators/retry-budget/*', 'core/idempotency/at-most-once'],
  },
  balancer: {
    mutate: ['decorators/balancer/**/*'],
    specs: ['decorators/balancer/failover', 'decorators/balancer/*'],
  },
  registry: {
    mutate: ['registry/*', 'registry/!(logging)/**/*'],
    specs: ['registry/!(log-*)', 'registry/log-*', 'compose/define/custom-kind'],
  },
  logging: {
    mutate: ['registry/logging/**/*'],
    specs: ['registry/log-*'],
  },
  combinators: {
    mutate: ['compose/combinators/**/*'],
    specs: ['compose/combinators/*', 'core/lifetime/*', 'core/idempotency/at-most-once'],
  },
  define: {
    mutate: ['compose/define/**/*'],
    specs: ['compose/define/define', 'compose/define/*'],
  },
  policy: {
    mutate: ['compose/policy/**/*'],
    specs: ['compose/policy/!(overload)', 'compose/batch/wait-for-ready'],
  },
  batch: {
    mutate: ['compose/batch/**/*'],
    specs: ['compose/batch/traverse-stream'],
  },
  collapser: {
    mutate: ['compose/collapser/**/*'],
    specs: ['compose/collapser/*'],
  },
  keyed: {
    mutate: ['compose/keyed/**/*'],
    specs: ['compose/keyed/*'],
  },
  streams: {
    mutate: ['compose/streams/**/*'],
    specs: ['compose/streams/*', 'core/lifetime/streams'],
  },
  classification: {
    mutate: ['core/classification/**/*'],
    specs: [
      'core/classification/@(error-shapes|outcome-classifier|classification-cache|http-fields|retry-after)',
      'core/classification/@(hints|timeout-attribution)',
      'core/classification/quota/*',
      'core/classification/@(routes|http-idempotency|grpc|sdks|databases|http-clients)',
    ],
  },
  controller: {
    mutate: ['decorators/adaptive-limiter/**/*'],
    specs: ['decorators/adaptive-limiter/!(adaptive-limiter|false-overload)', 'compose/policy/policy'],
  },
  six: {
    mutate: [`${SIX_DECORATORS}/**/*`],
    specs: [
      ...DECORATOR_SPECS,
      'core/classification/@(hints|timeout-attribution)',
      'integrations/snapshot/*',
      'decorators/balancer/failover',
    ],
  },
  core: {
    mutate: ['core/*', 'core/!(classification)/**/*'],
    specs: [
      ...DECORATOR_SPECS,
      'core/classification/@(error-shapes|outcome-classifier|hints|timeout-attribution)',
      'decorators/balancer/failover',
    ],
  },
}
