package moduletest

import (
	"strings"
	"testing"
	"time"
)

// blockedToolPolicy rejects the name "drop", so a rejection shows that a request was classified as a call of it.
const blockedToolPolicy = "buckets: {b: {match: [{tool: drop}, {prompt: drop}, {resource: 'file:///drop'}], limit: 0}}\n"

func TestCallVariants_ChargedAsUpstreamParsesThem(t *testing.T) {
	g := startGateway(t, "base: 1000\n"+blockedToolPolicy)
	drop := newToolCall("drop")
	runSubtests(g, map[string]request{
		"escaped keys":              newPost(`{"\u006dethod":"tools/call","par\u0061ms":{"n\u0061me":"drop"}}`),
		"escaped values":            newPost(`{"method":"tools\/c\u0061ll","params":{"name":"\u0064rop"}}`),
		"a BOM":                     newPost("\ufeff" + drop.body),
		"white space":               newPost("\r\n\t {\n\"params\" :\t{ \"name\"\r: \"drop\" } , \"method\" : \"tools/call\" }\n"),
		"a padded name":             newToolCall(` \t\ndrop\r\u000b\u0000`),
		"a name heavily padded":     newToolCall(strings.Repeat(`\u0020`, 500) + "drop"),
		"a padded prompt":           newRPCWithParams("prompts/get", `{"name":" drop "}`),
		"a padded URI":              newRPCWithParams("resources/read", `{"uri":" file:\/\/\/drop\n","name":"other"}`),
		"a URI beside the name":     newRPCWithParams("tools/call", `{"uri":"other","name":"drop"}`),
		"decoys in skipped values":  newRPCWithParams("tools/call", `{"_meta":{"name":"a"},"arguments":{"name":"a","method":"ping","x":"\\\"},\"name\":\"a"},"name":"drop"}`),
		"a name outside params":     newPost(`{"name":"a","method":"tools/call","params":{"name":"drop"}}`),
		"result beside method":      newPost(`{"id":1,"result":{},"method":"tools/call","params":{"name":"drop"}}`),
		"a fractional id":           drop.withID("1.5"),
		"a null id":                 drop.withID("null"),
		"no id":                     newPost(`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"drop"}}`),
		"last in a batch":           newBatch(newRPC("ping"), newToolCall("a"), drop),
		"a batch, newer version":    newBatch(drop).withHeader("mcp-protocol-version", "2025-11-25"),
		"last after a megabyte":     newLargeToolCall("drop", 1<<20),
		"mismatched mirror headers": drop.withHeader("mcp-protocol-version", "2026-07-28").withHeader("mcp-method", "ping").withHeader("mcp-name", "a"),
		"no content type":           drop.withHeader("content-type", ""),
		"text/plain":                drop.withHeader("content-type", "text/plain"),
		"APPLICATION/JSON":          drop.withHeader("content-type", `APPLICATION/JSON; Charset="UTF-8"`),
		"identity encoding":         drop.withHeader("content-encoding", "Identity"),
		"PUT":                       drop.withHeader(":method", "PUT"),
		"a non-standard verb":       drop.withHeader(":method", "get"),
		"a false length":            drop.withHeader("content-length", "0"),
	}, func(r request) {
		for _, framed := range r.listFramings() {
			g.requireRejected(framed, "b")
		}
	})
}

func TestCallVariants_InvalidUTF8InArguments(t *testing.T) {
	g := startGateway(t, blockedToolPolicy)
	for _, bytes := range []string{"\xff", "\xc2", "\xe2\x82", "\xf0\x9f\x98"} { // each truncated by the closing quote
		for _, padding := range []int{0, 200} {
			r := newRPCWithParams("tools/call", `{"arguments":"`+strings.Repeat("x", padding)+bytes+`","name":"drop"}`)
			g.roundTrip(r).requireFields(fields{"reached_upstream": false})
		}
	}
}

func TestPathVariants_MatchAsUpstreamRoutes(t *testing.T) {
	g := startGateway(t, `
preset: none
endpoints:
  mcp:   {paths: [/v1/mcp, "/?rest_route=/mcp"]}
  one:   {paths: [/v1/*], protocol: http}
  any:   {paths: [/v1/**], protocol: http}
  exact: {paths: [/v1/a/b], protocol: http}
buckets:
  mcp:   {match: {endpoint: mcp}, limit: 999}
  one:   {match: {endpoint: one}, limit: 999}
  any:   {match: {endpoint: any}, limit: 999}
  exact: {match: {endpoint: exact}, limit: 999}`)
	for endpoint, paths := range map[string][]string{
		"mcp": {
			"/v1/mcp", "/V1/MCP", "/v1/mcp/", "//v1///mcp//", "/v1/./mcp", "/x/../v1/mcp", "/../v1/mcp", "/v1/mcp/x/..", "/v1/%6dcp", "/v1/%4Dcp",
			"/v1%2fmcp", "/x/%2e%2E/v1/mcp", "/v1/mcp;a=b", "/v1;a/mcp", "/x/..;/v1/mcp", "/v1/mcp?a=/b/..", "/v1/mcp?", "/v1/mcp#a",
			"/?rest_route=/mcp", "/?a=b&rest_route=%2Fmcp", "/?rest%5Froute=/MCP/", "/?rest_route=/x&rest_route=/mcp",
		},
		"one":   {"/v1/a", "/v1/mcpx", "/v1/%zz", "/v1/%", "/v1/.."},
		"any":   {"/v1/a/c", "/v1/mcp/a", "/v1/a/b/c"},
		"exact": {"/v1/a/b"},
		"":      {"/", "/mcp", "/v2/mcp", "/?rest_route=/other", "*"},
	} {
		for _, path := range paths {
			g.checkCharged(newToolCall("a").withPath(path), endpoint)
		}
	}
}

func TestPathVariants_AmbiguousPathRejected(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 9}"))
	for _, path := range []string{"/api%2fa/../mcp", "//api/mcp"} {
		g.roundTrip(newToolCall("a").withPath(path)).requireFields(fields{"reached_upstream": false, "status": 400, "log.cause": "ambiguous"})
	}
}

func TestSite_ComesFromPattern(t *testing.T) {
	r := newToolCall("a")
	checkCallers(t, `
preset: none
endpoints:
  path:   {paths: ["/s/{site}/mcp"]}
  host:   {paths: [/h], hosts: ["{site}.example.com"]}
  listed: {paths: [/l], hosts: [a.example, b.example]}
  open:   {paths: [/mcp]}
buckets: {b: {per: site, limit: 1}}`, "b", map[string]callerPair{
		"two paths":           {r.withPath("/s/a/mcp"), r.withPath("/s/b/mcp"), separateCounters},
		"a path variant":      {r.withPath("/s/a/mcp"), r.withPath("/s/%41;x/./mcp"), sameCounter},
		"two subdomains":      {r.withPath("/h").withHost("a.example.com"), r.withPath("/h").withHost("b.example.com"), separateCounters},
		"a subdomain variant": {r.withPath("/h").withHost("a.example.com"), r.withPath("/h").withHost("A.Example.COM.:8443"), sameCounter},
		"two listed hosts":    {r.withPath("/l").withHost("a.example"), r.withPath("/l").withHost("b.example"), separateCounters},
		"a host variant":      {r.withPath("/l").withHost("a.example"), r.withPath("/l").withHost("A.EXAMPLE.:"), sameCounter},
		"two unlisted hosts":  {r.withHost("a.example"), r.withHost("[::1]:80"), sameCounter},
	})
}

func TestCallerVariants_ShareCounter(t *testing.T) {
	r := newToolCall("a")
	withAuthorization := func(value string) request { return r.withHeader("authorization", value) }
	checkCallers(t, buildPolicy("b: {per: caller, limit: 1}"), "b", map[string]callerPair{
		"another header":                {r.withKey("k"), r.withHeader("x-api-key", "k"), sameCounter},
		"another scheme":                {r.withKey("k"), withAuthorization("Token k"), sameCounter},
		"no scheme":                     {r.withKey("k"), withAuthorization("k"), sameCounter},
		"the scheme's case":             {r.withKey("k"), withAuthorization("bEARER k"), sameCounter},
		"spaces":                        {r.withKey("k"), withAuthorization(" Bearer  \t k "), sameCounter},
		"a tab":                         {r.withKey("k"), withAuthorization("Bearer\tk"), sameCounter},
		"base64 padding":                {withAuthorization("Basic YTpiYw=="), withAuthorization("Basic YTpiYw"), sameCounter},
		"a decoy after":                 {r.withKey("k"), r.withKey("k").withExtraHeader("x-api-key", "decoy"), sameCounter},
		"a decoy before":                {r.withKey("k"), r.withKey("decoy").withExtraHeader("x-api-key", "k"), sameCounter},
		"a decoy in a repeat":           {r.withKey("k"), r.withKey("decoy").withExtraHeader("authorization", "Bearer k"), sameCounter},
		"a decoy joined by Envoy":       {r.withKey("k"), withAuthorization("Bearer k,Bearer decoy"), sameCounter},
		"both of two are charged":       {r.withKey("k").withExtraHeader("x-api-key", "other"), r.withKey("other"), sameCounter},
		"an empty credential":           {r, withAuthorization(""), sameCounter},
		"a scheme alone":                {r, withAuthorization("Bearer "), sameCounter},
		"the secret's case":             {r.withKey("k"), r.withKey("K"), separateCounters},
		"a key that is a user":          {r.withUser("ann"), r.withKey("ann"), separateCounters},
		"a key that is an IP":           {r, r.withKey("192.0.2.1"), separateCounters},
		"claims with one concatenation": {r.withClaims(`{"sub":"ab","iss":"c"}`), r.withClaims(`{"sub":"a","iss":"bc"}`), separateCounters},
		"an undecoded JWT":              {r.withUser("ann"), r.withKey("e30.eyJzdWIiOiJhbm4ifQ."), separateCounters},
		"a null beside the claim":       {r.withUser("ann"), r.withClaims(`{"sub":"ann","email":null}`), sameCounter},
		"one /64":                       {r.withAddress("2001:db8:0:1::1"), r.withAddress("2001:db8:0:1:ffff::2"), sameCounter},
		"two /64s":                      {r.withAddress("2001:db8:0:1::1"), r.withAddress("2001:db8:0:2::1"), separateCounters},
		"a zone":                        {r.withAddress("fe80::1%a"), r.withAddress("fe80::1%b"), sameCounter},
		"IPv4 in IPv6":                  {r.withAddress("192.0.2.7"), r.withAddress("::ffff:192.0.2.7"), sameCounter},
		"two IPv4 in IPv6":              {r.withAddress("::ffff:192.0.2.7"), r.withAddress("::ffff:192.0.2.8"), separateCounters},
		"a forwarding header":           {r, r.withHeader("x-forwarded-for", "198.51.100.1"), sameCounter},
	})
}

func TestCredential_InTwoHeadersChargedOnce(t *testing.T) {
	g := startGateway(t, buildPolicy("own: {per: caller, limit: 2}, all: {limit: 3}"))
	g.requireRemaining(2, newToolCall("a").withKey("k").withExtraHeader("x-api-key", "k"), "own")
	g.requireRemaining(1, newToolCall("a").withKey("1").withExtraHeader("x-api-key", "2"), "all")
}

func TestPer_MissingValueSharesCounter(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [tenant, tool, ip], limit: 2}")+"identities: {tenant: [{claims: [org]}]}")
	withoutAddress := newRPC("tools/list")
	withoutAddress.Address = ""
	for _, r := range []request{newToolCall("a"), withoutAddress} {
		g.advanceClock(time.Minute)
		g.requireAdmitted(1, r.withUser("ann"))
		g.requireRemaining(1, r.withClaims(`{"org":null}`), "b")
		g.requireAdmitted(1, r.withClaims(`{"org":"acme"}`))
	}
}

func TestHeaderIdentity_TrustedOnlyAfterAuth(t *testing.T) {
	g := startGateway(t, buildPolicy("tries: {per: caller, limit: 2, before_auth: true, refund_verified: true}, calls: {per: caller, limit: 3}")+
		"identities: {caller: [{header: x-user}, ip]}", useTwoStages)
	authenticated := newToolCall("a")
	authenticated.Auth.SetHeaders = [][2]string{{"x-user", "ann"}}
	g.requireRemaining(3, authenticated, "calls")
	g.roundTrip(newToolCall("a").withHeader("x-user", "1").withAuthDenied()).requireFields(fields{"status": 401})
	g.roundTrip(newToolCall("a").withHeader("x-user", "2").withAuthDenied()).requireFields(fields{"status": 401})
	g.requireRejected(newToolCall("a").withHeader("x-user", "3").withAuthDenied(), "tries")
}
