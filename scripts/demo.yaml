# The policy of `make run`: the mcp preset, with a limit that is quick to reach.
# Save a change to dist/demo.yaml and it takes effect at once, with the counts kept.
buckets:
  submission: {limit: 5, window: 1m, algorithm: sliding}
