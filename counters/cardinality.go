package counters

import (
	"bytes"
	"strconv"
	"time"
)

// A caller can send any number of distinct tools, sites or URIs. In a table that counts per such a name, each would
// take an entry from other callers. So a per-caller cardinality limit applies to the second half of every shard.
const (
	// cardinalityThreshold is the number of live counters in a shard from which the cardinality limit applies.
	cardinalityThreshold = shardCapacity / 2
	// The limit is one entry per window for every shardsPerEntry shards, within these bounds.
	shardsPerEntry      = 8
	minCardinalityLimit = 2
	maxCardinalityLimit = 64
)

// AllocateEntry chooses the counter of a charge whose outcome was NeedsEntry. Usually that is the counter of c.Key. If
// its shard has reached cardinalityThreshold and the caller its cardinality limit, AllocateEntry sets c.Key to
// c.Overflow, which counts all the caller's further names together. So only that caller is rejected early.
//
// Two charges of one call may then have the same Key, and must be merged before they are spent.
func (cl *Client) AllocateEntry(c *Charge, now Time) error {
	overflow := *c
	overflow.Key = c.Overflow
	c.Overflow = Key{}

	v := &cl.updateView
	if err := cl.readShard(v, c, now); err != nil || v.hasLiveCounter(c.Table) {
		return err
	}
	belowThreshold := v.countLive(c.Table) < cardinalityThreshold
	var watermark []byte
	if c.Table.eviction.usage(v.state, v.now) > 0 {
		watermark = bytes.Clone(v.state)
	}
	// While the overflow counter is live, it may include usage of this name.
	overflowing, err := cl.Contains(&overflow, now)
	if err != nil {
		return err
	}
	if !overflowing && (belowThreshold || cl.reserveEntry(&overflow, now)) {
		return nil
	}
	c.Key = overflow.Key
	if watermark == nil {
		return nil
	}
	// The name's counter may have been evicted, and then its shard's watermark covers its usage.
	return cl.updateCounter(c, now, func(v *shardView) []byte {
		return c.Table.eviction.raiseWatermark(cl.state[:0], v.state, watermark, v.now)
	})
}

// reserveEntry charges one entry to the cardinality limit of overflow's caller, and reports whether it fits.
func (cl *Client) reserveEntry(overflow *Charge, now Time) bool {
	t := overflow.Table
	if t.cardinality == nil {
		t.cardinality = NewTable("places/"+strconv.FormatUint(t.id, 16), Fixed, max(t.window, time.Minute), t.capacity)
	}
	limit := min(max(t.shardCount/shardsPerEntry, minCardinalityLimit), maxCardinalityLimit)
	entry := &Charge{Table: t.cardinality, Key: overflow.Key, Cost: 1, Limit: limit, Burst: limit}
	outcome, err := cl.Spend([]*Charge{entry}, now)
	return outcome == Admitted && err == nil
}
