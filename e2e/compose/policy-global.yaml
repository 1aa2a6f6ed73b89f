# The profile `global`: 20 tool calls a day for each caller, through both Envoys together.
secret: {env: MCPLIMIT_SECRET}
global: {cluster: ratelimit, timeout: 5s}
buckets:
  submission: {limit: 20, window: 24h, scope: global}
