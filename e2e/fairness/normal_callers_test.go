package fairness

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// sharedAddress is the neighbor's, and that of some normal callers: an office, or a hosted agent platform.
const sharedAddress = "203.0.113.1"

// dailyLimit is the limit of the bucket "daily". It is lower than any other, so it is the one that responses report.
const dailyLimit = 12

// An entry is one normal call and its response.
type entry struct {
	call   string
	result result
}

// normalCallers send the same calls in the same order for one seed, and record the results.
type normalCallers struct {
	t               *testing.T
	http1, http2    client
	random          *rand.Rand
	existingCallers []caller
	// overQuota callers exhaust their daily quota at the start. Their rejections must not change either.
	overQuota []caller
	// No new caller with this kind of credential is at the shared address.
	flooded       credentialKind
	lastNewCaller int
	longCalls     []*rawRequest
	record        []entry
}

func newNormalCallers(t *testing.T, d *deployment, flooded credentialKind) *normalCallers {
	return &normalCallers{
		t:       t,
		http1:   d.newClient(t),
		http2:   d.newClientWith(t, harness.ClientOptions{HTTP2: true}),
		random:  rand.New(rand.NewPCG(*seed, 0)),
		flooded: flooded,
		existingCallers: []caller{
			newVerifiedUser("own address", "198.51.100.1"),
			newVerifiedUser("shared address", sharedAddress),
			newKeyCaller("own-address", "198.51.100.2"),
			newKeyCaller("shared-address", sharedAddress),
			{name: "anonymous", address: "198.51.100.3"},
		},
		overQuota: []caller{
			newVerifiedUser("busy", sharedAddress),
			newKeyCaller("busy", sharedAddress),
			newKeyCaller("busy-own-address", "198.51.100.5"),
		},
	}
}

func (h *normalCallers) recordResult(c caller, description string, a result) {
	// The remaining count of any other bucket depends on when its minute began.
	if a.limit != strconv.Itoa(dailyLimit) {
		a = result{outcome: a.outcome}
	}
	h.record = append(h.record, entry{fmt.Sprintf("%s at %s, %s", c.name, c.address, description), a})
}

func (h *normalCallers) send(c caller, description, body string) result {
	httpClient := []client{h.http1, h.http2}[h.random.IntN(2)]
	got := httpClient.send(c.newRequest(body))
	h.recordResult(c, description, got)
	return got
}

// start has each existing caller make a call, and start long calls on enough connections to reach every worker.
func (h *normalCallers) start() {
	for _, c := range h.overQuota {
		h.send(c, "a day's calls at once", formatBatch(dailyLimit, func(id int) string { return formatToolCall(id, "echo") }))
	}
	wait := formatToolCall(1, "wait")
	for _, c := range h.existingCallers {
		h.send(c, "a first call", echo)
		for range workers {
			h.longCalls = append(h.longCalls, h.http1.startRawRequest(c.newRequest(wait), len(wait)))
		}
	}
	harness.WaitUntil(h.t, "the long calls to run", func() bool {
		return int(h.http1.server.longCalls.Load()) == len(h.longCalls)
	})
}

// sendRound has each existing caller make every kind of call, shuffled with the first calls of new callers.
func (h *normalCallers) sendRound() {
	var calls []func()
	add := func(c caller, description, body string) {
		calls = append(calls, func() { h.send(c, description, body) })
	}
	for _, c := range h.existingCallers {
		add(c, "a list", listTools)
		add(c, "a resource", formatResourceRead(1, fmt.Sprint("notes", h.random.IntN(3))))
		add(c, "the expensive tool", formatToolCall(1, "research"))
		add(c, "a large call", formatLargeEcho(20_000+h.random.IntN(200_000)))
		add(c, "a batch", formatBatch(2+h.random.IntN(8), func(id int) string { return formatToolCall(id, "free") }))
		calls = append(calls, func() { h.sendSplitCall(c) })
	}
	for _, c := range h.overQuota {
		add(c, "a call over its quota", echo)
	}
	for range newCallersPerRound {
		h.lastNewCaller++
		name := fmt.Sprint("new-caller-", h.lastNewCaller)
		add(newVerifiedUser(name, h.getNewCallerAddress(signedTokens)), "a first call", echo)
		add(newKeyCaller(name, h.getNewCallerAddress(apiKeys)), "a first call", echo)
	}
	h.random.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
	for _, call := range calls {
		call()
	}
}

// getNewCallerAddress puts every second new caller at the shared address.
func (h *normalCallers) getNewCallerAddress(kind credentialKind) string {
	if h.lastNewCaller%2 == 1 && kind != h.flooded {
		return sharedAddress
	}
	return fmt.Sprintf("2001:db8:1:%x::1", h.lastNewCaller)
}

// sendSplitCall pauses before the last bytes of a call, so that for a moment it is an incomplete body too.
func (h *normalCallers) sendSplitCall(c caller) {
	const late = 10
	s := h.http1.startRawRequest(c.newRequest(resumedCall), len(resumedCall)-late)
	defer s.Close()
	time.Sleep(20 * time.Millisecond)
	s.sendMore(late)
	h.recordResult(c, "a call with 6 KB of state", s.waitForResult())
}

// finish lets the long calls end. Then each existing caller spends the rest of its daily quota, up to its first
// rejection.
func (h *normalCallers) finish() {
	h.http1.server.finishLongCalls()
	for n, s := range h.longCalls {
		h.recordResult(h.existingCallers[n/workers], "a long call", s.waitForResult())
	}
	for _, c := range h.existingCallers {
		for range dailyLimit {
			if h.send(c, "one of its last calls", echo).outcome != served {
				break
			}
		}
	}
}
