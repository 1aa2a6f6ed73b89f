// Package enginetest has what the unit tests of the engine, the RLS client and the overload guards need in place of a
// proxy: a store, metrics, calls and responses of the rate limit service. Only tests import it.
package enginetest

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// At returns the time that is offset after midnight UTC on 1 March 2027, when every window up to a month begins.
func At(offset time.Duration) counters.Time {
	return counters.Time(time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC).Add(offset).UnixNano())
}

// Host implements counters.Store and telemetry.Host in memory.
type Host struct {
	// StoreFails makes every access to the store fail.
	StoreFails bool
	// Metrics holds each counter that was incremented, by its full name.
	Metrics map[string]int

	values      map[string][]byte
	versions    map[string]uint32
	metricNames []string
}

// NewHost returns a host with an empty store.
func NewHost() *Host {
	return &Host{Metrics: map[string]int{}, values: map[string][]byte{}, versions: map[string]uint32{}}
}

var errStore = errors.New("injected store failure")

// Get implements counters.Store.
func (h *Host) Get(key []byte) ([]byte, uint32, error) {
	if h.StoreFails {
		return nil, 0, errStore
	}
	return bytes.Clone(h.values[string(key)]), h.versions[string(key)], nil
}

// Set implements counters.Store.
func (h *Host) Set(key, value []byte, version uint32) error {
	if h.StoreFails {
		return errStore
	}
	if current := h.versions[string(key)]; current != 0 && current != version {
		return counters.ErrConflict
	}
	h.values[string(key)] = bytes.Clone(value)
	h.versions[string(key)]++
	return nil
}

// DefineCounter implements telemetry.Host.
func (h *Host) DefineCounter(name string) uint32 {
	h.metricNames = append(h.metricNames, name)
	return uint32(len(h.metricNames) - 1)
}

// IncrementCounter implements telemetry.Host.
func (h *Host) IncrementCounter(id, amount uint32) { h.Metrics[h.metricNames[id]] += int(amount) }

// SetGauge implements telemetry.Host, and discards the value.
func (*Host) SetGauge(string, uint32) {}

// LogWarning implements telemetry.Host, and discards the line.
func (*Host) LogWarning([]byte) {}

// LoadPolicy returns a policy with one MCP endpoint and a rate limit service. members are further members of its JSON.
func LoadPolicy(t *testing.T, members string) *policy.Policy {
	t.Helper()
	p, err := policy.Load([]byte(`{"preset": "none", "endpoints": {"mcp": {"paths": ["/mcp"]}},
		"secret": "0123456789abcdef", "global": {"cluster": "ratelimit"}, ` + members + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// NewCall returns a POST to the first endpoint of p from address, with an API key unless key is empty.
func NewCall(p *policy.Policy, key, address string) *classify.Call {
	classifier := classify.New(p)
	classifier.SetKeys([2]uint64{1, 2}, p.Secret.Value)
	var headers classify.RequestHeaders
	headers.Read([]classify.Header{{":method", "POST"}, {"x-api-key", key}})
	call := &classify.Call{}
	call.Begin(classifier, &classify.Target{Endpoint: p.Endpoints[0]}, &headers, sourceAddress(address))
	return call
}

// sourceAddress is the properties of a request that has no metadata.
type sourceAddress string

func (a sourceAddress) AppendProperty(texts []string, property policy.Property) (_ []string, exact bool) {
	if property[0] != policy.AddressProperty[0] {
		return texts, true
	}
	return append(texts, netip.AddrPortFrom(netip.MustParseAddr(string(a)), 1).String()), true
}

func (sourceAddress) LacksMetadata() bool { return true }

// FormatRLSResponse returns the service's response to a request's body, with one of counts for each descriptor.
func FormatRLSResponse(request []byte, reset time.Duration, counts ...int) []byte {
	const limit = 4_000_000_000
	var statuses []string
	for i, descriptor := range gjson.GetBytes(request, "descriptors").Array() {
		statuses = append(statuses, fmt.Sprintf(
			`{"currentLimit": {"requestsPerUnit": %d, "unit": %q}, "limitRemaining": %d, "durationUntilReset": "%ds"}`,
			limit, strings.ToUpper(descriptor.Get("entries.0.key").Str), limit-counts[i], reset/time.Second))
	}
	return []byte(`{"statuses": [` + strings.Join(statuses, ",") + "]}")
}
