# Run: mcplimit test shadow.yaml shadow.cases.yaml
- defaults: {headers: {authorization: Bearer ann}, tool: search}

# Step 1: nothing is rejected.
- {repeat: 120, expect: admitted, then: would_refuse by submission}
- {name: Bad input passes too, headers: {}, body: not JSON, expect: would_refuse}

# Step 2: the preset is enforced.
- reload: {shadow: null}
- {name: The counts carry over, expect: refused by submission}
- wait: 1m
- name: The hourly bucket only reports
  repeat: 380
  every: 600ms
  expect: admitted
  then: would_refuse by hourly

# Step 3: the hourly bucket is enforced too.
- reload: {buckets: {hourly: {shadow: null}}}
- {expect: refused by hourly}
