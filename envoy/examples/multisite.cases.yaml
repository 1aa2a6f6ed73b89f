# Run: mcplimit test multisite.yaml multisite.cases.yaml

# The main site runs 4 calls at once, whoever makes them.
- defaults: {url: "https://www.example.com/mcp", tool: pom_create}
- {headers: {authorization: Bearer ann}, repeat: 3, answer: {after: 1h}, expect: admitted}
- {headers: {authorization: Bearer bob}, answer: {after: 1s}, expect: admitted}
- {url: "https://www.example.com/mcp-native", expect: refused by running}
- {name: A poll takes no permit, tool: pom_get_task, expect: admitted}
- wait: 1s
- {repeat: 120, expect: admitted, then: refused by submission}
- {method: tools/list, repeat: 60, expect: admitted, then: refused by catalog}
- url: "https://www.example.com/oauth/token"
  body: grant_type=refresh_token
  repeat: 5
  expect: admitted
  then: refused by oauth

# The blog has budgets of its own.
- defaults: {url: "https://blog.example.com/mcp", tool: pom_create}
- {headers: {authorization: Bearer ann}, repeat: 3, answer: {after: 1h}, expect: admitted}
- {headers: {authorization: Bearer bob}, answer: {after: 1s}, expect: admitted}
- {url: "https://blog.example.com/mcp-native", expect: refused by running}
- {name: A poll takes no permit, tool: pom_get_task, expect: admitted}
- wait: 1s
- {repeat: 120, expect: admitted, then: refused by submission}
- {method: tools/list, repeat: 60, expect: admitted, then: refused by catalog}
- url: "https://blog.example.com/oauth/token"
  body: grant_type=refresh_token
  repeat: 5
  expect: admitted
  then: refused by oauth

# The shop has higher limits, and twice the permits.
- defaults: {url: "https://shop.example.com/mcp", tool: pom_create}
- {headers: {authorization: Bearer ann}, repeat: 7, answer: {after: 1h}, expect: admitted}
- {headers: {authorization: Bearer bob}, answer: {after: 1s}, expect: admitted}
- {url: "https://shop.example.com/mcp-native", expect: refused by running}
- {name: A poll takes no permit, tool: pom_get_task, expect: admitted}
- wait: 1s
- {repeat: 400, expect: admitted, then: refused by submission}
- {method: tools/list, repeat: 200, expect: admitted, then: refused by catalog}
- url: "https://shop.example.com/oauth/token"
  body: grant_type=refresh_token
  repeat: 5
  expect: admitted
  then: refused by oauth

- {name: Other hosts are not limited, url: "https://other.example.com/mcp", expect: {verdict: unmatched, spends: []}}
