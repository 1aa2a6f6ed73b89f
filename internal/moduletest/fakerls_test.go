package moduletest

import (
	"fmt"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

// A fakeRLS models envoyproxy/ratelimit with a huge limit per unit, and is shared by any number of proxies. The tests
// in e2e/ use the real one.
type fakeRLS struct {
	clock           *emulator.Clock
	requestLatency  time.Duration           // from the start of a callout until it is counted
	responseLatency time.Duration           // from then until its response arrives
	clockSkew       time.Duration           // how far the RLS's clock is ahead
	handler         func(*emulator.Callout) // if set, replaces the normal handling of callouts
	requests        []string
	counts          emulator.RateLimitService
}

// newFakeRLS starts its clock two seconds into the windows. A count from a window's first second could belong to the
// previous window, so a proxy does not cache it.
func newFakeRLS() *fakeRLS {
	return &fakeRLS{clock: emulator.NewClock(startTime.Add(2 * time.Second)), requestLatency: time.Millisecond, responseLatency: time.Millisecond, counts: emulator.RateLimitService{}}
}

// startGateway starts one more proxy that uses the RLS.
func (s *fakeRLS) startGateway(t *testing.T, policy string, options ...option) *gateway {
	t.Helper()
	return startGateway(t, policy+"\nsecret: 0123456789abcdef\nglobal: {cluster: ratelimit}", append(options, func(c *emulator.Config) {
		c.Clock, c.Clusters = s.clock, map[string]func(*emulator.Callout){"ratelimit": s.handleCallout}
	})...)
}

func (s *fakeRLS) startGateways(t *testing.T, policy string) (proxies []*gateway) {
	t.Helper()
	for i := range 3 {
		proxies = append(proxies, s.startGateway(t, policy, withSeed(i)))
	}
	return proxies
}

func (s *fakeRLS) handleCallout(c *emulator.Callout) {
	s.requests = append(s.requests, fmt.Sprint(c.Headers, c.Body))
	switch {
	case s.handler != nil:
		s.handler(c)
	case c.Headers.Get(":method") != "POST" || c.Headers.Get(":path") != "/json" || gjson.Get(c.Body, "domain").Str != "mcplimit":
		c.Respond(s.responseLatency, 404, "")
	default:
		s.clock.After(s.requestLatency, func() { c.Respond(s.responseLatency, 200, s.counts.Increment(c.Body, s.clock.Now().Add(s.clockSkew))) })
	}
}
