import { PORTABLE_RULES } from '../portable-rules.ts'
import type { ClassificationRule } from '../rule.ts'
import { classifyAwsCredentialError } from './aws-credentials.ts'
import { classifyGoogleError } from './google.ts'
import { classifyGitHubError } from './github.ts'
import { classifyGraphqlError } from './graphql.ts'
import { classifyGrpcTransportError } from './grpc-transport.ts'
import { classifyInvalidInput } from './invalid-input.ts'
import { classifyLlmError, classifyLlmTimeout } from './llm.ts'
import { classifyLlmProviderError } from './llm-providers.ts'
import { classifyMongoError } from './mongodb.ts'
import { classifyNodeAbort, classifyNodeHttpError } from './node-http.ts'
import { classifyOrmError } from './orm.ts'
import { readProviderHeaders } from './provider-headers.ts'
import { classifyRedisError } from './redis.ts'
import { classifySlackError } from './slack.ts'
import { classifySqlError } from './sql.ts'
import { classifyStripeError } from './stripe.ts'

/**
 * The portable rules, and those for clients that need TCP sockets, Node or a secret key, in order of precedence.
 * Import them from `#platform`, so that a browser bundle has only the portable ones.
 */
export const SERVER_RULES: readonly ClassificationRule[] = [
  classifyInvalidInput,
  classifyNodeAbort,
  classifySqlError,
  classifyOrmError,
  classifyMongoError,
  classifyRedisError,
  classifyGrpcTransportError,
  classifyLlmProviderError,
  classifyAwsCredentialError,
  classifySlackError,
  classifyStripeError,
  classifyGoogleError,
  classifyGitHubError,
  classifyGraphqlError,
  classifyNodeHttpError,
  classifyLlmError,
  classifyLlmTimeout,
  ...PORTABLE_RULES,
  // Needs the class, and its delay applies only if no header requests one.
  readProviderHeaders,
]
