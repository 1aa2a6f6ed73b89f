package counters

import (
	"errors"
	"slices"
)

// maxConflicts bounds the retries of one operation. Each CAS conflict means that another worker made progress, so only
// a broken store reaches it.
const maxConflicts = 1000

// Client is one worker's access to the tables in a store. It is not safe for concurrent use.
type Client struct {
	store      Store
	onConflict func()

	// Scratch space, so that spending allocates nothing.
	views                   []shardView
	updateView              shardView
	live                    [][]byte
	state, watermark, value []byte
}

// NewClient returns a client that calls onConflict whenever it retries after a CAS conflict.
func NewClient(store Store, onConflict func()) *Client {
	// The scratch state must not be nil, because update takes a nil state to mean "no change".
	return &Client{store: store, onConflict: onConflict, state: []byte{}}
}

// Spend applies all the charges or none, and sets the Status of each. No two may name the same counter. Order them from
// least to most shared: they are written in order, and refunded if a later one no longer fits after a CAS conflict.
func (cl *Client) Spend(charges []*Charge, now Time) (Outcome, error) {
	for conflicts := 0; ; {
		if outcome, err := cl.Check(charges, now); outcome != Admitted || err != nil {
			return outcome, err
		}
		writtenCount, err := cl.writeCharges(charges, now)
		if writtenCount == len(charges) {
			return Admitted, nil
		}
		for _, c := range charges[:writtenCount] {
			_ = cl.Refund(c, now) // if this fails the caller stays charged, so the limit still holds
		}
		conflicts++
		if err == nil && conflicts == maxConflicts {
			err = ErrContended
		}
		if err != nil {
			charges[writtenCount].Failed = true
			return Admitted, err
		}
	}
}

// Check sets the Status of each charge and spends nothing. The outcome is undefined if err is not nil.
func (cl *Client) Check(charges []*Charge, now Time) (outcome Outcome, err error) {
	cl.views = slices.Grow(cl.views[:0], len(charges))[:len(charges)]
	for i, c := range charges {
		checkErr := cl.checkCharge(&cl.views[i], c, now)
		c.Failed = checkErr != nil
		if c.Failed {
			err = checkErr
		}
		outcome = max(outcome, c.Outcome)
	}
	// A rejection by one counter is valid even if another could not be read.
	if outcome >= Rejected {
		return outcome, nil
	}
	return outcome, err
}

// checkCharge reads the shard of c's counter into v, and sets c.Status.
func (cl *Client) checkCharge(v *shardView, c *Charge, now Time) error {
	if c.Cost > c.Burst {
		c.Status = Status{Outcome: ExceedsBurst, Remaining: cl.readRemaining(v, c, now)}
		return nil
	}
	if err := cl.readShard(v, c, now); err != nil {
		c.Status = Status{}
		return err
	}
	c.Status = c.Table.algorithm.check(v.state, c, v.now)
	switch {
	case c.Outcome == Rejected:
		cl.applyFasterRate(v, c)
	case c.Overflow != Key{} && c.Table.kind != Lease && !v.hasLiveCounter(c.Table):
		c.Outcome = NeedsEntry
	}
	return nil
}

// readRemaining returns the remaining budget for a charge whose Cost exceeds its Burst, or 0 if that is unknown.
func (cl *Client) readRemaining(v *shardView, c *Charge, now Time) uint32 {
	if c.Burst == 0 || cl.readShard(v, c, now) != nil {
		return 0
	}
	// algorithm.check requires Cost <= Burst. A Cost of Burst either fits, or is rejected with the remaining budget.
	fullBurst := *c
	fullBurst.Cost = c.Burst
	if status := c.Table.algorithm.check(v.state, &fullBurst, v.now); status.Outcome == Rejected {
		return status.Remaining
	}
	return c.Burst
}

// Contains reports whether c's counter has any unexpired usage.
func (cl *Client) Contains(c *Charge, now Time) (bool, error) {
	v := &cl.updateView
	if err := cl.readShard(v, c, now); err != nil {
		return false, err
	}
	return v.hasLiveCounter(c.Table), nil
}

// writeCharges writes the charges that Check has just admitted, and stops at one that no longer fits.
func (cl *Client) writeCharges(charges []*Charge, now Time) (writtenCount int, err error) {
	for conflicts := 0; writtenCount < len(charges); {
		v := &cl.views[writtenCount]
		c := charges[writtenCount]
		c.SpentAt = v.now
		cl.state = c.Table.algorithm.spend(cl.state[:0], v.state, c, v.now)
		err = cl.writeShard(v, c, cl.state)
		if err == nil {
			writtenCount++
			continue
		}
		if err := cl.allowRetry(err, &conflicts); err != nil {
			return writtenCount, err
		}
		if err := cl.checkCharge(v, c, now); err != nil || c.Outcome != Admitted {
			return writtenCount, err
		}
	}
	return writtenCount, nil
}

// allowRetry returns nil if err is a CAS conflict and the write may be retried. Otherwise it returns the error with
// which the operation fails.
func (cl *Client) allowRetry(err error, conflicts *int) error {
	if !errors.Is(err, ErrConflict) {
		return err
	}
	*conflicts++
	if *conflicts >= maxConflicts {
		return ErrContended
	}
	cl.onConflict()
	return nil
}

// Refund reverses a charge that Spend applied. Units that have since expired or been evicted are not refunded.
func (cl *Client) Refund(c *Charge, now Time) error {
	return cl.updateCounter(c, now, func(v *shardView) []byte {
		if !v.found {
			return nil
		}
		return c.Table.algorithm.refund(cl.state[:0], v.state, c, v.now)
	})
}

// updateCounter replaces a counter's state with the result of change, unless that is nil.
func (cl *Client) updateCounter(c *Charge, now Time, change func(*shardView) []byte) error {
	v := &cl.updateView
	for conflicts := 0; ; {
		if err := cl.readShard(v, c, now); err != nil {
			return err
		}
		state := change(v)
		if state == nil {
			return nil
		}
		cl.state = state
		err := cl.writeShard(v, c, state)
		if err == nil {
			return nil
		}
		if err := cl.allowRetry(err, &conflicts); err != nil {
			return err
		}
	}
}
