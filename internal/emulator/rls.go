package emulator

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/policy"
)

// RateLimitService holds the counters of envoyproxy/ratelimit with the config of `mcplimit generate ratelimit`.
type RateLimitService map[string]int64

// Increment applies the descriptors in a callout's body at the time now, and returns the body of the response.
func (counts RateLimitService) Increment(body string, now time.Time) string {
	return counts.add(body, now, func(unit string) int64 { return getWindowEnd(unit, now) })
}

// IncrementCalendarMonth is like Increment, for a service whose months are calendar months.
func (counts RateLimitService) IncrementCalendarMonth(body string, now time.Time) string {
	return counts.add(body, now, func(unit string) int64 {
		if unit != "month" {
			return getWindowEnd(unit, now)
		}
		year, month, _ := now.UTC().Date()
		return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Unix()
	})
}

func (counts RateLimitService) add(body string, now time.Time, getEnd func(unit string) int64) string {
	const limit = int64(math.MaxUint32)
	const format = `{"code":"OK","currentLimit":{"requestsPerUnit":%d,"unit":%q},` +
		`"limitRemaining":%d,"durationUntilReset":"%ds"}`
	request := gjson.Parse(body)
	var statuses []string
	for _, descriptor := range request.Get("descriptors").Array() {
		entry := descriptor.Get("entries.0")
		unit := entry.Get("key").Str
		key := fmt.Sprint(entry.Raw, getEnd(unit))
		if descriptorAddend := descriptor.Get("hitsAddend"); descriptorAddend.Exists() {
			counts[key] += descriptorAddend.Int()
		} else {
			counts[key] += max(1, request.Get("hitsAddend").Int())
		}
		reset := getEnd(unit) - now.Unix()
		statuses = append(statuses, fmt.Sprintf(format, limit, strings.ToUpper(unit), limit-counts[key], reset))
	}
	return `{"overallCode":"OK","statuses":[` + strings.Join(statuses, ",") + `]}`
}

func getWindowEnd(name string, now time.Time) int64 {
	for _, unit := range policy.RLSUnits {
		if unit.Name == name {
			seconds := int64(unit.Window.Seconds())
			return now.Unix() - now.Unix()%seconds + seconds
		}
	}
	panic("the service has no unit " + name)
}
