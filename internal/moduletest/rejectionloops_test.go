package moduletest

import (
	"fmt"
	"testing"
	"time"
)

const dailyToolPolicy = "base: 1000\nbuckets: {export: {match: {tool: export}, per: caller, limit: 1, window: 1d}}"

// sendSplitInParallel starts r requestCount times, and only then sends the last byte of each.
func (g *gateway) sendSplitInParallel(requestCount int, r request) (all []*exchange) {
	for range requestCount {
		all = append(all, g.sendIncomplete(r))
	}
	for _, x := range all {
		x.Data(r.body[len(r.body)-1:], true)
	}
	return all
}

func TestResetGuard_BlockedRequestGetsOwnWait(t *testing.T) {
	for name, row := range map[string]struct {
		hold option
		size int
	}{"not held": {useOneStage, 200}, "too large to hold": {holdHeaders, 200_000}} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, dailyToolPolicy, withWorkers(1), row.hold)
			export := newLargeToolCall("export", row.size).withKey("k").withContentLength()
			other := newLargeToolCall("other", row.size).withKey("k").withContentLength().withChunkSize(row.size / 2)
			g.requireAdmitted(1, export)
			g.sendSplitInParallel(150, export)

			x := g.roundTrip(other).requireFields(fields{"status": 429, "retry-after": 3, "log.cause": "too_many_resets"})
			if x.Upstream.Headers != nil {
				t.Errorf("the server saw the headers: %v", x)
			}
			g.advanceClock(3 * time.Second)
			g.requireAdmitted(1, other)
			g.requireRejected(export, "export")
		})
	}
}

func TestResetGuard_SmallSplitBodiesHeldUntilDecided(t *testing.T) {
	g := startGateway(t, dailyToolPolicy, withWorkers(1), holdHeaders)
	export, other := newToolCall("export").withKey("k"), newToolCall("other").withKey("k")
	g.requireAdmitted(1, export)
	g.sendSplitInParallel(150, export.withContentLength())

	for _, r := range append(other.listFramings(), other.withContentLength().withChunkSize(10)) {
		g.requireAdmitted(1, r)
	}
	for _, r := range []request{export, export.withContentLength()} {
		for _, x := range g.sendSplitInParallel(150, r) {
			x.requireFields(fields{"status": 200, "log.bucket": "export", "retry-after": 86400, "$.id": 1})
			if x.Upstream.Headers != nil {
				t.Fatalf("the server saw the headers: %v", x)
			}
		}
	}

	g.advanceClock(3 * time.Second)
	g.requireAdmitted(1, newLargeToolCall("other", 200_000).withKey("k").withChunkSize(5000)) // exceeds what is held
	stalled := g.sendIncomplete(other.withID("7"))
	g.advanceClock(45 * time.Second)
	stalled.requireFields(fields{"status": 408, "$.id": 7})
}

func TestResetGuard_LoopingKeysDoNotBlockNewcomer(t *testing.T) {
	loops := map[string]func(*gateway, request){
		"rejections":  func(g *gateway, r request) { g.sendSplitInParallel(60, r) },
		"disconnects": func(g *gateway, r request) { g.abandonCalls(60, r, 0) },
	}
	for name, loop := range loops {
		for _, areAccepted := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", accepted: ", areAccepted), func(t *testing.T) {
				forEachHoldMode(t, func(t *testing.T, hold option) {
					g := startGateway(t, "base: 10000\n"+blockedToolPolicy, withWorkers(1), hold)
					const keyCount = 3
					for i := range keyCount {
						if areAccepted {
							g.requireAdmitted(1, newToolCall("a").withKey(formatName(i)))
						}
					}
					tool := map[string]string{"rejections": "drop", "disconnects": "a"}[name]
					for round := range 10 {
						for i := range keyCount {
							loop(g, newToolCall(tool).withKey(formatName(i)).withContentLength())
						}
						g.requireAdmitted(2, newToolCall("a").withKey(fmt.Sprint("newcomer", round)))
						g.requireAdmitted(2, newToolCall("a")) // with no credential
						g.advanceClock(700 * time.Millisecond)
					}
				})
			})
		}
	}
}

// Reused and unique keys have separate thresholds, whose sum must stay within what an upstream tolerates.
func TestResetGuard_MixedForgedKeysBounded(t *testing.T) {
	buildRequest := func(tool string) func(int) request {
		return func(i int) request {
			if i%2 == 0 {
				i %= 20
			}
			return newToolCall(tool).withKey(formatName(i))
		}
	}
	g := startGateway(t, "base: 10000\n"+blockedToolPolicy, withWorkers(1))
	if earlyCount, totalCount := g.countResets(buildRequest("drop"), func(*exchange) {}); earlyCount >= 125 || totalCount > 33*33 {
		t.Errorf("rejections: %d resets in 33 s, %d of them early", totalCount, earlyCount)
	}
	g = startGateway(t, "base: 10000", withWorkers(1))
	if earlyCount, _ := g.countResets(buildRequest("a"), (*exchange).Close); earlyCount >= 200 {
		t.Errorf("disconnects: %d early resets in 30 s", earlyCount)
	}
}

func TestResetGuard_AddressBlockNamesAddress(t *testing.T) {
	g := startGateway(t, "base: 10000", withWorkers(1))
	for i := range 200 {
		g.abandonCalls(1, newToolCall("a").withKey(formatName(i)), 0)
	}
	g.roundTrip(newToolCall("a").withKey("new")).requireFields(fields{
		"status": 429, "retry-after": 1, "$.error.message": "Too many requests from your address were refused or abandoned just now.",
	})
}
