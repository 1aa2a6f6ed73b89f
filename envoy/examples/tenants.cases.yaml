# Run: mcplimit test tenants.yaml tenants.cases.yaml
- defaults: {tool: search}

# Three users get 30 calls each. Their rejected calls cost the tenant nothing, so a fourth gets the last 10.
- {claims: {sub: ann, org_id: small}, repeat: 30, expect: admitted}
- {claims: {sub: ann, org_id: small}, repeat: 20, expect: refused by submission}
- {claims: {sub: bob, org_id: small}, repeat: 30, expect: admitted}
- {claims: {sub: bob, org_id: small}, repeat: 20, expect: refused by submission}
- {claims: {sub: cy, org_id: small}, repeat: 30, expect: admitted}
- {claims: {sub: cy, org_id: small}, repeat: 20, expect: refused by submission}
- {claims: {sub: di, org_id: small}, repeat: 10, expect: admitted, then: refused by tenant}

# Another tenant has a budget of its own.
- {claims: {sub: ann, org_id: other}, repeat: 30, expect: admitted}
- {claims: {sub: ann, org_id: other}, repeat: 20, expect: refused by submission}
- {claims: {sub: bob, org_id: other}, repeat: 30, expect: admitted}
- {claims: {sub: bob, org_id: other}, repeat: 20, expect: refused by submission}
- {claims: {sub: cy, org_id: other}, repeat: 30, expect: admitted}
- {claims: {sub: cy, org_id: other}, repeat: 20, expect: refused by submission}
- {claims: {sub: di, org_id: other}, repeat: 10, expect: admitted, then: refused by tenant}

# Callers with no tenant share one budget.
- {claims: {sub: ann, org_id: ""}, repeat: 30, expect: admitted}
- {claims: {sub: ann, org_id: ""}, repeat: 20, expect: refused by submission}
- {claims: {sub: bob, org_id: ""}, repeat: 30, expect: admitted}
- {claims: {sub: bob, org_id: ""}, repeat: 20, expect: refused by submission}
- {claims: {sub: cy, org_id: ""}, repeat: 30, expect: admitted}
- {claims: {sub: cy, org_id: ""}, repeat: 20, expect: refused by submission}
- {claims: {sub: di, org_id: ""}, repeat: 10, expect: admitted, then: refused by tenant}
- {headers: {authorization: Bearer no-claims-at-all}, expect: refused by tenant}

# A large tenant has enough quota for the fourth user too.
- {claims: {sub: ann, org_id: acme}, repeat: 30, expect: admitted}
- {claims: {sub: ann, org_id: acme}, repeat: 20, expect: refused by submission}
- {claims: {sub: bob, org_id: acme}, repeat: 30, expect: admitted}
- {claims: {sub: bob, org_id: acme}, repeat: 20, expect: refused by submission}
- {claims: {sub: cy, org_id: acme}, repeat: 30, expect: admitted}
- {claims: {sub: cy, org_id: acme}, repeat: 20, expect: refused by submission}
- claims: {sub: di, org_id: acme}
  repeat: 30
  expect: admitted
  then: {verdict: refused, bucket: submission, tier: large}
