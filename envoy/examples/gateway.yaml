# Twelve MCP servers behind one gateway, at /servers/NAME/mcp.
# The default preset counts per site and caller, so each caller has its own budgets on each server.
endpoints:
  mcp: {paths: ["/servers/{site}/mcp"]}
buckets:
  # An arbitrary name would be a new site with a new budget, so only these twelve are admitted.
  unknown_server:
    unless: {site: [billing, calendar, chat, crm, docs, files, git, mail, maps, search, tickets, wiki]}
    limit: 0
  # One caller's calls to all the servers together.
  everywhere: {match: {class: submission}, per: caller, limit: 300}
  # All callers' calls to one fragile server.
  billing: {match: {site: billing, class: submission}, limit: 50}
tiers:
  - {name: search, match: {site: search}, base: 100}  # 200 calls a minute there, and 120 elsewhere
