# Free and paid plans, each with a burst limit and a daily quota.
# The plan is a claim of the token that jwt_authn has verified. Anyone else is on the free plan.
identities:
  plan: [{claims: [plan]}]
buckets:
  # 10 calls at once, then one every 3 seconds.
  submission: {algorithm: token_bucket, limit: 20, burst: 10}
  # The day begins at midnight UTC. Connecting and listing spend nothing of it.
  daily: {match: {class: submission}, per: caller, limit: 100, window: 1d, code: daily_quota}
tiers:
  # What a user has spent today still counts after an upgrade.
  - {name: paid, match: {plan: paid}, limits: {submission: 600, daily: 5000}}
  - {name: enterprise, match: {plan: enterprise}, limits: {submission: 600, daily: unlimited}}
