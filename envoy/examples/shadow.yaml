# Rolling limits out without rejecting any call. Watch for outcome="would_refuse" in the metrics and
# verdict=would_refuse in the access log.

# Step 1: nothing is rejected, not even bad input.
# Step 2: delete the next line. The preset is then enforced, and its counts carry over.
shadow: true
buckets:
  # Step 3: delete this bucket's `shadow` too. Until then it only reports.
  hourly: {match: {class: submission}, per: caller, limit: 500, window: 1h, shadow: true}
