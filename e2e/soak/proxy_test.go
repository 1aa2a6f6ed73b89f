//go:build long

// Package soak watches the module's memory in a real Envoy: over time, under a flood of callers,
// and with thousands of open streams. It needs Linux.
package soak

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

const (
	workers        = 2
	maxVMMebibytes = 48 // MiB for one VM
)

var duration = flag.Duration("soak", 20*time.Minute, "how long the run takes; every test is paced to fill it")

// The tests are paced, and all run at once.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

var smallCall = load.Text.Call("search", 130)

// A proxy is an Envoy with the filter.
type proxy struct {
	*harness.Envoy
	t    *testing.T
	addr string
}

// startProxy returns a proxy that has served enough for its pools and caches to be full.
// When the test ends, no VM may have trapped.
func startProxy(t *testing.T, version string, limiter harness.Limiter, upstream string) proxy {
	envoy := harness.StopOnCleanup(harness.StartEnvoy(harness.Options{
		Version: version, Workers: workers,
		Clusters: []harness.Cluster{{Name: "server", Addr: upstream}},
		Listeners: []harness.Listener{{
			Name:                    "mcp",
			Filters:                 []string{limiter.Filter()},
			ConnectionManagerFields: "xff_num_trusted_hops: 1",
		}},
	}))(t)
	p := proxy{envoy, t, envoy.Addr("mcp")}
	t.Cleanup(func() {
		if line := regexp.MustCompile(`.*\[(error|critical)\].*`).FindString(p.Log()); line != "" {
			t.Errorf("Envoy logged: %s", line)
		}
		traps := p.sumStats(`vm_reload`)
		failures := p.sumStats(`mcplimit_failures_total`)
		errors := p.sumStats(`^http\.mcp\.downstream_rq_5xx`)
		t.Logf("Envoy %s: %d requests, %d traps, %d failures, %d 5xx responses",
			version, p.sumStats(`^http\.mcp\.downstream_rq_total`), traps, failures, errors)
		if traps+failures+errors > 0 {
			t.Error("expected no traps, failures or 5xx responses")
		}
	})
	ping := []byte(`{"jsonrpc":"2.0","id":1,"method":"ping"}`)
	p.run(load.Pace{MinCalls: 2000 * workers, Rate: 2000}, func(conn *load.Conn, _ int) error {
		return expectVerdict(conn, newRequest(0, ping), admitted)
	})
	return p
}

// run sends calls, and ends the test at the first error. It has enough connections to sustain pace while the module
// delays repeated rejections.
func (p proxy) run(pace load.Pace, send func(conn *load.Conn, n int) error) (calls int) {
	p.t.Helper()
	conns := load.NewConns(p.addr, 64, false)
	defer load.Close(conns...)
	took := harness.Require(load.Run(conns, pace, send))(p.t)
	return len(took)
}

// getVMSize returns the largest VM's memory in MiB. Envoy also keeps two VMs that serve no requests.
func (p proxy) getVMSize() float64 {
	p.t.Helper()
	sizes, err := load.GetVMMemorySizes(p.Pid())
	if err != nil || len(sizes) < workers {
		p.t.Fatalf("VM memories: %v, %v", sizes, err)
	}
	return float64(slices.Max(sizes)) / (1 << 20)
}

// getHeapSize returns, in MiB, what Envoy itself has allocated. Shared data is part of it; the VMs' memories are not.
func (p proxy) getHeapSize() float64 {
	p.t.Helper()
	p.waitForStreams(0)
	text, err := p.GetAdmin("/memory")
	match := regexp.MustCompile(`"allocated": "(\d+)"`).FindStringSubmatch(text)
	if match == nil {
		p.t.Fatalf("no allocation in %q: %v", text, err)
	}
	var bytes float64
	_, _ = fmt.Sscan(match[1], &bytes) // the pattern allows only digits
	return bytes / (1 << 20)
}

// sumStats sums the stats whose names match.
func (p proxy) sumStats(pattern string) (sum int64) {
	p.t.Helper()
	stats := harness.Require(p.GetStatsAfterFlush())(p.t)
	names := regexp.MustCompile(pattern)
	for name, value := range stats {
		if names.MatchString(name) {
			sum += value
		}
	}
	return sum
}

func (p proxy) waitForStreams(expected int64) {
	p.t.Helper()
	const active = `^http\.mcp\.downstream_rq_active$`
	poller := harness.Poller{Timeout: time.Minute, Interval: 20 * time.Millisecond}
	if !poller.Poll(func() bool { return p.sumStats(active) == expected }) {
		p.t.Fatalf("%d streams are open, expected %d", p.sumStats(active), expected)
	}
}

// expectNoGrowth fails the test if after exceeds before by more than tolerance. All are in MiB.
func (p proxy) expectNoGrowth(description string, before, after, tolerance float64) {
	p.t.Helper()
	p.t.Logf("%s: %.1f MiB, then %.1f MiB", description, before, after)
	if after > before+tolerance {
		p.t.Errorf("%s is still growing", description)
	}
}

// expectStableVM checks the largest VM's growth since before, and its size against maxVMMebibytes. A VM's size is the
// peak of its Go heap, which depends on how much was live at the previous collection, hence the tolerance.
func (p proxy) expectStableVM(before float64) {
	p.t.Helper()
	after := p.getVMSize()
	p.expectNoGrowth("the largest VM", before, after, max(2, before/4))
	if after >= maxVMMebibytes {
		p.t.Errorf("a VM has %.1f MiB, expected under %d", after, maxVMMebibytes)
	}
}

// sendHalfRequest sends the headers and the first half of a call, and leaves the connection open.
func sendHalfRequest(addr string, caller int, body []byte) (net.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		headers := fmt.Sprintf("POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n", len(body))
		for _, header := range newRequest(caller, body).Headers {
			headers += header[0] + ": " + header[1] + "\r\n"
		}
		_, err = fmt.Fprintf(conn, "%s\r\n%s", headers, body[:len(body)/2])
	}
	return conn, err
}

// newRequest gives each caller a key and an address of its own, since the module caps what one address may do.
func newRequest(caller int, body []byte, headers ...[2]string) load.Request {
	key := [2]string{"X-Api-Key", fmt.Sprint("key-", caller)}
	address := [2]string{"X-Forwarded-For", fmt.Sprintf("2001:db8:%x:%x::1", uint16(caller>>16), uint16(caller))}
	return load.Request{Path: "/mcp", Body: body, Headers: append(headers, key, address)}
}

// The results of getVerdict.
const admitted, rejected, malformed = "200", "200 with Retry-After", "400"

func getVerdict(response load.Response) string {
	if response.Status == http.StatusOK && response.Header.Get("Retry-After") != "" {
		return rejected
	}
	return fmt.Sprint(response.Status)
}

// expectVerdict sends a request that must get one of the verdicts.
func expectVerdict(conn *load.Conn, request load.Request, verdicts ...string) error {
	response, err := conn.Do(request)
	if err == nil && !slices.Contains(verdicts, getVerdict(response)) {
		err = fmt.Errorf("%.100s... got %s %v, expected %q", request.Body, getVerdict(response), response.Header, verdicts)
	}
	return err
}
