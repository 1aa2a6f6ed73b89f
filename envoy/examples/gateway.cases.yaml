# Run: mcplimit test gateway.yaml gateway.cases.yaml
- defaults: {headers: {authorization: Bearer visitor}, tool: search}
- {url: /servers/billing/mcp, expect: admitted}
- {url: /servers/calendar/mcp, expect: admitted}
- {url: /servers/chat/mcp, expect: admitted}
- {url: /servers/crm/mcp, expect: admitted}
- {url: /servers/docs/mcp, expect: admitted}
- {url: /servers/files/mcp, expect: admitted}
- {url: /servers/git/mcp, expect: admitted}
- {url: /servers/mail/mcp, expect: admitted}
- {url: /servers/maps/mcp, expect: admitted}
- {url: /servers/search/mcp, expect: admitted}
- {url: /servers/tickets/mcp, expect: admitted}
- {url: /servers/wiki/mcp, expect: admitted}
- {url: /servers/unknown/mcp, expect: refused by unknown_server}

# A caller has 120 calls on each server, and 300 on all of them together.
- defaults: {headers: {authorization: Bearer ann}, tool: search}
- {url: /servers/git/mcp, repeat: 120, expect: admitted, then: refused by submission}
- {url: /servers/wiki/mcp, repeat: 120, expect: admitted, then: refused by submission}
- {url: /servers/mail/mcp, repeat: 60, expect: admitted, then: refused by everywhere}

- defaults: {headers: {authorization: Bearer bob}, tool: search}
- name: The search server allows more
  url: /servers/search/mcp
  repeat: 200
  expect: admitted
  then: refused by submission
- name: All callers share the 50 calls of billing, and the visitor has made one
  url: /servers/billing/mcp
  repeat: 49
  expect: admitted
  then: refused by billing
- {url: /servers/billing/mcp, headers: {authorization: Bearer visitor}, expect: refused by billing}
