# The price list that docs/guides/plans.md builds: monthly credits for each organisation, and a rate for each user.
identities:
  org: {claims: org_id}
  plan: {claims: plan}
  bought: {claims: monthly_credits}
endpoints:
  mcp: {require: org}
  usage: {paths: /usage, protocol: usage, require: org}
log_identities: [org]
# The preset lets each user make twice this many calls a minute.
base: 30
buckets:
  credits:
    match: {class: submission}
    per: org
    limit: {from: bought, default: 1000}
    window: 1mo
    cost:
      help: 0
      export: {argument: rows, per: 100, default: 10}
      ask: 25
    actual_cost: {meta: com.example/credits}
    refund: errors
    code: out_of_credits
    budget_headers: {x-credits-remaining: "${remaining}"}
tiers:
  - {name: pro, match: {plan: pro}, base: 300, limits: {credits: 20000}}
  # This plan names no limit, so it has the credits that its token states.
  - {name: enterprise, match: {plan: enterprise}, base: 300}
overrides:
  - {name: acme-contract, match: {org: acme}, limits: {credits: 25000}}
  - {name: globex-trial, match: {org: globex}, limits: {credits: 5000}, until: 2027-03-15T00:00:00Z}
