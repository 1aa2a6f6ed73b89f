package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const pendiumPolicy = "preset: pendium\n"

var (
	brandsRequest = newRequest("GET", "/api/brands")
	exportRequest = newRequest("GET", "/api/export/site/index.html")
	scanNames     = []string{"scan", "scan-preview", "topics", "personas"}
)

func newScanRequest(name string) request {
	return newPost(`{"url":"example.org"}`).withPath("/api/visibility/" + name)
}

func newPreviewRequest(token string) request {
	return exportRequest.withPath("/api/export/site?preview_token=" + token)
}

func TestPendiumPreset_BucketSelection(t *testing.T) {
	g := startGateway(t, pendiumPolicy)
	type row struct {
		request
		buckets []string
	}
	rows := map[string]row{
		"initialize":             {newRPC("initialize").withUser("ann"), []string{"account"}},
		"listing":                {newRPC("tools/list").withUser("ann"), []string{"account"}},
		"tool":                   {newToolCall("scan").withUser("ann"), []string{"account"}},
		"REST":                   {brandsRequest.withUser("ann"), []string{"account"}},
		"export":                 {exportRequest.withUser("ann"), []string{"account"}},
		"reading a scan":         {newRequest("GET", "/api/visibility/scan").withUser("ann"), []string{"account"}},
		"unverified key":         {brandsRequest.withKey("k"), []string{"account", "account_per_address", "account_new_per_address", "attempts"}},
		"unverified token":       {newPreviewRequest("p"), []string{"account", "account_per_address", "account_new_per_address", "attempts"}},
		"unverified scan":        {newScanRequest("scan").withKey("s"), []string{"scans", "scans_per_address", "scans_new_per_address", "attempts"}},
		"anonymous MCP":          {newRPC("initialize"), []string{"anonymous"}},
		"anonymous REST":         {brandsRequest, []string{"anonymous"}},
		"token on another path":  {brandsRequest.withPath("/api/brands?preview_token=p"), []string{"anonymous"}},
		"token on MCP":           {newToolCall("scan").withPath("/mcp?preview_token=p"), []string{"anonymous"}},
		"outside the two routes": {newRequest("GET", "/pricing").withKey("k"), nil},
	}
	for _, name := range scanNames {
		rows[name] = row{newScanRequest(name).withUser("ann"), []string{"scans"}}
		if name != "scan-preview" {
			rows["anonymous "+name] = row{newScanRequest(name), []string{"anonymous"}}
		}
	}
	runSubtests(g, rows, func(row row) { g.checkCharged(row.request, row.buckets...) })
}

func TestPendiumPreset_Limits(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, pendiumPolicy, layout)
		for _, name := range scanNames {
			g.requireAdmitted(1, newScanRequest(name).withUser("ann"))
		}
		g.requireRemaining(1, newScanRequest("topics").withUser("ann"), "scans")
		g.requireAdmitted(20, brandsRequest.withUser("ann"))
		g.requireAdmitted(1, newRepeatedBatch(30, newToolCall("a")).withUser("ann"))
		g.requireRejected(newRepeatedBatch(11, newToolCall("a")).withUser("ann"), "account").requireFields(fields{"x-ratelimit-remaining": 0})
		for range 5 {
			g.sendRequest(exportRequest.withUser("ann")).finishWith(emulator.Response{Status: 304}).requireFields(fields{"status": 304})
		}
		g.requireRemaining(5, newRPC("tools/list").withUser("ann"), "account")
		g.requireRejected(exportRequest.withUser("ann"), "account")

		g.requireAdmitted(7, brandsRequest)
		g.requireRemaining(8, newToolCall("a"), "anonymous")
		g.requireRejected(newScanRequest("scan"), "anonymous")
		g.requireAdmitted(1, brandsRequest.withAddress("192.0.2.2"))

		for i := range 1200 {
			g.sendRequest(brandsRequest.withKey(fmt.Sprint("forged-", i))).requireFields(fields{"reached_upstream": true}).finishWith(emulator.Response{Status: 401})
		}
		g.requireRejected(brandsRequest.withKey("one more"), "attempts").requireFields(fields{"status": 429, "x-ratelimit-limit": 1200})
		g.requireRejected(newPreviewRequest("forged"), "attempts")
	})
}

func TestPendiumPreset_UnauthorizedSpendsNothing(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		g := startGateway(t, pendiumPolicy, layout)
		for _, r := range []request{newScanRequest("scan-preview"), exportRequest, newPreviewRequest(""), newScanRequest("scan-preview?preview_token=p")} {
			for range 20 {
				g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 401})
			}
		}
		g.checkMetrics(map[string]int{"bucket_calls_total;bucket=attempts;outcome=admitted": 0})
		g.requireRemaining(15, brandsRequest, "anonymous")
	})
}

func TestPendiumPreset_AccountIdentity(t *testing.T) {
	const acme, other = `{"account":"acme"}`, `{"account":"other"}`
	checkCallers(t, pendiumPolicy+"buckets: {account: {limit: 1}}", "account", map[string]callerPair{
		"two keys, by JWT":       {brandsRequest.withKey("1").withUser("acme"), newToolCall("a").withKey("2").withUser("acme"), sameCounter},
		"two keys, by ext_authz": {brandsRequest.withKey("1").withExtAuthz(acme), newToolCall("a").withKey("2").withExtAuthz(acme), sameCounter},
		"a key and its token":    {brandsRequest.withKey("1").withExtAuthz(acme), newPreviewRequest("p").withExtAuthz(acme), sameCounter},
		"a key with a token":     {brandsRequest.withKey("1"), newPreviewRequest("p").withKey("1"), sameCounter},
		"a token beside a key":   {newPreviewRequest("p").withKey("1"), newPreviewRequest("p"), separateCounters},
		"one token, encoded":     {newPreviewRequest("a-b"), newPreviewRequest("a%2Db"), sameCounter},
		"two accounts":           {brandsRequest.withKey("1").withExtAuthz(acme), brandsRequest.withKey("1").withExtAuthz(other), separateCounters},
		"two unverified keys":    {brandsRequest.withKey("1"), brandsRequest.withKey("2"), separateCounters},
		"two unverified tokens":  {newPreviewRequest("p"), newPreviewRequest("q"), separateCounters},
	})
}

func TestPendiumPreset_SlidingWindow(t *testing.T) {
	g := startGateway(t, pendiumPolicy)
	r := brandsRequest.withUser("ann")
	g.advanceClock(30 * time.Second)
	g.requireAdmitted(20, r)
	g.advanceClock(29 * time.Second)
	g.requireRemaining(40, r, "account")
	g.advanceClock(31*time.Second - time.Millisecond) // past the clock's minute, and just short of the window
	g.requireRejected(r, "account")
	g.advanceClock(time.Second + time.Millisecond) // a unit may expire a sixtieth of the window late
	g.requireRemaining(20, r, "account")
	g.advanceClock(29 * time.Second)
	g.requireRemaining(40, r, "account")
}

func TestPendiumPreset_Replies(t *testing.T) {
	g := startGateway(t, pendiumPolicy)
	for _, row := range []struct {
		request
		bucket, code string
		limit        int
	}{
		{brandsRequest.withKey("k"), "account", "RATE_LIMITED", 60},
		{brandsRequest, "anonymous", "RATE_LIMITED", 15},
		{newScanRequest("scan").withKey("k"), "scans", "SCAN_RATE_LIMITED", 5},
	} {
		g.advanceClock(2 * time.Minute)
		g.requireAdmitted(row.limit, row.request)
		g.advanceClock(48 * time.Second)
		rejection := g.requireRejected(row.request, row.bucket)
		seconds, milliseconds := rejection.getInt("retry-after"), rejection.getInt("$.retryAfterMs")
		if milliseconds < 12000 || milliseconds > 13000 || seconds != (milliseconds+999)/1000 {
			t.Fatalf("the wait should be 12 s, or up to 1 s more: %v", rejection)
		}
		advice := fmt.Sprintf("Limit: %d per 60s. Try again in %ds.", row.limit, seconds)
		rejection.requireFields(overLimitFields(429, row.limit, seconds)).requireFields(fields{"body": jsonValue(fmt.Sprintf(
			`{"error":"Rate limit exceeded","code":%q,"retryAfterMs":%d,"message":"Too many requests. %s"}`, row.code, milliseconds, advice))})
		if row.bucket != "scans" {
			message := newToolCall("a").withHeader("authorization", row.Headers.Get("authorization"))
			g.requireRejected(message, row.bucket).requireFields(overLimitFields(429, row.limit, seconds)).requireFields(fields{"body": jsonValue(
				`{"jsonrpc":"2.0","error":{"code":-32603,"message":"Rate limit exceeded. ` + advice + `"},"id":null}`)})
		}
	}
	g.injectFault(emulator.Failure)
	for _, r := range []request{brandsRequest, newToolCall("a"), newScanRequest("scan").withKey("k")} {
		g.roundTrip(r).requireFields(fields{"reached_upstream": false, "status": 503})
	}
}
