package fairness

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/e2e/issuer"
)

// A noisyNeighbor sends a bounded amount of abusive traffic.
type noisyNeighbor struct {
	client
	signalHalfway func()
}

// sendAll sends the neighbor's requests, and checks that at least one of them had expectedOutcome.
func (n *noisyNeighbor) sendAll(calls, concurrency int, expectedOutcome string, send func(i int) result) {
	got := sendConcurrently(calls, concurrency, func(i int) result {
		if i == calls/2 {
			n.signalHalfway()
		}
		return send(i)
	})
	n.t.Logf("the neighbor got %v", got)
	if got.countMatching(expectedOutcome) == 0 {
		n.t.Errorf("none of the neighbor's outcomes was %q", expectedOutcome)
	}
}

var (
	noisyUser = newVerifiedUser("neighbor", sharedAddress)
	noisyKey  = newKeyCaller("neighbor", sharedAddress)
)

const (
	// loopCalls exceeds an address's limit of attempts per minute. Divided over the workers, it also exceeds the number
	// of stream resets after which Envoy closes an HTTP/2 connection.
	loopCalls = 1500
	// highConcurrency is enough to keep sending while the module delays its maximum number of rejections.
	highConcurrency = 128
	// highLimits lifts the preset's limits, which would stop a neighbor long before it has filled a table.
	highLimits = "base: 1000000\n"
)

func rejectionLoop(sender caller, size int) scenario {
	body := formatLargeEcho(size)
	return scenario{
		name: fmt.Sprintf("%s loops on rejections of %d bytes", sender.name, size),
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(loopCalls, highConcurrency, "rate_limited", func(int) result { return n.send(sender.newRequest(body)) })
		},
	}
}

// malformedLoop is a loop of request errors, which no bucket rejects.
func malformedLoop(sender caller) scenario {
	return scenario{
		name: sender.name + " loops on malformed calls",
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(loopCalls, highConcurrency, "400", func(int) result { return n.send(sender.newRequest(echo[:len(echo)-1])) })
		},
	}
}

// expiredTokens sends this many different tokens in turn.
func expiredTokens(different int) scenario {
	return scenario{
		name: fmt.Sprintf("%d expired tokens", different),
		sendNoise: func(n *noisyNeighbor) {
			tokens := make([]caller, different)
			for i := range tokens {
				tokens[i] = newTokenCaller(issuer.Token{User: fmt.Sprint("expired-", i), Expires: -time.Hour}, sharedAddress)
			}
			// Wherever a minute boundary falls, one of the two windows gets more calls than the limit of attempts.
			n.sendAll(2*loopCalls, 8, "401", func(i int) result { return n.send(tokens[i%different].newRequest(echo)) })
		},
	}
}

// forgedKeysAtManyAddresses overfills the daily table with keys that the server rejects, a hundred from each address.
func forgedKeysAtManyAddresses(maxCallers, keys int) scenario {
	return scenario{
		name:   fmt.Sprintf("%d forged keys at many addresses", keys),
		policy: policy{settings: fmt.Sprint("max_callers: ", maxCallers)},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(keys, 8, "401", func(i int) result {
				return n.send(newForgedKeyCaller(i, fmt.Sprintf("2001:db8:2:%x::1", i/100)).newRequest(echo))
			})
		},
	}
}

func uniqueSites(maxCallers, sites int) scenario {
	return scenario{
		name:   fmt.Sprintf("%d unique sites", sites),
		policy: policy{dailyPer: "[site, caller]", settings: fmt.Sprint("max_callers: ", maxCallers)},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(sites, highConcurrency, served, func(i int) result {
				return n.send(request{noisyUser, fmt.Sprintf("/servers/unique-%d/mcp", i), echo})
			})
		},
	}
}

// uniqueURIs sends four times as many URIs as the table is sized for.
func uniqueURIs(sender caller, maxCallers int) scenario {
	return scenario{
		name:   sender.name + " sends unique URIs",
		policy: policy{dailyPer: "[caller, resource]", settings: fmt.Sprint(highLimits, "max_callers: ", maxCallers)},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(4*maxCallers/maxBatch, highConcurrency, served, func(i int) result {
				return n.send(sender.newRequest(formatResourceBatch(i)))
			})
		},
	}
}

// uniqueToolsInFlight has three callers hold a permit for each of many names. One long call keeps each batch running.
func uniqueToolsInFlight(maxCallers int) scenario {
	return scenario{
		name: "unique tool names in flight",
		policy: policy{
			dailyPer: "[caller, tool]",
			buckets:  "running: {match: {method: tools/call}, per: [caller, tool], limit: 1000, algorithm: in_flight}",
			settings: fmt.Sprint(highLimits, "max_callers: ", maxCallers),
		},
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(4*maxCallers/maxBatch, 1, reachedServer, func(i int) result {
				sender := newKeyCaller(fmt.Sprint("neighbor-", i%3), fmt.Sprint("203.0.113.", 1+i%3))
				body := formatBatch(maxBatch, func(id int) string {
					if id == 0 {
						return formatToolCall(id, "wait")
					}
					return formatToolCall(id, fmt.Sprint("unique-", i, "-", id))
				})
				return n.startRawRequest(sender.newRequest(body), len(body)).waitForArrival()
			})
		},
	}
}

// incompleteCalls sends whole messages to a tool with two permits for everyone, but never the requests' last byte.
var incompleteCalls = scenario{
	name:   "whole messages in requests that never end",
	policy: policy{buckets: "research_running: {match: {tool: research}, limit: 2, algorithm: in_flight}"},
	sendNoise: func(n *noisyNeighbor) {
		message := formatToolCall(1, "research")
		for range 2 * workers {
			n.startRawRequest(noisyKey.newRequest(message+" "), len(message))
		}
	},
}

// incompleteBatches fills the buffer budget for incomplete messages. The batches get smaller, so that none of it is
// left.
func incompleteBatches(sender caller) scenario {
	return scenario{
		name: sender.name + " holds incomplete batches",
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(190, 1, reachedServer, func(i int) result {
				id := strings.Repeat("i", int(2400*math.Pow(0.96, float64(max(0, i-40)))))
				ping := `{"jsonrpc":"2.0","id":"` + id + `","method":"ping"}`
				body := formatBatch(maxBatch, func(int) string { return ping })
				return n.startRawRequest(sender.newRequest(body), len(body)-1).waitForArrival()
			})
		},
	}
}

// slowBodies opens more requests than one caller may, and sends each ten bytes a second.
func slowBodies(name string, sender func(i int) caller, requests int) scenario {
	body := formatLargeEcho(10_000)
	return scenario{
		name: name + " sends slow bodies",
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(requests, 8, reachedServer, func(i int) result {
				s := n.startRawRequest(sender(i).newRequest(body), 100)
				go s.sendSlowly(1)
				return s.waitForArrival()
			})
		},
	}
}

// disconnects closes each connection as soon as the server has the request, of which the last bytes may be unsent.
// It gives up after a second on a request that the module keeps from the server.
func disconnects(description string, sender caller, body string, unsent int) scenario {
	return scenario{
		name: sender.name + " disconnects from " + description,
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(loopCalls, highConcurrency, reachedServer, func(int) result {
				s := n.startRawRequest(sender.newRequest(body), len(body)-unsent)
				defer s.Close()
				defer time.AfterFunc(time.Second, func() { s.Close() }).Stop()
				return s.waitForArrival()
			})
		},
	}
}

func abandonedCalls(sender caller) scenario {
	return disconnects("long calls", sender, formatToolCall(1, "wait"), 0)
}

// largeBatches sends full batches of calls that only the preset's limits count.
func largeBatches(name string, sender func(i int) caller, expectedOutcome string) scenario {
	body := formatBatch(maxBatch, func(id int) string { return formatToolCall(id, "free") })
	return scenario{
		name: name + " sends large batches",
		sendNoise: func(n *noisyNeighbor) {
			n.sendAll(loopCalls, highConcurrency, expectedOutcome, func(i int) result { return n.send(sender(i).newRequest(body)) })
		},
	}
}

func constantCaller(c caller) func(int) caller { return func(int) caller { return c } }
