# Run: mcplimit test price-list.yaml price-list.cases.yaml
- at: 2027-03-03

- name: A key that is not a verified token has no organisation
  headers: {authorization: Bearer not-a-token}
  tool: search
  expect: {verdict: bad_request, status: 401}
- {url: /usage, expect: {verdict: bad_request, status: 401}}

# The prices
- defaults: &initech {claims: {sub: ann, org_id: initech}}
- tool: search
  expect: {verdict: admitted, headers: {x-credits-remaining: 999}, log: {org_value: initech}}
- {name: Help is free, tool: help, expect: admitted}
- name: An export costs 1 for each 100 rows
  tool: export
  arguments: {rows: 250}
  expect: {verdict: admitted, headers: {x-credits-remaining: 996}}
- name: or 10, if it does not say how many
  tool: export
  expect: {verdict: admitted, headers: {x-credits-remaining: 986}}

# Actual costs in the response
- name: Asking takes 25 up front, and the server reports that it cost 7
  tool: ask
  answer: {result: {_meta: {com.example/credits: 7}}}
  expect: {verdict: admitted, headers: {x-credits-remaining: 961}}
- url: /usage
  expect:
    verdict: answered
    status: 200
    body:
      &limit buckets.#(name=="credits").limit: 1000
      &used buckets.#(name=="credits").used: 21
- {name: The actual cost may be higher, tool: ask, answer: {result: {_meta: {com.example/credits: 40}}}, expect: admitted}
- {name: An error is free, tool: ask, answer: {result: {isError: true}}, expect: admitted}
- {url: /usage, expect: {verdict: answered, status: 200, body: {*limit : 1000, *used : 61}}}
- {name: A client that disconnects is charged the 25, tool: ask, answer: {hang_up: true}, expect: admitted}
- {url: /usage, expect: {verdict: answered, status: 200, body: {*limit : 1000, *used : 86}}}

# An exhausted quota
- name: A colleague spends the same credits, and the actual cost takes the organisation over its limit
  claims: {sub: bob, org_id: initech}
  tool: ask
  answer: {result: {_meta: {com.example/credits: 950}}}
  expect: admitted
- tool: search
  expect:
    verdict: refused
    bucket: credits
    retry_after: 2505600  # 29 days, until April
    body: {result._meta.code: out_of_credits}
- {name: Calls that cost nothing are still admitted, method: tools/list, expect: admitted}
- {tool: help, expect: admitted}

# The plans
- name: An upgrade keeps what was spent
  claims: {sub: ann, org_id: initech, plan: pro}
  url: /usage
  expect: {verdict: answered, status: 200, body: {tier: pro, *limit : 20000, *used : 1036}}
- name: An enterprise has the credits that its token states
  claims: {sub: cy, org_id: umbrella, plan: enterprise, monthly_credits: 750000}
  url: /usage
  expect: {verdict: answered, status: 200, body: {*limit : 750000, *used : 0}}

# The overrides
- defaults: {claims: {sub: di, org_id: acme, plan: pro}}
- {name: A contract keeps its plan's rate, tool: search, repeat: 600, expect: admitted, then: refused by submission}
- {url: /usage, expect: {verdict: answered, status: 200, body: {tier: pro, *limit : 25000, *used : 600}}}

- defaults: {claims: {sub: ed, org_id: globex}}
- {name: A trial keeps the free rate, tool: search, repeat: 60, expect: admitted, then: refused by submission}
- {url: /usage, expect: {verdict: answered, status: 200, body: {*limit : 5000, *used : 60}}}
- at: 2027-03-15
- name: The trial has ended
  url: /usage
  expect: {verdict: answered, status: 200, body: {*limit : 1000, *used : 60}}

# The next month
- defaults: *initech
- at: 2027-03-31T23:59:59Z
- {tool: search, expect: refused by credits}
- wait: 1s
- {tool: search, expect: {verdict: admitted, headers: {x-credits-remaining: 999}}}
