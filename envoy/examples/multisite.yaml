# A multisite pom-ai installation, with a cap on the calls that run at once.
# Each listed host is a site with budgets of its own. Requests to other hosts are not limited.
preset: pom-ai
endpoints:
  mcp: &sites {hosts: [www.example.com, shop.example.com, blog.example.com]}
  native: *sites
  register: *sites
  token: *sites
  revoke: *sites
buckets:
  # A call holds its permit until its response ends. Polls take none.
  running: {match: {class: submission}, per: site, limit: 4, algorithm: in_flight}
tiers:
  # The shop's own base, from which its other limits derive, and twice the permits.
  - {name: shop, match: {site: shop.example.com}, base: 200, limits: {running: 8}}
