package rls

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// maxDescriptors is the maximum number of counters in one callout.
const maxDescriptors = 50

// Callout is one HTTP request to the service's JSON API.
type Callout struct {
	*policy.Global
	fetches []*fetch // all for the same number of units
	sentAt  counters.Time
}

// Headers returns the request's headers.
func (*Callout) Headers() [][2]string {
	return [][2]string{
		{":method", "POST"},
		{":path", "/json"},
		{":authority", "ratelimit"},
		{"content-type", "application/json"},
	}
}

// Body returns the request's JSON. A descriptor names a counter by its window's unit and a keyed hash, and both are
// part of the Redis key.
func (c *Callout) Body() []byte {
	// The service treats a request's hitsAddend of 0 as 1, but honors a descriptor's own 0.
	var descriptorAddend string
	if c.fetches[0].units == 0 {
		descriptorAddend = `,"hitsAddend":0`
	}
	descriptors := make([]string, len(c.fetches))
	for i, f := range c.fetches {
		hash := binary.LittleEndian.AppendUint64(nil, f.counter.Key.Shard)
		hash = binary.LittleEndian.AppendUint64(hash, f.counter.Key.Fingerprint)
		entry := `{"key":"` + f.bucket.RLSUnit + `","value":"` + hex.EncodeToString(hash) + `"}`
		descriptors[i] = `{"entries":[` + entry + `]` + descriptorAddend + `}`
	}
	units := strconv.FormatUint(uint64(c.fetches[0].units), 10)
	list := strings.Join(descriptors, ",")
	return []byte(`{"domain":"` + c.Domain + `","hitsAddend":` + units + `,"descriptors":[` + list + `]}`)
}

// parseResponse returns each counter's count and window, or nil unless the service counted them all.
func (c *Callout) parseResponse(status int, body []byte, now counters.Time) (grants []counters.Grant) {
	if status != httpstatus.OK {
		return nil
	}
	statuses := gjson.GetBytes(body, "statuses").Array()
	if len(statuses) != len(c.fetches) {
		return nil
	}
	for i, f := range c.fetches {
		count, reset, valid := f.parseStatus(statuses[i])
		if !valid {
			return nil
		}
		grant := counters.Grant{Count: count, WindowEnd: now + counters.Time(reset)}
		windowLength := f.bucket.Window
		if f.bucket.Monthly {
			windowLength = counters.MonthAt(grant.WindowEnd - maxClockSkew).Length()
		}
		// reset is in whole seconds, and the service reads its clock for reset after it has counted. If the window
		// began during the round trip, the count may belong to the previous window, so it must not be leased.
		if counters.Time(windowLength-reset) > now-c.sentAt {
			grant.ExpiresAt = c.sentAt + counters.Time(reset-time.Second)
		}
		grants = append(grants, grant)
	}
	return grants
}

// parseStatus reads one descriptor's status. For an unknown domain the service responds OK with no limit, so a
// status is valid only if all its numbers are plausible.
func (f *fetch) parseStatus(status gjson.Result) (count uint32, reset time.Duration, valid bool) {
	limit := status.Get("currentLimit.requestsPerUnit").Int()
	remaining := status.Get("limitRemaining").Int()
	reset, _ = time.ParseDuration(status.Get("durationUntilReset").Str)
	validCount := remaining > 0 && limit <= math.MaxUint32 && limit-remaining >= int64(f.units)
	validReset := reset > 0 && reset <= f.bucket.Window
	sameUnit := strings.EqualFold(status.Get("currentLimit.unit").Str, f.bucket.RLSUnit)
	return uint32(limit - remaining), reset, validCount && validReset && sameUnit
}

// maxClockSkew is the tolerated difference between the service's clock and the proxy's.
const maxClockSkew = counters.Time(5 * time.Minute)

// isMonthEnd reports whether t is the end of a calendar month. A response does not say whether the unit "month"
// means that or 30 days.
func isMonthEnd(t counters.Time) bool {
	return counters.MonthAt(t+maxClockSkew).Start >= t-maxClockSkew
}
