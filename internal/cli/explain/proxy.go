package explain

import (
	"fmt"
	"net/http"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/policydoc"
	"github.com/mcplimit/mcplimit/policy"
)

// Environment is the proxy's state at startup.
type Environment struct {
	Now time.Time
	// Seed seeds the proxy's random number generator.
	Seed uint64
	// Secret is the value of the variable that the policy's secret names, if it names one.
	Secret string
}

// Example is a request to explain.
type Example struct {
	emulator.Request
	Body string
}

// Runtime selects the filter's engine and the number of workers.
type Runtime struct {
	Engine  emulator.Engine
	Workers int
}

// Proxy runs one policy behind an auth filter, with a rate limit service that is always available.
type Proxy struct {
	*emulator.Proxy
	Clock     *emulator.Clock
	sentCount int
}

// StartProxy starts a proxy whose clock moves only through Clock.Advance.
func StartProxy(p *policy.Policy, env Environment, runtime Runtime) (*Proxy, error) {
	clock := emulator.NewClock(env.Now)
	config := emulator.Config{
		Clock:       clock,
		Chain:       buildFilterChain(p),
		Workers:     runtime.Workers,
		Seed:        env.Seed,
		Env:         []string{p.Secret.Env + "=" + env.Secret},
		StopHeaders: true,
	}
	if p.Global != nil {
		service := emulator.RateLimitService{}
		respond := func(c *emulator.Callout) { c.Respond(0, http.StatusOK, service.Increment(c.Body, clock.Now())) }
		config.Clusters = map[string]func(*emulator.Callout){p.Global.Cluster: respond}
	}
	started, err := emulator.Start(runtime.Engine, config)
	if err != nil {
		started.Close()
		return nil, fmt.Errorf("%w: %v", err, started.Logs)
	}
	return &Proxy{Proxy: started, Clock: clock}, nil
}

func buildFilterChain(p *policy.Policy) []string {
	return []string{emulator.Auth, string(policydoc.Marshal(p))}
}

// ReloadPolicy reloads the proxy with another policy.
func (p *Proxy) ReloadPolicy(to *policy.Policy) error { return p.Reload(buildFilterChain(to)...) }

// Send sends a whole request to the next worker. The stream has a Response if the filter sent a local reply.
func (p *Proxy) Send(example Example) *emulator.Stream {
	worker := p.Workers[p.sentCount%len(p.Workers)]
	p.sentCount++
	stream := worker.Open(example.Request, example.Body == "")
	if example.Body != "" {
		stream.Data(example.Body, true)
	}
	p.Clock.Advance(0) // lets the rate limit service respond
	// The filter delays some rejections, to slow a flood.
	const maxDelay = time.Minute
	for delay := time.Duration(0); delay < maxDelay && isPending(stream); delay += time.Millisecond {
		p.Clock.Advance(time.Millisecond)
	}
	return stream
}

func isPending(stream *emulator.Stream) bool { return stream.Response == nil && !stream.Upstream.Ended }

// ReadLogFields returns the access log fields that the filter has stored for stream, in logfmt.
func ReadLogFields(stream *emulator.Stream) string {
	return stream.FilterState[accesslog.FilterStateKey]
}
