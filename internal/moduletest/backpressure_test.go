package moduletest

import (
	"testing"
	"time"
)

// While a server does not read, Envoy stops reading from the client. The filter sees only that no chunk arrives.

func TestBodyTimeout_SparesUploadToLateReader(t *testing.T) {
	forEachHoldMode(t, func(t *testing.T, hold option) {
		// The smallest size is Envoy Gateway's buffer limit and an HTTP/2 server's default window.
		for _, bufferedBytes := range []int{96 << 10, 1 << 20, 5 << 20} {
			g := startGateway(t, "", hold)
			r := newLargeToolCall("a", 6_000_000).withContentLength()
			x := g.sendHeaders(r)
			x.Data(r.body[:bufferedBytes], false)
			g.advanceClock(50 * time.Second)
			x.Data(r.body[bufferedBytes:], true)
			x.finish().requireFields(fields{"reached_upstream": true, "status": 200})
		}
	})
}

func TestBodyTimeout_StallAfterLargePrefixIsBounded(t *testing.T) {
	const tickPeriods = 20 * time.Second // one until the deadline starts, and one until it is checked
	for name, row := range map[string]struct {
		hold            option
		prefix          string
		size, sentBytes int
		expected        time.Duration
	}{
		"less than any buffer":   {useOneStage, "", 1 << 20, 15 << 10, 30 * time.Second},
		"time for each byte":     {useOneStage, "", 1 << 20, 100 << 10, 80 * time.Second},
		"at most ten timeouts":   {useOneStage, "", 6 << 20, 5 << 20, 300 * time.Second},
		"held by a later filter": {holdHeadersLater, "", 99_000, 90_000, 30 * time.Second},
		"rejected already":       {useOneStage, `{"a":1}x`, 6 << 20, 5 << 20, 30 * time.Second},
	} {
		g := startGateway(t, "", row.hold)
		r := newLargeToolCall("a", row.size).withContentLength()
		x := g.sendHeaders(r)
		x.Data(row.prefix+r.body[:row.sentBytes], false)
		if g.advanceClock(row.expected - time.Second); x.Response != nil {
			t.Errorf("%s: got a response before %v: %v", name, row.expected, x)
		}
		if g.advanceClock(tickPeriods + time.Second); x.Response == nil {
			t.Errorf("%s: got no response after %v", name, row.expected+tickPeriods)
		} else if row.prefix == "" {
			x.requireFields(fields{"status": 408, "log.cause": "body_timeout"})
		}
	}
}
