# Run: mcplimit test plans.yaml plans.cases.yaml
- defaults: {claims: {sub: ann}, tool: search}

- name: A free user gets 10 calls at once
  repeat: 10
  expect: admitted
  then: {verdict: refused, bucket: submission, retry_after: 3}
- name: and then one every 3 seconds
  repeat: 90
  every: 3s
  expect: admitted

- at: 2026-01-01T01:00:00Z
- name: The day's 100 calls are spent, and an unknown plan is treated as free
  claims: {sub: ann, plan: unknown}
  expect:
    verdict: refused
    bucket: daily
    status: 200
    retry_after: 82800  # until midnight
    headers: {content-type: application/json, x-ratelimit-limit: 100, x-ratelimit-remaining: 0}
    body: {result._meta.code: daily_quota}
- {name: Connecting still works, method: initialize, expect: admitted}
- {name: So does listing, method: tools/list, expect: admitted}

- name: After an upgrade, 4,900 of the day's 5,000 calls are left
  claims: {sub: ann, plan: paid}
  batch: 10
  repeat: 490
  every: 1s
  expect: admitted
- claims: {sub: ann, plan: paid}
  expect: {verdict: refused, bucket: daily, tier: paid, headers: {x-ratelimit-limit: 5000}}

- name: Enterprise has no daily quota
  claims: {sub: ann, plan: enterprise}
  repeat: 20
  every: 100ms
  expect: admitted

- at: 2026-01-02
- {name: The next day has a new quota, expect: admitted}
