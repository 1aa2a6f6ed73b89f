package moduletest

import (
	"fmt"
	"net/netip"
	"strconv"
	"testing"
	"time"
)

// The quick tests here run at a hundredth of the default max_callers. long_test.go runs them at full size.
const smallMaxCallers = 1000

const mebibyte = 1 << 20

func formatName(i int) string { return "caller-" + strconv.Itoa(i) }

// A floodKind sends a new value of the bucket's per key with each call.
type floodKind struct {
	per        string
	newRequest func(i int) request
}

var floodKinds = map[string]floodKind{
	"keys":       {"caller", func(i int) request { return newToolCall("a").withKey(formatName(i)) }},
	"tool names": {"tool", func(i int) request { return newToolCall(formatName(i)) }},
	"addresses": {"ip", func(i int) request {
		return newToolCall("a").withAddress(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(i >> 24), byte(i >> 16), byte(i >> 8), byte(i)}).String())
	}},
}

func startWithMaxCallers(t *testing.T, per, algorithm string, maxCallers int) *gateway {
	return startGateway(t, buildPolicy("b: {per: "+per+", limit: 5, window: 1h, algorithm: "+algorithm+"}")+fmt.Sprint("max_callers: ", maxCallers), withWorkers(1), holdHeaders)
}

func (g *gateway) sendFlood(kind floodKind, from, to int) (admitted int) {
	g.t.Helper()
	for i := from; i < to; i++ {
		admitted += g.countAdmitted(1, kind.newRequest(i))
	}
	return admitted
}

func TestFlood_KeepsCountsAndBoundsMemory(t *testing.T) { runFloods(t, smallMaxCallers) }

// runFloods sends ten times max_callers of each kind to a fixed window, and of keys to the other algorithms.
func runFloods(t *testing.T, callers int) {
	for _, row := range [][2]string{{"keys", "fixed"}, {"addresses", "fixed"}, {"tool names", "fixed"}, {"keys", "sliding"}, {"keys", "token_bucket"}} {
		t.Run(row[0]+" "+row[1], func(t *testing.T) {
			kind := floodKinds[row[0]]
			g := startWithMaxCallers(t, kind.per, row[1], callers)
			limited, halfSpent := kind.newRequest(1<<30), kind.newRequest(1<<30+1)
			g.requireRemaining(5, limited, "b")
			g.requireAdmitted(2, halfSpent)
			g.sendFlood(kind, 0, 5*callers)
			keys, size := g.Store.Size()
			memory := g.Workers[0].Memory()
			g.sendFlood(kind, 5*callers, 10*callers)
			keysAfter, sizeAfter := g.Store.Size()
			if keysAfter != keys || sizeAfter > size+size/20 || g.Workers[0].Memory() > max(memory+mebibyte, 32*mebibyte) {
				t.Errorf("keys went from %d to %d, shared bytes from %d to %d, and the VM from %d to %d", keys, keysAfter, size, sizeAfter, memory, g.Workers[0].Memory())
			}
			g.requireRejected(limited, "b")
			if more := g.countAdmitted(5, halfSpent); more > 3 {
				t.Errorf("a caller with 3 calls left made %d", more)
			}
			newCallerCount := callers / 10
			expected := newCallerCount * 99 / 100
			if callers == smallMaxCallers {
				expected -= 3 // a small table has so few shards that one overloaded shard is over 1% of it
			}
			got := g.sendFlood(kind, 10*callers, 10*callers+newCallerCount)
			if got < expected || g.getMetric("bucket_evictions_total;bucket=b") == 0 {
				t.Errorf("%d of %d new callers were admitted, after %d evictions", got, newCallerCount, g.getMetric("bucket_evictions_total;bucket=b"))
			}
			t.Logf("after %d values: %d keys, %.2f MiB shared, VM %.1f MiB (%.1f at half); %d of %d new callers were admitted", 10*callers,
				keysAfter, float64(sizeAfter)/mebibyte, float64(g.Workers[0].Memory())/mebibyte, float64(memory)/mebibyte, got, newCallerCount)
		})
	}
}

func TestFullTable_FewFalseRejections(t *testing.T) { runFullTable(t, 2*smallMaxCallers) }

// runFullTable has max_callers callers each spend a whole limit. Shared data must stay under 8 MiB per 100,000 callers.
func runFullTable(t *testing.T, callers int) {
	forEachAlgorithm(t, func(t *testing.T, algorithm string) {
		g, early := startWithMaxCallers(t, "caller", algorithm, callers), 0
		for i := range callers {
			early += 1 - g.countAdmitted(1, newRepeatedBatch(5, newToolCall("a")).withKey(formatName(i)))
		}
		keys, size := g.Store.Size()
		if early*1000 >= callers || algorithm == "fixed" && size >= 8*mebibyte*callers/100000 {
			t.Errorf("%d of %d callers were rejected early, and they take %d bytes", early, callers, size)
		}
		if again := g.sendFlood(floodKinds["keys"], 0, callers); again > early {
			t.Errorf("%d exhausted callers were admitted again", again)
		}
		t.Logf("%d live callers: %d rejected early, %d keys, %.2f MiB shared", callers, early, keys, float64(size)/mebibyte)
	})
}

func TestFlood_ForgedCredentialsSpareVerifiedCallers(t *testing.T) {
	g := startWithMaxCallers(t, "caller", "fixed", 50)
	g.requireAdmitted(2, newToolCall("a").withUser("ann"))
	for i := range 2000 {
		g.roundTrip(newRepeatedBatch(5, newToolCall("a")).withKey(formatName(i)))
	}
	g.requireRejected(newToolCall("a").withKey("so the table is full of spent callers"), "b")
	g.requireRemaining(3, newToolCall("a").withUser("ann"), "b")
	g.requireRemaining(5, newToolCall("a").withUser("new-caller"), "b")
}

// A tool name is as easily forged as a key, even by a verified caller.
func TestFlood_UniqueToolNamesBypassNoLimit(t *testing.T) {
	g := startGateway(t, "max_callers: 50\nbase: 500\nbuckets: {per_tool: {match: {method: tools/call}, per: [caller, tool], limit: 2}}", withWorkers(1), holdHeaders)
	g.requireRemaining(2, newToolCall("real").withUser("ann"), "per_tool")
	for i := range 2000 {
		g.roundTrip(newToolCall(formatName(i)).withUser("ann"))
	}
	g.roundTrip(newToolCall("real").withUser("ann")).requireFields(fields{"reached_upstream": false})
	if admitted := g.getMetric("bucket_calls_total;bucket=submission;outcome=admitted"); admitted > 1000 {
		t.Errorf("admitted %d calls of a limit of 1000", admitted)
	}
}

func TestStore_KeysReusedAcrossWindows(t *testing.T) {
	g := startWithMaxCallers(t, "caller", "fixed", 100)
	g.sendFlood(floodKinds["keys"], 0, 300)
	keys, _ := g.Store.Size()
	for window := 1; window <= 20; window++ {
		g.advanceClock(time.Hour)
		for i := range 20 {
			g.requireRemaining(5, newToolCall("a").withKey(formatName(1000*window+i)), "b")
		}
	}
	if after, _ := g.Store.Size(); after != keys {
		t.Errorf("the keys went from %d to %d", keys, after)
	}
}
