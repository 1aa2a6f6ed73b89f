package reply

import (
	"strconv"
	"time"
)

// ceilSeconds rounds a wait up to whole seconds, so that a client which waits that long is not early.
func ceilSeconds(wait time.Duration) int64 { return max(int64((wait+time.Second-1)/time.Second), 1) }

const day = 24 * time.Hour

var units = []struct {
	name   string
	length time.Duration
}{{"day", day}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}}

// formatExactDuration writes whole seconds exactly, in the largest unit that divides them.
func formatExactDuration(d time.Duration) string {
	i := 0
	for d%units[i].length != 0 {
		i++
	}
	if n := int(d / units[i].length); n != 1 {
		return strconv.Itoa(n) + " " + units[i].name + "s"
	}
	return "1 " + units[i].name
}

// formatWait writes a wait, rounded up: in seconds up to two minutes, then in hours and minutes up to two
// days, and then in days and hours.
func formatWait(wait time.Duration) string {
	seconds := ceilSeconds(wait)
	if seconds == 1 {
		return "1 second"
	}
	if seconds <= 120 {
		return strconv.FormatInt(seconds, 10) + " seconds"
	}
	if wait > 2*day {
		return formatTwoUnits(wait, day, time.Hour)
	}
	return formatTwoUnits(wait, time.Hour, time.Minute)
}

// formatTwoUnits rounds a wait up to the small unit, and writes it as in "3 hours and 5 minutes".
func formatTwoUnits(wait, large, small time.Duration) string {
	wait = (wait + small - 1).Truncate(small)
	if whole := wait.Truncate(large); whole > 0 && whole < wait {
		return formatExactDuration(whole) + " and " + formatExactDuration(wait-whole)
	}
	return formatExactDuration(wait)
}
