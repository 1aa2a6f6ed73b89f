# A limit for each tenant, and a smaller one for each of its users.
# A call spends from both or from neither, so one user's rejected calls cost the tenant nothing.
identities:
  tenant: [{claims: [org_id]}]
buckets:
  submission: {per: [tenant, caller], limit: 30}
  # Callers who have no org_id share one such budget.
  tenant: {match: {class: submission}, per: tenant, limit: 100}
tiers:
  - {name: large, match: {tenant: [acme, globex]}, limits: {tenant: 1000}}
