package emulator

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// A Callout is an HTTP request of the filter. If it gets no response, it fails at its timeout.
type Callout struct {
	Headers Headers
	Body    string

	plugin *plugin
	// done is nil once the callout has ended.
	done func(bodySize int)
}

// Respond delivers the response after a delay, unless the callout has timed out by then.
func (c *Callout) Respond(delay time.Duration, status int, body string) {
	c.finishAfter(delay, Response{Headers: Headers{{":status", strconv.Itoa(status)}}, Body: body})
}

// Reset fails the callout as a broken connection does: the filter is called with no headers.
func (c *Callout) Reset() { c.finishAfter(0, Response{}) }

func (c *Callout) finishAfter(delay time.Duration, response Response) {
	p := c.plugin
	p.vm.proxy.config.Clock.After(delay, func() {
		done := c.done
		if done == nil || !p.isAlive() {
			return
		}
		c.done = nil
		p.calloutResponse = &response
		p.vm.runGuest(p.scope, "proxy_on_http_call_response", func() { done(len(response.Body)) })
		p.calloutResponse = nil
		p.vm.runDeferred()
	})
}

func (v *VM) Call(name string, pairs [][2]string, body []byte, timeout time.Duration, done func(int)) proxywasm.Status {
	if v.shouldFail("proxy_http_call") {
		return proxywasm.InternalFailure
	}
	cluster := v.proxy.config.Clusters[name]
	headers := Headers(slices.Clone(pairs))
	if cluster == nil || headers.Get(":method") == "" || headers.Get(":path") == "" || headers.Get(":authority") == "" {
		return proxywasm.BadArgument
	}
	callout := &Callout{Headers: headers, Body: string(body), plugin: v.effective.plugin, done: done}
	if timeout > 0 {
		callout.Respond(timeout, http.StatusGatewayTimeout, "upstream request timeout")
	}
	cluster(callout)
	return proxywasm.OK
}
