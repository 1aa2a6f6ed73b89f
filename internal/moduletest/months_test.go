package moduletest

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/internal/emulator"
)

const secondsPerDay = 24 * 60 * 60

func withStartTime(now time.Time) option {
	return func(c *emulator.Config) { c.Clock = emulator.NewClock(now) }
}

func getMonthStart(year int, month time.Month) time.Time {
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

// useCalendarMonths makes the RLS count calendar months. Its default month is 30 days.
func (s *fakeRLS) useCalendarMonths() *fakeRLS {
	s.handler = func(c *emulator.Callout) {
		s.clock.After(s.requestLatency, func() { c.Respond(s.responseLatency, 200, s.counts.IncrementCalendarMonth(c.Body, s.clock.Now())) })
	}
	return s
}

func TestMonthWindow_FollowsCalendar(t *testing.T) {
	for first, days := range map[time.Time]int{
		getMonthStart(2027, time.January): 31, getMonthStart(2027, time.February): 28, getMonthStart(2027, time.April): 30,
		getMonthStart(2027, time.December): 31, getMonthStart(2028, time.February): 29, getMonthStart(2100, time.February): 28,
	} {
		t.Run(first.Format("2006-01"), func(t *testing.T) {
			g, r := startGateway(t, buildPolicy("b: {per: caller, limit: 2, window: 1mo}"), withStartTime(first), holdHeaders), newToolCall("a")
			seconds := days * secondsPerDay
			g.requireAdmitted(1, r).requireFields(fields{"x-ratelimit-reset": seconds})
			g.requireRemaining(1, r, "b").requireFields(overLimitFields(200, 2, seconds)).requireFields(fields{"$.error.data.window": seconds})
			g.advanceClock(time.Duration(seconds)*time.Second - time.Millisecond)
			g.requireRejected(r, "b").requireFields(fields{"retry-after": 1, "$.error.data.window": seconds})
			g.advanceClock(time.Millisecond)
			g.requireRemaining(2, r, "b")
		})
	}
}

func TestMonthWindow_EndsOnFirstOfMonth(t *testing.T) {
	march := getMonthStart(2027, time.March)
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 2, window: 1mo}"), withStartTime(march.Add(-time.Hour)), holdHeaders)
	g.requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"retry-after": 3600, "$.error.data.window": 28 * secondsPerDay}).
		requireFields(fields{"$.error.message": substring("2 per month")})
	g.advanceClock(time.Hour)
	g.requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"retry-after": 31 * secondsPerDay, "$.error.data.window": 31 * secondsPerDay})
}

func TestMonthWindow_SurvivesReload(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 3, window: 1mo}"), withStartTime(getMonthStart(2027, time.January)))
	g.requireAdmitted(2, newToolCall("a"))
	g.advanceClock(30*24*time.Hour + time.Hour)
	g.reloadPolicy(buildPolicy("b: {per: caller, limit: 4, window: 1mo}"))
	g.requireRemaining(2, newToolCall("a"), "b")
}

func TestMonthWindow_NoRefundAcrossMonths(t *testing.T) {
	g := startGateway(t, buildPolicy("b: {per: caller, limit: 2, window: 1mo}"), withStartTime(getMonthStart(2027, time.March).Add(-time.Second)))
	late := g.sendRequest(newToolCall("a"))
	g.advanceClock(2 * time.Second)
	g.requireAdmitted(2, newToolCall("a"))
	late.finishWith(emulator.Response{Status: 503})
	g.requireRejected(newToolCall("a"), "b")
}

func TestGlobalMonthWindow_SharedByProxies(t *testing.T) {
	for first, days := range map[time.Time]int{getMonthStart(2027, time.January): 31, getMonthStart(2027, time.February): 28} {
		s := newFakeRLS().useCalendarMonths()
		s.clock = emulator.NewClock(first.Add(time.Hour))
		gateways := s.startGateways(t, buildGlobalPolicy(5, "1mo"))
		gateways[0].requireAdmitted(3, newToolCall("a"))
		x := gateways[1].requireRemaining(2, newToolCall("a"), "b").requireFields(fields{"$.error.data.window": days * secondsPerDay})
		wait, remaining := x.getInt("retry-after"), days*secondsPerDay-3600
		if wait < remaining || wait > remaining+2 {
			t.Errorf("Retry-After is %d seconds when the month has %d left", wait, remaining)
		}
		s.clock.Advance(time.Duration(remaining-60) * time.Second)
		gateways[2].requireRejected(newToolCall("a"), "b")
		s.clock.Advance(time.Minute + 5*time.Second)
		gateways[1].requireRemaining(5, newToolCall("a"), "b")
	}
}

func TestGlobalMonthWindow_ThirtyDayRLSIsFailure(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildGlobalPolicy(5, "1mo"))
	for range 3 {
		g.roundTrip(newToolCall("a")).requireFields(unavailableFields).requireFields(fields{"log.cause": "calendar_month"})
		g.advanceClock(2 * time.Second)
	}
	g.checkMetrics(map[string]int{"failures_total;cause=calendar_month": 3, "failures_total;cause=service": 0})
}

func TestGlobalMonthWindow_FailureSparesOtherBuckets(t *testing.T) {
	g := newFakeRLS().startGateway(t, buildPolicy(`
month: {match: {tool: monthly}, limit: 5, window: 1mo, scope: global},
day: {match: {tool: daily}, limit: 2, window: 1d, scope: global}`), withWorkers(1))
	g.roundTrip(newToolCall("monthly")).requireFields(unavailableFields)
	g.requireRemaining(2, newToolCall("daily"), "day")
}
