package counters

import "time"

// inFlight is a sliding window whose spends are refunded when their calls end.
type inFlight struct{ slidingWindow }

// inFlightRetryDelay is the Status.Reset of every charge, since the end time of a running call is unknown.
const inFlightRetryDelay = time.Second

func (f *inFlight) check(state []byte, c *Charge, now Time) Status {
	status := f.slidingWindow.check(state, c, now)
	status.Reset = inFlightRetryDelay
	return status
}
