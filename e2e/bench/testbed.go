package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/mcplimit/mcplimit/e2e/bench/load"
	"github.com/mcplimit/mcplimit/e2e/harness"
)

// highLimit is a limit that no run exhausts. The presets multiply their base by up to 20.
const highLimit = 50_000_000

// withDefaults fills in a case's defaults, and adds the arms that every case has.
func (c benchCase) withDefaults() benchCase {
	c.path, c.size = cmp.Or(c.path, "/mcp"), cmp.Or(c.size, 130)
	c.callers, c.connections = cmp.Or(c.callers, 100), cmp.Or(c.connections, 16)
	c.limit, c.cost = cmp.Or(c.limit, highLimit), cmp.Or(c.cost, 1)
	if c.kind.Name == "" {
		c.kind = load.Text
	}
	if c.identity.header == nil {
		c.identity = byKey
	}
	c.arms = slices.Clone(c.arms)
	if !c.rejected {
		c.arms = append(c.arms, arm{name: noFilter})
	}
	return c
}

// A chain is an arm as one listener runs it. Cases that have the same one share it.
type chain struct {
	arm
	limit   int
	jwt     bool
	isProbe bool // it has a low limit to verify that the arm rejects, and is never timed
}

func (c benchCase) timedChain(a arm) chain { return chain{a, c.limit, c.identity.jwt, false} }
func (c benchCase) probeChain(a arm) chain {
	return chain{a, probeLimit * c.cost, c.identity.jwt, true}
}

// A testbed is the programs that run one table: one Envoy, with a listener and a VM for each chain.
type testbed struct {
	envoy     *harness.Envoy
	upstream  *load.Upstream
	processes []*harness.Process // those whose CPU time is measured
	listeners map[chain]string
	ranges    int // how many ranges of callers have been allocated
}

func startTestbed(t table) (_ *testbed, err error) {
	r := &testbed{listeners: map[chain]string{}}
	if r.upstream, err = load.StartUpstream(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			r.stop()
		}
	}()
	options := harness.Options{
		Workers:  cmp.Or(t.workers, 1),
		Clusters: []harness.Cluster{{Name: "server", Addr: r.upstream.Addr().String()}},
	}
	var limits []int
	for _, c := range t.cases {
		for _, a := range c.arms {
			options.Listeners = append(options.Listeners, r.addChain(c.timedChain(a))...)
			if a.enforcesLimit {
				options.Listeners = append(options.Listeners, r.addChain(c.probeChain(a))...)
			}
			limits = append(limits, c.limit, c.probeChain(a).limit)
		}
	}
	if t.global {
		slices.Sort(limits)
		clusters, err := r.startRLS(slices.Compact(limits))
		if err != nil {
			return nil, err
		}
		options.Clusters = append(options.Clusters, clusters...)
	}
	if r.envoy, err = harness.StartEnvoy(options); err != nil {
		return nil, err
	}
	r.processes = append(r.processes, r.envoy.Process)
	return r, nil
}

// addChain returns the chain's listener, or nil if the testbed already has it.
func (r *testbed) addChain(c chain) []harness.Listener {
	if r.listeners[c] != "" {
		return nil
	}
	name := fmt.Sprint("chain", len(r.listeners))
	r.listeners[c] = name
	vm := name
	if c.isProbe {
		vm = "probes"
	}
	return []harness.Listener{c.newListener(name, vm, c.limit, c.jwt)}
}

func (r *testbed) startRLS(limits []int) ([]harness.Cluster, error) {
	redis, err := harness.StartRedis()
	if err != nil {
		return nil, err
	}
	r.processes = append(r.processes, redis.Process)
	s, err := harness.StartRLS(redis, newRLSConfigs(limits...)...)
	if err != nil {
		return nil, err
	}
	r.processes = append(r.processes, s.Process)
	return []harness.Cluster{{Name: "service", Addr: s.Addr}, {Name: "service_grpc", Addr: s.GRPCAddr, HTTP2: true}}, nil
}

func (r *testbed) stop() {
	for _, p := range r.processes {
		p.Stop()
	}
	r.upstream.Close()
}

func (r *testbed) listPids() (pids []int) {
	for _, p := range r.processes {
		pids = append(pids, p.Pid())
	}
	return pids
}

func (r *testbed) getAddr(c chain) string { return r.envoy.Addr(r.listeners[c]) }

// newCallers allocates a range of unused caller indexes, and returns the first.
func (r *testbed) newCallers() int {
	r.ranges++
	return r.ranges << 17
}

// sumStats sums Envoy's stats whose names match a regular expression.
func (r *testbed) sumStats(pattern string) (sum int, err error) {
	text, err := r.envoy.GetAdmin("/stats?filter=" + url.QueryEscape(pattern))
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		n, _ := strconv.Atoi(fields[len(fields)-1])
		sum += n
	}
	return sum, err
}

// countOutcome returns how many calls had outcome in the module's buckets in chain c.
func (r *testbed) countOutcome(c chain, outcome string) (int, error) {
	return r.sumStats("mcplimit_bucket_calls_total;policy=" + r.listeners[c] + ";.*;outcome=" + outcome)
}

// countCallouts returns how many requests all arms have sent to the rate limit service.
func (r *testbed) countCallouts() (int, error) {
	if len(r.processes) == 1 {
		return 0, nil
	}
	return r.sumStats(`^cluster\.service(_grpc)?\.upstream_rq_total$`)
}
