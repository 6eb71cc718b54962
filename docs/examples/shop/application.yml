# Edit this file while the shop runs. An invalid edit is reported, and the last valid config stays in effect.
resilience:
  circuitbreaker:
    configs:
      default:
        slidingWindowSize: 20
        minimumNumberOfCalls: 10
        waitDurationInOpenState: 5s
  timelimiter:
    instances:
      inventory:
        timeoutDuration: 1s
      pricing:
        timeoutDuration: 1s
      reviews:
        timeoutDuration: 300ms # reviews are optional, so they must not delay the page
  retry:
    instances:
      pricing: # the only one with no fallback
        maxAttempts: 2
        waitDuration: 20ms
  cache:
    instances:
      pricing:
        ttl: 5s
        staleIfError: 1m # serve a recent price instead of an error page
