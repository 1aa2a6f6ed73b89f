package moduletest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// formatJWT returns a fake JWT of user. Each serial gives a different token of the same user.
func formatJWT(user string, serial int) string {
	return fmt.Sprintf("eyJhbGciOiJub25lIn0.%s.%d", user, serial)
}

// withJWTAuthn makes the auth filter act as jwt_authn does where tokens are optional: it recognizes only the exact
// prefix "Bearer " and the query parameter access_token.
func (r request) withJWTAuthn() request {
	r.Authenticate = func(headers emulator.Headers) emulator.AuthResult {
		_, sent, found := strings.Cut(headers.Get(":path"), "access_token=")
		if !found {
			sent, found = strings.CutPrefix(headers.Get("authorization"), "Bearer ")
		}
		parts := strings.Split(sent, ".")
		switch {
		case !found:
			return emulator.AuthResult{}
		case len(parts) != 3 || parts[1] == "expired":
			return emulator.AuthResult{DenyStatus: 401}
		}
		return newRequest("GET", "/").withUser(parts[1]).Auth
	}
	r.Auth.SetHeaders = emulator.Headers{} // the first stage may normalize the header
	return r
}

func newJWTCall(value string) request {
	return newToolCall("a").withHeader("authorization", value).withJWTAuthn()
}

func TestBearer_SchemeVariantsAreOneUser(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 5, window: 1d}"), useTwoStages)
	admitted := 0
	for i, scheme := range []string{"Bearer ", "bearer ", "BEARER ", "bEaReR\t", "Bearer   ", "Bearer\u00a0", "bearer \u2003", "Bearer\t"} {
		x := g.roundTrip(newJWTCall(scheme + formatJWT("ann", i)))
		if !strings.HasPrefix(x.getLogField("caller"), "id-") {
			t.Errorf("the token was not verified: %v", x)
		}
		if x.reachedUpstream() {
			admitted++
		}
	}
	if admitted != 5 {
		t.Errorf("admitted %d calls of a limit of 5", admitted)
	}
}

func TestBearer_NormalizedOnlyForJWTOutsideShadow(t *testing.T) {
	sent := "bearer " + formatJWT("ann", 1)
	for policy, expected := range map[string]string{
		"":                                  "Bearer " + formatJWT("ann", 1),
		"shadow: true":                      sent,
		"endpoints: {mcp: {paths: /other}}": sent,
		"identities: {caller: [{credentials: authorization}]}": sent,
	} {
		x := startGateway(t, policy, useTwoStages).requireAdmitted(1, newJWTCall(sent))
		if got := x.Upstream.Headers.Get("authorization"); got != expected || x.getLogField("cause") != "" {
			t.Errorf("%q: the server got %q: %v", policy, got, x)
		}
	}
	startGateway(t, "", useTwoStages).requireAdmitted(1, newToolCall("a").withHeader("authorization", "bearer opaque-key")) // the harness compares the headers
}

func TestJWT_UnverifiedOrAmbiguousTokenRejected(t *testing.T) {
	ann, bob := formatJWT("ann", 1), formatJWT("bob", 1)
	g := startGateway(t, "", useTwoStages)
	runSubtests(g, map[string]struct {
		request
		status int
	}{
		"no scheme":               {newJWTCall(ann), 401},
		"another scheme":          {newJWTCall("Token " + ann), 401},
		"unverified in the query": {newToolCall("a").withPath("/mcp?x=1&access%5Ftoken=" + ann), 401},
		"in two lines":            {newJWTCall("bearer "+ann).withExtraHeader("authorization", "bearer "+ann), 401},
		"another in the query":    {newJWTCall("bearer " + ann).withPath("/mcp?access_token=" + bob), 400},
		"a key and a token":       {newJWTCall("Bearer key").withPath("/mcp?access_token=" + bob), 400},
		"another after a comma":   {newJWTCall("Bearer " + bob + ",Bearer " + ann), 400},
		"another after a blank":   {newJWTCall("Bearer " + bob + " " + ann), 400},
		"another in a line":       {newJWTCall("Bearer "+bob).withExtraHeader("authorization", "bearer "+ann), 400},
	}, func(row struct {
		request
		status int
	}) {
		g.roundTrip(row.request).requireFields(fields{"reached_upstream": false, "status": row.status, "log.verdict": "bad_request"})
	})
	g.requireAdmitted(1, newJWTCall("Bearer "+ann).withPath("/mcp?access_token="+ann))

	// A single stage cannot normalize the header. It rejects it only if the policy says that tokens are verified.
	startGateway(t, "jwt_key: payload").roundTrip(newJWTCall("bearer " + ann)).requireFields(fields{"reached_upstream": false, "status": 401})
	startGateway(t, "").requireAdmitted(1, newJWTCall("bearer "+ann))
}

func TestClaims_AnyTypeIsOneCaller(t *testing.T) {
	for _, claim := range []string{
		`{"a":1,"b":"x","c":true,"d":[1,2]}`, `[{"id":1,"n":"x","r":{"p":1,"q":2}},{"id":2,"n":"y"}]`, `{"a":"","b":"","c":""}`, `7`, `true`,
	} {
		g := startGateway(t, buildPolicy("b: {per: org, limit: 3}")+"identities: {org: {claims: org}}", holdHeaders)
		if got := g.countAdmitted(100, newToolCall("a").withClaims(`{"org":`+claim+`}`)); got != 3 {
			t.Errorf("%s: admitted %d of a limit of 3", claim, got)
		}
		g.requireAdmitted(3, newToolCall("a").withClaims(`{"org":{"a":2,"b":"x","c":true,"d":[1,2]}}`))
	}
}

func TestJWT_WithoutSubjectUsesClientAndIssuer(t *testing.T) {
	newClientCall := func(claims string, serial int) request {
		return newRPC("tools/list").withKey(formatJWT("app", serial)).withClaims(claims)
	}
	app := newClientCall(`{"client_id":"app","iss":"idp"}`, 1)
	for _, preset := range []string{"mcp", "pom-ai"} {
		checkCallers(t, "buckets: {catalog: {limit: 1}}\npreset: "+preset, "catalog", map[string]callerPair{
			"refreshed":      {app, newClientCall(`{"client_id":"app","iss":"idp"}`, 2), sameCounter},
			"named in azp":   {app, newClientCall(`{"azp":"app","iss":"idp"}`, 3), sameCounter},
			"another client": {app, newClientCall(`{"client_id":"cli","iss":"idp"}`, 4), separateCounters},
			"another issuer": {app, newClientCall(`{"client_id":"app","iss":"other"}`, 5), separateCounters},
			"a user of it":   {app, newClientCall(`{"sub":"ann","client_id":"app","iss":"idp"}`, 6), separateCounters},
		})
	}
}

func TestJWT_MultipleProviders(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 1}")+"jwt_key: [staff, customers]")
	for _, provider := range []string{"staff", "customers"} {
		user := newToolCall("a").withMetadata("jwt_authn", `{"`+provider+`":{"sub":"ann","iss":"`+provider+`"}}`)
		g.requireAdmitted(1, user.withKey("old"))
		g.requireRejected(user.withKey("new"), "b")
	}
}

func TestPeer_FromIstioWaypoint(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: workload, limit: 1}")+"identities: {workload: peer}")
	direct, behindWaypoint, other := newToolCall("a"), newToolCall("a"), newToolCall("a")
	direct.Peer = "spiffe://cluster.local/ns/a/sa/a"
	behindWaypoint.FilterState = map[string]string{"io.istio.peer_principal": direct.Peer}
	other.FilterState = map[string]string{"io.istio.peer_principal": "spiffe://cluster.local/ns/b/sa/b"}
	g.requireAdmitted(1, direct)
	g.requireRejected(behindWaypoint, "b")
	g.requireAdmitted(1, other)
}

const allCredentialsPolicy = `
endpoints: {mcp: {paths: [/mcp, "/{key}/mcp"]}}
identities: {caller: [{credentials: authorization}, {query: api_key}, {cookie: sid}, path, ip]}
buckets: {b: {per: caller, limit: 1}}`

func TestCredential_SameCallerInAnyLocation(t *testing.T) {
	key := newToolCall("a").withKey("K3y")
	checkCallers(t, allCredentialsPolicy, "b", map[string]callerPair{
		"in the query":          {key, newToolCall("a").withPath("/mcp?api_key=K3y"), sameCounter},
		"in the path":           {key, newToolCall("a").withPath("/K3y/mcp"), sameCounter},
		"escaped in the path":   {key, newToolCall("a").withPath("/%4B3y;x/mcp/"), sameCounter},
		"in a cookie":           {key, newToolCall("a").withHeader("cookie", "theme=dark; sid=K3y; lang=en"), sameCounter},
		"in an odd cookie":      {key, newToolCall("a").withHeader("cookie", `a=1 SID = "%4B3y"`), sameCounter},
		"in a second cookie":    {key, newToolCall("a").withHeader("cookie", "sid=junk").withExtraHeader("cookie", "sid=K3y"), sameCounter},
		"beside a junk header":  {key, newToolCall("a").withKey("junk").withPath("/mcp?api_key=K3y"), sameCounter},
		"beside a junk path":    {key, key.withPath("/junk/mcp"), sameCounter},
		"another cookie's name": {key, newToolCall("a").withHeader("cookie", "xsid=K3y"), separateCounters},
		"two keys in paths":     {newToolCall("a").withPath("/one/mcp"), newToolCall("a").withPath("/two/mcp"), separateCounters},
	})
}

func TestCredential_InPathIsNeverLogged(t *testing.T) {
	g := startGateway(t, `endpoints: {mcp: {paths: "/{site}/{key}/mcp"}}`+"\nbase: 1")
	x := g.requireRemaining(2, newToolCall("a").withPath("/shop/sk-secret/mcp"), "submission").requireFields(fields{"log.endpoint": "mcp", "log.site": "shop"})
	if strings.Contains(fmt.Sprint(x.FilterState, *x.Response, g.Logs), "sk-secret") {
		t.Errorf("the key is shown: %v", x)
	}
}

func TestIdentities_EveryCombinationIsCharged(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [user, tenant], limit: 3}")+`
identities: {user: {credentials: [x-user, x-user-2]}, tenant: {credentials: [x-tenant, x-tenant-2]}}`, holdHeaders)
	admitted := 0
	for i := range 50 {
		r := newToolCall("a").withHeader("x-user", formatName(i)).withHeader("x-user-2", "ann").withHeader("x-tenant", "acme").withHeader("x-tenant-2", formatName(i))
		admitted += g.countAdmitted(1, r)
	}
	if admitted != 3 {
		t.Errorf("admitted %d of a limit of 3", admitted)
	}

	g = startGateway(t, buildPolicy("b: {per: [a, b, c, d], limit: 3}")+`
identities: {a: {credentials: x-key}, b: {credentials: x-key}, c: {credentials: x-key}, d: {credentials: x-key}}`)
	g.roundTrip(newToolCall("a").withHeader("x-key", "1,2")).requireFields(fields{"status": 400, "log.cause": "too_many_credentials"})
}

func TestSessionHeader_AuthenticatesNoCredential(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, `
identities: {mcp_session: {header: mcp-session-id}}
buckets: {per_session: {per: mcp_session, limit: 9}, attempts: {limit: 5}}`, layout)
		for i := range 5 {
			g.requireAdmitted(1, newToolCall("a").withKey(formatName(i)).withHeader("mcp-session-id", formatName(i)))
		}
		g.requireRejected(newToolCall("a").withKey("one more").withHeader("mcp-session-id", "new"), "attempts")
	})
}
