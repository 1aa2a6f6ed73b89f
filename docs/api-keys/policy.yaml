# The default `caller` is the token's user or the key's account. The plan comes from the same two places.
identities:
  plan:
    - claims: plan
    - metadata: {filter: envoy.filters.http.ext_authz, keys: [plan]}
buckets:
  daily: {match: {class: submission}, per: caller, limit: 10, window: 1d}
tiers:
  - {name: pro, match: {plan: pro}, limits: {daily: 100}}
