# One tool costs far more than the others. The default preset's limits still apply.
status_tools: [research_status]  # Polling spends from `status`, not from the limits below.
endpoints:
  mcp: {reply: tool_result}      # The model reads the rejection as the tool's result.
buckets:
  # At most 3 in any 10 minutes for each caller.
  research: {match: {tool: deep_research}, per: caller, limit: 3, window: 10m, algorithm: sliding}
  # At most 2 running at once, for all callers together.
  research_running: {match: {tool: deep_research}, limit: 2, algorithm: in_flight}
  # It takes 25 of the caller's 200 credits an hour. Any other call takes 1.
  credits: {match: {class: submission}, per: caller, limit: 200, window: 1h, cost: {deep_research: 25}}
