package counters

// CacheEntry is a value with an expiry time, in a Cache table. The zero CacheEntry is a cache miss.
type CacheEntry struct {
	Value     byte
	ExpiresAt Time
}

// cacheEviction is the evictionPolicy of a Cache or Records table. A state is ExpiresAt in eight bytes, and then the
// value.
type cacheEviction struct{}

func decodeCacheEntry(state []byte, now Time) CacheEntry {
	if len(state) == 0 || Time(byteOrder.Uint64(state)) <= now {
		return CacheEntry{}
	}
	return CacheEntry{ExpiresAt: Time(byteOrder.Uint64(state)), Value: state[8]}
}

func (cacheEviction) usage(state []byte, now Time) uint64 {
	return uint64(max(decodeCacheEntry(state, now).ExpiresAt-now, 0))
}

// raiseWatermark keeps no watermark, since the entries of different keys are independent.
func (cacheEviction) raiseWatermark(dst, _, _ []byte, _ Time) []byte { return dst }

// GetCached returns the entry for key, or the zero CacheEntry if there is none or the table cannot be read.
func (cl *Client) GetCached(t *Table, key Key, now Time) CacheEntry {
	v := &cl.updateView
	if cl.readShard(v, &Charge{Table: t, Key: key}, now) != nil {
		return CacheEntry{}
	}
	return decodeCacheEntry(v.state, v.now)
}

// UpdateCached replaces the entry for key with the result of change. An entry's TTL must not exceed the table's window.
func (cl *Client) UpdateCached(t *Table, key Key, now Time, change func(CacheEntry) CacheEntry) error {
	return cl.updateCounter(&Charge{Table: t, Key: key}, now, func(v *shardView) []byte {
		old := decodeCacheEntry(v.state, v.now)
		entry := change(old)
		if entry == old {
			return nil
		}
		return append(byteOrder.AppendUint64(cl.state[:0], uint64(entry.ExpiresAt)), entry.Value)
	})
}
