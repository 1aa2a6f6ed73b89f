//go:build wasm_module

package moduletest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// maxVMMemory is the size that a worker's VM must stay under.
const maxVMMemory = 48 * mebibyte

// requestShapes build requests of about size bytes. Each stresses a different part of the module.
var requestShapes = map[string]func(size int) request{
	"records":     func(size int) request { return newLargeToolCall("a", size) },
	"escapes":     func(size int) request { return newRawArgumentsCall(`"` + strings.Repeat(`\\\"`, size/4) + `"`) },
	"white space": func(size int) request { return newPost(messagePrefix + strings.Repeat(" ", size) + `"method":"ping"}`) },
	"a huge key": func(size int) request {
		return newPost(messagePrefix + `"` + strings.Repeat("k", size) + `":1,"method":"ping"}`)
	},
	"a huge id": func(size int) request { return newToolCall("a").withID(`"` + strings.Repeat("i", size) + `"`) },
	"many members": func(size int) request {
		return newPost(messagePrefix + strings.Repeat(`"a":1,`, size/6) + `"method":"ping"}`)
	},
	"a huge batch":    func(size int) request { return newRepeatedBatch(size/80, newToolCall("a")) },
	"endless nesting": func(size int) request { return newPost(strings.Repeat(`{"a":`, size/5)) },
	"deep nesting": func(size int) request {
		nest := strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + ","
		return newRawArgumentsCall("[" + strings.Repeat(nest, size/len(nest)) + "0]")
	},
	"a long path": func(size int) request {
		return newToolCall("a").withPath(strings.Repeat("/%6dcp/../a", size/100/11) + "/mcp")
	},
	"one-byte chunks": func(size int) request { return newLargeToolCall("a", size/100).withChunkSize(1) },
}

// newShapedRequest sends the body in the largest chunks that HTTP/1 gives, unless the shape has its own.
func newShapedRequest(name string, size int) request {
	r := requestShapes[name](size)
	if r.chunkSize != 1 {
		r.chunkSize = 48 << 10
	}
	return r
}

func TestMemory_BoundedUnderLargeAndHostileBodies(t *testing.T) { runBodies(t, 2) }

func runBodies(t *testing.T, rounds int) {
	g := startGateway(t, "", withWorkers(1))
	var requests []request
	for _, name := range slices.Sorted(maps.Keys(requestShapes)) {
		requests = append(requests, newShapedRequest(name, 4*mebibyte))
	}
	var memoryAtMidpoint int
	for round := range rounds {
		if round == rounds/2 {
			memoryAtMidpoint = g.Workers[0].Memory()
		}
		for _, r := range requests {
			g.roundTrip(r)
		}
		g.advanceClock(time.Minute)
	}
	if grown := g.Workers[0].Memory() - memoryAtMidpoint; grown >= 4*mebibyte {
		t.Errorf("the VM grew by %d bytes in the second half", grown)
	}
	g.checkMetrics(map[string]int{"failures_total;cause=internal": 0})
	g.checkMemoryLimit()
}

func (g *gateway) checkMemoryLimit() {
	g.t.Helper()
	memory := g.Workers[0].Memory()
	if g.t.Logf("the VM has %.1f MiB", float64(memory)/mebibyte); memory >= maxVMMemory {
		g.t.Errorf("the VM is over %d MiB", maxVMMemory/mebibyte)
	}
}

func TestMemory_ThousandsOfOpenStreams(t *testing.T) { runOpenStreams(t, 2000) }

func runOpenStreams(t *testing.T, streams int) {
	g := startGateway(t, "", withWorkers(1))
	r := newLargeToolCall("a", 4<<10)
	for range 3 { // later rounds must reuse the first one's memory
		var open []*exchange
		for i := range streams {
			x := g.sendHeaders(r.withUser(formatName(i)))
			x.Data(r.body[:len(r.body)-1], false)
			open = append(open, x)
		}
		for i, x := range open {
			if i%2 == 0 {
				x.Data("}", true)
				x.finish().requireFields(fields{"reached_upstream": true})
			}
			x.Close()
		}
	}
	g.checkMemoryLimit()
}

// One anonymous client can open this many streams within its limits, and keep them open. A VM's memory
// never shrinks, and a VM that runs out of it dies with all its streams.
func TestMemory_OpenStreamsWithMaxPrunedJSON(t *testing.T) {
	r := newPost(messagePrefix + strings.Repeat(`"a":"`+strings.Repeat("x", 8000)+`",`, 31) + `"method":"ping"}`)
	for name, sent := range map[string]string{"incomplete": r.body[:len(r.body)-1], "admitted": r.body} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, "", withWorkers(1))
			var open []*exchange
			for range 300 {
				x := g.sendHeaders(r)
				x.Data(sent, sent == r.body)
				open = append(open, x)
			}
			g.checkMemoryLimit()
			g.requireAdmitted(1, newToolCall("a").withAddress("192.0.2.2"))
			g.requireAdmitted(1, r.withUser("ann").withChunkSize(48<<10))
			for _, x := range open {
				x.Close()
			}
			g.advanceClock(time.Second)
			g.requireAdmitted(20, r.withChunkSize(48<<10)) // their buffer budget has been released
		})
	}
}

func TestMemory_ArgumentsAndActualCosts(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: [caller, arguments.repo], limit: 1000, window: 1d, refund: errors, "+
		"cost: {export: {argument: rows}}, "+costInMeta+"}"), withWorkers(1))
	members := strings.Repeat(`"rowName":"`+strings.Repeat("x", 50)+`",`, mebibyte/64)
	r := newToolCallWithArguments("export", `{`+members+`"repo":"a","rows":2}`).withCostUser("ann")
	var memoryAtMidpoint int
	for round := range 10 {
		if round == 5 {
			memoryAtMidpoint = g.Workers[0].Memory()
		}
		for _, response := range newJSONAndSSEResponses(formatResult("1", members+formatCostMeta("3"))) {
			g.sendRequest(r).sendResponse(response, 16<<10)
		}
	}
	if memory := g.Workers[0].Memory(); memory > memoryAtMidpoint {
		t.Errorf("the VM grew from %d to %d bytes", memoryAtMidpoint, memory)
	}
	g.checkMemoryLimit()
	g.roundTrip(r).requireFields(fields{"x-ratelimit-remaining": 1000 - 20*3 - 2})
}

func TestMemory_ManyEndpointsAndTiers(t *testing.T) {
	var policy strings.Builder
	policy.WriteString("preset: none\nbuckets: {b: {per: caller, limit: 1}}\nendpoints:\n")
	for i := range 500 {
		fmt.Fprintf(&policy, "  e%d: {paths: [/e%[1]d/mcp]}\n", i)
	}
	policy.WriteString("tiers:\n")
	for i := range 5000 {
		fmt.Fprintf(&policy, "- {match: {caller: user-%d}, limits: {b: 3}}\n", i)
	}
	g := startGateway(t, policy.String(), withWorkers(1))
	g.requireRemaining(3, newToolCall("a").withPath("/e499/mcp").withUser("user-4999"), "b")
	g.requireRemaining(1, newToolCall("a").withPath("/e7/mcp").withUser("another"), "b")
	g.checkMemoryLimit()
}
