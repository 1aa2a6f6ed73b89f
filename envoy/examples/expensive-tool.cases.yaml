# Run: mcplimit test expensive-tool.yaml expensive-tool.cases.yaml
- defaults: {headers: {authorization: Bearer ann}, tool: deep_research}

- name: Two other callers start a run each
  headers: {authorization: Bearer bob}
  answer: {after: 1s}
  expect: admitted
- {headers: {authorization: Bearer cy}, answer: {after: 1s}, expect: admitted}
- {name: A third cannot start while they run, expect: refused by research_running}
- wait: 1s

- &three
  name: A caller gets 3 in any 10 minutes, and the model can read the rejection
  repeat: 3
  expect: admitted
  then:
    verdict: refused
    bucket: research
    status: 200
    body:
      result.isError: true
      result.content.0.text: {contains: 10 minutes}
- wait: 9m59s
- {expect: refused by research}
- wait: 11s

- *three
- wait: 9m59s
- {expect: refused by research}
- wait: 11s

# Six runs have taken 150 of the 200 credits.
- {tool: search, expect: admitted}
- {name: A seventh leaves too few for an eighth, expect: admitted, then: refused by credits}
- {name: Other calls take 1 each, tool: search, repeat: 24, expect: admitted, then: refused by credits}
- name: Polling takes no credits
  tool: research_status
  expect: {verdict: admitted, spends: [status, status_per_address]}
