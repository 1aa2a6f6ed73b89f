package replay

import (
	"strings"
	"testing"
)

func TestReplay_PreflightIsNotCharged(t *testing.T) {
	p := loadPolicy(t, "buckets: {anonymous: {per: ip, limit: 1}}")
	const line = "time=2027-03-01T00:00:09Z client=192.0.2.1 verb=OPTIONS status=204 verdict=admitted class=session " +
		"caller=ip-395190e456f3fc96 endpoint=mcp"
	for suffix, expected := range map[string]int{" at=1803859209000000\n": 2, " preflight=true at=1803859209000000\n": 0} {
		report := replayLogs(t, p, Options{}, strings.Repeat(line+suffix, 3))
		if got := report.findBucket("anonymous").RejectedCalls; got != expected {
			t.Errorf("lines that end in %q: got %d rejections, expected %d", suffix, got, expected)
		}
	}
}
