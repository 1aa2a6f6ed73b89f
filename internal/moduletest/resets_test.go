package moduletest

import (
	"fmt"
	"testing"
	"time"
)

// A server that is itself an Envoy closes an HTTP/2 connection, with everyone's calls on it, after 250 streams
// that were reset within two seconds, or about 1,000 resets in a burst.

// countResets sends 3,000 requests in 30 seconds, and counts the upstream streams that were reset. earlyCount is of
// those reset within two seconds of their start.
func (g *gateway) countResets(buildRequest func(i int) request, afterSend func(*exchange)) (earlyCount, totalCount int) {
	startTimes := map[*exchange]time.Time{}
	collect := func() {
		for x, startedAt := range startTimes {
			if x.Response == nil && !x.Closed {
				continue
			}
			if totalCount++; g.clock.Now().Sub(startedAt) <= 2*time.Second {
				earlyCount++
			}
			x.Close()
			delete(startTimes, x)
		}
	}
	for i := range 3000 {
		x := g.sendRequest(buildRequest(i))
		if afterSend(x); x.Upstream.Headers != nil {
			startTimes[x] = g.clock.Now()
		}
		collect()
		if g.advanceClock(10 * time.Millisecond); i%100 == 0 {
			g.requireAdmitted(1, newToolCall("a").withKey("legitimate"))
			g.requireAdmitted(1, newToolCall("a").withUser("ann"))
		}
	}
	g.advanceClock(3 * time.Second)
	collect()
	return earlyCount, totalCount
}

func TestResetGuard_BoundsResetRate(t *testing.T) {
	keepOpen, disconnect := func(*exchange) {}, (*exchange).Close
	for name, row := range map[string]struct {
		newRequest func(i int) request
		afterSend  func(*exchange)
		hold       option
	}{
		"rejections":                {func(int) request { return newToolCall("drop").withKey("k") }, keepOpen, useOneStage},
		"bad requests":              {func(int) request { return newPost("{]").withUser("bob") }, keepOpen, useOneStage},
		"rejections of forged keys": {func(i int) request { return newToolCall("drop").withKey(formatName(i % 1000)) }, keepOpen, useOneStage},
		"large rejections, held":    {func(int) request { return newToolCall("drop").withKey("k").withChunkSize(40) }, keepOpen, holdHeaders},
		"rejections too large to hold": {func(int) request {
			return newLargeToolCall("drop", 20_000).withKey("k").withContentLength().withChunkSize(17_000)
		}, keepOpen, holdHeaders},
		"disconnects after rejections":     {func(int) request { return newToolCall("drop").withKey("k") }, disconnect, useOneStage},
		"disconnects after complete calls": {func(int) request { return newRPC("ping").withKey("k") }, disconnect, useOneStage},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, blockedToolPolicy, withWorkers(1), row.hold, useTwoStages)
			if earlyCount, totalCount := g.countResets(row.newRequest, row.afterSend); totalCount == 0 || earlyCount >= 125 || totalCount > 33*30 {
				t.Errorf("%d resets in 30 s, %d of them early", totalCount, earlyCount)
			}
		})
	}
}

func TestResetGuard_DelayedRejection(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {limit: 1}"), withWorkers(1))
	g.requireAdmitted(1, newToolCall("a"))
	for range 10 {
		g.sendRequest(newToolCall("a")).requireFields(overLimitFields(200, 1, 60)).Close()
	}
	x := g.sendRequest(newToolCall("a").withID("7"))
	if g.advanceClock(2 * time.Second); x.Response != nil {
		t.Fatalf("the rejection was not delayed: %v", x)
	}
	g.advanceClock(500 * time.Millisecond)
	x.requireFields(overLimitFields(200, 1, 58)).requireFields(fields{"reached_upstream": false, "$.id": 7}).Close()

	var delayed []*exchange
	for range 48 {
		delayed = append(delayed, g.sendRequest(newToolCall("a")))
	}
	if x := g.sendRequest(newToolCall("a")).requireFields(fields{"status": 429, "retry-after": 3, "log.cause": "too_many_resets"}); x.Upstream.Headers != nil {
		t.Errorf("the server saw the headers: %v", x)
	}
	for _, x := range delayed {
		x.finish().requireFields(fields{"status": 200, "$.id": 1})
	}
	g.advanceClock(75 * time.Second)
	g.requireAdmitted(1, newToolCall("a"))
	g.sendRequest(newToolCall("a")).requireFields(fields{"status": 200, "log.verdict": "refused"}) // its reset penalty has expired
}

func TestResetGuard_NoDelayWithoutReset(t *testing.T) {
	small := newToolCall("drop").withHeader("content-length", "99999")
	for _, row := range []struct {
		policy string
		r      request
	}{{"hold_headers: true", newToolCall("drop")}, {"hold_headers: later", small}, {"", newRequest("GET", "/mcp").withHeader("content-length", "1")}} {
		g := startGateway(t, row.policy+"\n"+blockedToolPolicy, stopHeaders)
		for range 300 {
			if x := g.sendRequest(row.r); x.Response == nil || x.Response.Status == 429 {
				t.Fatalf("%s: %v", row.policy, x)
			}
		}
	}
}

func TestResetGuard_OccasionalCancelsNotBlocked(t *testing.T) {
	g := startGateway(t, "base: 10000", withWorkers(1))
	for range 300 {
		g.sendRequest(newToolCall("a").withKey("k")).Close()
		g.requireAdmitted(3, newToolCall("a").withKey("k"))
	}
}

func TestResetGuard_RecoversAfterConnectionDrop(t *testing.T) {
	g, r := startGateway(t, "base: 10000", withWorkers(1)), newToolCall("a").withKey("k")
	for range 100 {
		g.sendRequest(r).Close()
	}
	g.roundTrip(r).requireFields(fields{"status": 429, "retry-after": 1, "log.cause": "too_many_resets"})
	g.advanceClock(time.Second)
	g.requireAdmitted(100, r)
	for range 150 {
		g.sendRequest(r).requireFields(fields{"reached_upstream": true})
	}
}

func TestResetGuard_OneSuccessAllowsNoBurst(t *testing.T) {
	g, r := startGateway(t, "base: 10000", withWorkers(1)), newToolCall("a").withKey("k")
	burst := func() (reached int) {
		var open []*exchange
		for range 150 {
			open = append(open, g.sendHeaders(r))
		}
		for _, x := range open {
			if x.Close(); x.Upstream.Headers != nil {
				reached++
			}
		}
		return reached
	}
	burst()
	for range 20 {
		g.advanceClock(time.Second)
		g.requireAdmitted(1, r)
		if reached := burst(); reached > 2 {
			t.Fatalf("%d requests reached the server", reached)
		}
	}
}

func TestResetGuard_OneKeyNeverBlocksAddress(t *testing.T) {
	for _, afterSend := range []func(*exchange){func(x *exchange) { x.sendBody() }, (*exchange).Close} {
		g := startGateway(t, blockedToolPolicy, withWorkers(1))
		var open []*exchange
		for range 150 {
			open = append(open, g.sendHeaders(newToolCall("drop").withKey("k")))
		}
		for _, x := range open {
			afterSend(x)
		}
		for i := range 3 {
			g.requireAdmitted(1, newToolCall("a").withKey(formatName(i)))
		}
	}
}

// The filter cannot tell whether trailers are waiting, unless more of the body is declared.
func TestHoldHeaders_ReleasedOnNextChunkOrTick(t *testing.T) {
	g := startGateway(t, "", holdHeaders)
	small, large := newToolCall("a"), newLargeToolCall("a", 100_000)
	declared := small.withHeader("content-length", fmt.Sprint(len(small.body)))
	type row struct {
		request
		sent int
		wait time.Duration
	}
	runSubtests(g, map[string]row{
		"more is declared":     {declared, 10, 0},
		"all that is declared": {declared, len(small.body), 200 * time.Millisecond},
		"part of a message":    {small, 10, 200 * time.Millisecond},
		"a whole message":      {small, len(small.body), 200 * time.Millisecond},
		"a large first part":   {large, 50_000, time.Millisecond},
	}, func(row row) {
		x := g.sendHeaders(row.request)
		x.Data(row.body[:row.sent], false)
		if passed := x.Upstream.Headers != nil; passed != (row.wait == 0) {
			g.t.Errorf("passed with the first chunk: %v", passed)
		}
		g.advanceClock(row.wait)
		if got := len(x.Upstream.Body); got != row.sent {
			g.t.Errorf("the server has %d bytes after %v", got, row.wait)
		}
		x.Data(row.body[row.sent:], true)
		x.finish().requireFields(fields{"reached_upstream": true})
	})

	x := g.sendHeaders(small)
	x.Data(small.body, false)
	x.Trailers()
	if !x.Upstream.Ended {
		t.Error("trailers did not let the request pass at once")
	}
}
