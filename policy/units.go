package policy

import (
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

const (
	// CalendarMonth is the policy notation for the calendar month, which has no fixed duration.
	CalendarMonth = "1mo"
	// monthUnit is 30 days in the rate limit service, unless the service is configured for calendar months.
	monthUnit = "month"
)

// RLSUnit is a window that the rate limit service can count, under the service's name for it.
type RLSUnit struct {
	Name   string
	Window time.Duration
}

// RLSUnits lists the windows that a global bucket may have.
var RLSUnits = []RLSUnit{
	{"second", time.Second}, {"minute", time.Minute}, {"hour", time.Hour},
	{"day", day}, {"week", 7 * day}, {monthUnit, 30 * day},
}

// FormatDuration formats d in policy notation, in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	for i, unit := range []time.Duration{day, time.Hour, time.Minute, time.Second} {
		if d%unit == 0 {
			return strconv.FormatInt(int64(d/unit), 10) + "dhms"[i:i+1]
		}
	}
	return d.String()
}

// ParseDuration parses a duration from minValue to maxValue, which must also be a multiple of minValue. The error is
// an *Error at path, which may be nil.
func ParseDuration(path Path, text string, minValue, maxValue time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		d = time.Duration(days) * day
	}
	if err != nil || d < minValue || d > maxValue {
		return 0, path.errorf("expected a duration from %s to %s, not %s",
			FormatDuration(minValue), FormatDuration(maxValue), quote(text))
	}
	if d%minValue != 0 {
		return 0, path.errorf("%s is not a multiple of %s", quote(text), FormatDuration(minValue))
	}
	return d, nil
}

// ParseTime parses a time in RFC 3339 format, or a date, which means its midnight in UTC.
func ParseTime(text string) (_ time.Time, ok bool) {
	layout := time.RFC3339
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	parsed, err := time.ParseInLocation(layout, text, time.UTC)
	return parsed, err == nil && !parsed.IsZero()
}

var sizeUnits = map[string]uint64{"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}

func parseSize(path Path, spec SizeSpec) (int, error) {
	size := uint64(spec.Bytes)
	written := strconv.Itoa(int(spec.Bytes))
	if spec.Text != "" {
		written = quote(spec.Text)
		digits := strings.TrimRight(spec.Text, " KMGiB")
		unit := sizeUnits[strings.TrimSpace(spec.Text[len(digits):])]
		count, _ := strconv.ParseUint(digits, 10, 32)
		size = count * unit // 0 if either failed to parse
	}
	if size < 1 || size > 1<<30 {
		return 0, path.errorf("expected a size from 1B to 1GiB, such as 512KiB or 16MiB, not %s", written)
	}
	return int(size), nil
}
