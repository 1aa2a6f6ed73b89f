package counters

import (
	"math"
	"time"
)

// maxSkew is how far ahead of now the time in a value of another format may be. A later time means that
// the value is corrupt.
const maxSkew = Time(time.Minute)

// shardView is a snapshot of a shard, with the state of one of its counters.
type shardView struct {
	key     [keySize]byte
	version uint32
	value   []byte // without its checksum; empty for a new or reset shard
	now     Time   // at least the shard's last write time, so that a stale clock rewinds nothing
	state   []byte // the counter's state, or the watermark if the shard does not have the counter
	found   bool   // whether the shard has the counter
}

// readShard loads the shard of c's counter into v.
func (cl *Client) readShard(v *shardView, c *Charge, now Time) error {
	t := c.Table
	if t.shardCount == 0 {
		if err := t.loadShardCount(cl.store); err != nil {
			return err
		}
	}
	t.encodeKey(&v.key, uint32(c.Key.Shard%uint64(t.shardCount)))
	value, version, err := cl.store.Get(v.key[:])
	v.value = value
	v.version = version
	v.now = now
	v.state = nil
	v.found = false
	if err != nil {
		return err
	}
	if v.version == 0 {
		v.version = createVersion
		return nil
	}
	if len(v.value) < headerSize || string(v.value[:formatOffset]) != magic {
		return cl.markCorrupt(v, now)
	}
	writtenAt := Time(byteOrder.Uint64(v.value[timeOffset:]))
	if v.value[formatOffset] != formatCurrent {
		return cl.readOtherFormat(v, c, writtenAt)
	}
	end := len(v.value) - checksumSize
	if checksum(v.value[:end]) != byteOrder.Uint64(v.value[end:]) {
		return cl.markCorrupt(v, now)
	}
	v.value = v.value[:end]
	v.now = max(now, writtenAt)
	v.findCounter(c.Key.Fingerprint)
	return nil
}

// readOtherFormat handles a shard that a newer module wrote, or that is marked as corrupt. Its counts are unknown, so
// it is unreadable until they must have expired, and is then reset.
func (cl *Client) readOtherFormat(v *shardView, c *Charge, writtenAt Time) error {
	if writtenAt <= 0 || writtenAt > v.now+maxSkew {
		return cl.markCorrupt(v, v.now)
	}
	if v.now-writtenAt < c.lifetime() {
		return ErrUnreadable
	}
	v.value = nil
	return nil
}

// findCounter sets v.state to the state of the counter whose fingerprint is target, or else to the watermark.
func (v *shardView) findCounter(target uint64) {
	_, watermark, offset := readRecord(v.value, headerSize)
	v.state = watermark
	for offset < len(v.value) {
		fingerprint, state, next := readRecord(v.value, offset)
		if fingerprint == target {
			v.state = state
			v.found = true
			return
		}
		offset = next
	}
}

// hasLiveCounter reports whether the shard has the counter, and the counter has not expired.
func (v *shardView) hasLiveCounter(t *Table) bool {
	return v.found && t.eviction.usage(v.state, v.now) > 0
}

// countLive returns the number of unexpired counters in the shard.
func (v *shardView) countLive(t *Table) (count int) {
	for offset := headerSize; offset < len(v.value); {
		_, state, next := readRecord(v.value, offset)
		if offset > headerSize && t.eviction.usage(state, v.now) > 0 {
			count++
		}
		offset = next
	}
	return count
}

// markCorrupt replaces a corrupt shard with a marker and returns ErrUnreadable. Resetting the shard would erase its
// callers' counts, so it stays unreadable until they have expired.
func (cl *Client) markCorrupt(v *shardView, now Time) error {
	// If this write fails, the next reader detects the corruption and retries.
	_ = cl.store.Set(v.key[:], appendHeader(cl.value[:0], formatCorrupt, now), v.version)
	return ErrUnreadable
}

// writeShard stores the shard with a new state for c's counter.
func (cl *Client) writeShard(v *shardView, c *Charge, state []byte) error {
	if v.found && len(state) == len(v.state) {
		copy(v.state, state)
		byteOrder.PutUint64(v.value[timeOffset:], uint64(v.now))
		return cl.store.Set(v.key[:], appendChecksum(v.value), v.version)
	}
	evicted, err := cl.rebuildShard(v, c)
	if err != nil {
		return err
	}
	cl.value = appendChecksum(appendRecord(cl.value, c.Key.Fingerprint, state))
	err = cl.store.Set(v.key[:], cl.value, v.version)
	if err == nil && evicted {
		c.Evicted = true
	}
	return err
}

// rebuildShard encodes the shard into cl.value, without c's counter and the expired ones. If the shard is still full,
// it evicts the counter with the lowest usage.
func (cl *Client) rebuildShard(v *shardView, c *Charge) (evicted bool, err error) {
	eviction := c.Table.eviction
	cl.live = cl.live[:0]
	var watermark []byte
	minIndex := 0 // the index in cl.live of the counter with the lowest usage
	minUsage := uint64(math.MaxUint64)
	for offset := headerSize; offset < len(v.value); {
		fingerprint, state, next := readRecord(v.value, offset)
		switch usage := eviction.usage(state, v.now); {
		case usage == 0: // expired
		case offset == headerSize:
			watermark = state
		case fingerprint != c.Key.Fingerprint:
			if usage < minUsage {
				minIndex = len(cl.live)
				minUsage = usage
			}
			cl.live = append(cl.live, v.value[offset:next])
		}
		offset = next
	}
	evicted = len(cl.live) >= shardCapacity
	if evicted {
		if c.Table.kind == InFlight || c.Table.kind == Records {
			return false, ErrFull
		}
		cl.watermark = eviction.raiseWatermark(cl.watermark[:0], watermark, cl.live[minIndex][recordHeaderSize:], v.now)
		watermark = cl.watermark
		cl.live[minIndex] = nil
	}
	cl.value = appendRecord(appendHeader(cl.value[:0], formatCurrent, v.now), 0, watermark)
	for _, record := range cl.live {
		cl.value = append(cl.value, record...)
	}
	return evicted, nil
}
