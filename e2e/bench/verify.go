package main

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// probeLimit is the limit of an arm's probe chain, in calls. A preset multiplies it, up to maxProbeCalls.
const probeLimit, maxProbeCalls = 2, 250

// defaultResponseHeader is the zero value of benchCase.responseHeader, which selects a small result.
var defaultResponseHeader [2]string

func (c benchCase) newBody(tool string) []byte {
	if c.batch > 0 {
		return load.Batch(c.kind.Call(tool, c.size), c.batch)
	}
	return c.kind.CallWith(tool, c.arguments, c.size)
}

func (c benchCase) newRequest(callerIndex int, body []byte) load.Request {
	request := load.Request{Path: c.path, Headers: append(slices.Clip(c.headers), c.identity.header(callerIndex)), Body: body}
	if c.responseHeader != defaultResponseHeader {
		request.Headers = append(request.Headers, c.responseHeader)
	}
	return request
}

func isRejection(response load.Response) bool {
	return response.Status == http.StatusTooManyRequests || response.Header.Get("Retry-After") != ""
}

func (a arm) isShadow() bool { return strings.Contains(a.policy, "shadow") }

// A check returns an error for an unexpected response.
type check func(load.Response) error

// newCheck returns a check of the status and headers that the arm must give on every timed response. It reads the
// policy only once: a slow client leaves Envoy idle between requests, and each of them then costs Envoy far more.
func (c benchCase) newCheck(a arm) check {
	headers := a.enforcesLimit && !a.isShadow() && !strings.Contains(a.policy, "in_flight")
	return func(response load.Response) error {
		ok := isRejection(response) == c.rejected && (c.rejected || response.Status == http.StatusOK)
		for _, name := range []string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining"} {
			ok = ok && (response.Header[name] != nil) == headers
		}
		if !ok {
			return fmt.Errorf("unexpected response: %d %v", response.Status, response.Header)
		}
		return nil
	}
}

// verifyLimiting checks on the arm's probe chain, which differs only in its limit, that the case's body is
// rejected at the limit, and that another caller and another tool are then still admitted.
func (r *testbed) verifyLimiting(c benchCase, a arm) error {
	probe := c.probeChain(a)
	c.responseHeader = defaultResponseHeader
	first := r.newCallers()
	var open []*load.Conn // the calls stay open, so that they also count as in flight
	defer func() { load.Close(open...) }()
	isRejected := func(callerIndex int, body []byte) (bool, error) {
		conn := load.NewConns(r.getAddr(probe), 1, false)[0]
		open = append(open, conn)
		if !a.isShadow() {
			response, err := conn.Open(c.newRequest(callerIndex, body))
			return isRejection(response), err
		}
		before, err1 := r.countOutcome(probe, "would_refuse")
		_, err2 := conn.Open(c.newRequest(callerIndex, body))
		after, err3 := r.countOutcome(probe, "would_refuse")
		return after > before, errors.Join(err1, err2, err3)
	}

	body := c.newBody("search")
	for admitted := 0; ; admitted++ {
		done, err := isRejected(first, body)
		if err != nil {
			return err
		}
		if done && admitted >= probeLimit {
			break
		}
		if done || admitted > maxProbeCalls {
			return fmt.Errorf("a limit of %d calls admitted %d", probeLimit, admitted)
		}
	}
	if rejected, err := isRejected(first+1, body); rejected || err != nil {
		return errors.Join(errors.New("callers share a budget"), err)
	}
	if a.perTool {
		if rejected, err := isRejected(first, c.newBody("lookup")); rejected || err != nil {
			return errors.Join(errors.New("tools share a budget"), err)
		}
	}
	return nil
}

// verifyCost checks that the arm reads the cost that it is timed on: X-RateLimit-Remaining must fall by expectedCost
// between a new caller's first and second calls.
func (r *testbed) verifyCost(c benchCase, a arm) error {
	conn := load.NewConns(r.getAddr(c.timedChain(a)), 1, false)[0]
	defer load.Close(conn)
	request := c.newRequest(r.newCallers(), c.newBody("search"))
	var remaining [2]int
	for i := range remaining {
		response, err := conn.Do(request)
		if err != nil {
			return err
		}
		if remaining[i], err = strconv.Atoi(response.Header.Get("X-Ratelimit-Remaining")); err != nil {
			return err
		}
	}
	if spent := remaining[0] - remaining[1]; spent != a.expectedCost {
		return fmt.Errorf("a call cost %d, expected %d", spent, a.expectedCost)
	}
	return nil
}

// verifyCharged checks in the module's metrics that it counted the calls, which headers do not show for every bucket.
func (r *testbed) verifyCharged(c benchCase, run *runner) error {
	if run.policy == "" || !run.enforcesLimit {
		return nil
	}
	time.Sleep(harness.MetricsLag)
	charged, err := r.countOutcome(c.timedChain(run.arm), "")
	if sent := int(run.sent.Load()); err == nil && charged < sent {
		return fmt.Errorf("%d of %d calls were counted in a bucket", charged, sent)
	}
	return err
}
