package ratelimit

import (
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
)

const (
	// ServedPreflightTTL is how long an address pays for its preflights once one has been handled as a request.
	ServedPreflightTTL = 24 * time.Hour
	// AbandonedPreflightTTL applies if the client disconnected before the response, which a browser does too.
	AbandonedPreflightTTL = time.Minute
)

// ServedPreflights caches the addresses for which an endpoint has served a CORS preflight as an ordinary request. A
// handler that ignores the HTTP method does that, and would otherwise run for free.
type ServedPreflights struct {
	limiter *Limiter
	table   *counters.Table
}

// NewServedPreflights returns the cache that all of a proxy's workers share.
func (l *Limiter) NewServedPreflights() ServedPreflights {
	name := l.policy.Name + "/served_preflights"
	return ServedPreflights{l, counters.NewTable(name, counters.Cache, ServedPreflightTTL, l.policy.MaxCallers)}
}

// Contains reports whether call's address and endpoint are cached.
func (s ServedPreflights) Contains(call *classify.Call, now counters.Time) bool {
	return s.limiter.HasEpoch && s.limiter.counters.GetCached(s.table, getAddressKey(call), now).Value != 0
}

// Add caches call's address and endpoint for at least ttl.
func (s ServedPreflights) Add(call *classify.Call, ttl time.Duration, now counters.Time) {
	if !s.limiter.HasEpoch {
		return
	}
	update := func(entry counters.CacheEntry) counters.CacheEntry {
		return counters.CacheEntry{Value: 1, ExpiresAt: max(entry.ExpiresAt, now+counters.Time(ttl))}
	}
	_ = s.limiter.counters.UpdateCached(s.table, getAddressKey(call), now, update) // the next response tries again
}

func getAddressKey(call *classify.Call) counters.Key {
	hash := call.AddressLabel().Hash + uint64(call.Endpoint.Index)
	return counters.Key{Shard: hash, Fingerprint: hash}
}
