import { classifyAwsError } from './aws.ts'
import { classifyGrpcError } from './grpc.ts'
import { classifyHttpError } from './http.ts'
import { classifyRequestError } from './request.ts'
import type { ClassificationRule } from './rule.ts'

/** The rules of every bundle, in order of precedence. The status is last, because a provider's code can contradict it. */
export const PORTABLE_RULES: readonly ClassificationRule[] = [
  classifyRequestError,
  classifyGrpcError,
  classifyAwsError,
  classifyHttpError,
]
