package counters

// This file adds spends with a chosen expiry time to Sliding and InFlight tables.

// ExpiresAt returns when a charge that was spent from a Sliding or InFlight table stops counting.
func (c *Charge) ExpiresAt() Time { return c.RefundMark + Time(c.Table.window) }

// Insert spends a charge so that it counts until expiresAt, even above its limit.
func (cl *Client) Insert(c *Charge, expiresAt, now Time) error {
	return cl.replaceSpend(c, 0, expiresAt, now)
}

// Reschedule makes a spent charge count until expiresAt. Each distinct subwindow beyond the current window lengthens
// the counter's state, so the caller must round such times.
func (cl *Client) Reschedule(c *Charge, expiresAt, now Time) error {
	return cl.replaceSpend(c, c.Cost, expiresAt, now)
}

// replaceSpend refunds the spentUnits of c, and spends c.Cost until expiresAt.
func (cl *Client) replaceSpend(c *Charge, spentUnits uint32, expiresAt, now Time) error {
	window := c.Table.algorithm.(runEditor)
	mark := expiresAt - Time(c.Table.window)
	err := cl.updateCounter(c, now, func(v *shardView) []byte {
		spent := run{at: ceilMilliseconds(c.RefundMark), count: spentUnits}
		cl.watermark = window.subtract(cl.watermark[:0], v.state, spent, v.now)
		return window.insert(cl.state[:0], cl.watermark, run{at: ceilMilliseconds(mark), count: c.Cost}, v.now)
	})
	if err == nil {
		c.RefundMark = mark
	}
	return err
}

// runEditor is an algorithm that is based on slidingWindow.
type runEditor interface {
	subtract(dst, state []byte, spend run, now Time) []byte
	insert(dst, state []byte, spend run, now Time) []byte
}
