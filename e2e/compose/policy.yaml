# The service `envoy`: the default preset, with few enough tool calls to run out by hand.
buckets:
  submission: {limit: 20, window: 1h, algorithm: sliding}
