// Package counters spends from budgets in a store that offers only get and compare-and-swap.
//
// It guarantees that, however many Clients share a store, no counter admits more than its limit, and that a rejection
// changes nothing.
//
// A Table has a fixed set of keys, and each key holds a shard of up to 32 counters. When a shard is full, the counter
// with the lowest usage is evicted. Each shard has an eviction watermark: a count that is at least as high as that of
// any counter it has evicted. A counter that is not in the shard starts from the watermark. So an overfull table
// rejects some callers early, but never undercounts.
//
// It does not guarantee that several counters change atomically. A Spend that fails after a CAS conflict refunds what
// it has written, and those units may cause another call to be rejected in between.
package counters

import "errors"

// Store is a map shared by all workers, with the rules of Envoy's shared data.
type Store interface {
	// Get returns the value and its CAS version, which is 0 for a missing key. The caller may modify the value, and
	// keeps it only until the Client method that called Get returns.
	Get(key []byte) (value []byte, version uint32, err error)
	// Set stores a copy of value, or returns ErrConflict if the key exists with another CAS version.
	Set(key, value []byte, version uint32) error
}

var (
	// ErrConflict is returned by Store.Set on a CAS conflict.
	ErrConflict = errors.New("CAS conflict: the value has changed")
	// ErrContended reports so many consecutive CAS conflicts that the store must be broken.
	ErrContended = errors.New("too many consecutive CAS conflicts")
	// ErrUnreadable reports that a stored value is corrupt or in a newer format.
	ErrUnreadable = errors.New("a stored value is corrupt or in a newer format")
	// ErrFull reports that a shard of an InFlight or Records table is full. Their entries are never evicted.
	ErrFull = errors.New("the table of calls in flight is full")
)

// createVersion is the CAS version for a Set that creates a key. Envoy treats version 0 as an unconditional write,
// which would overwrite the value of a worker that has just created the same key.
const createVersion = 0xFFFFFFFF

// Time is nanoseconds since 1970 on a clock that never steps: a monotonic reading plus Epoch.Offset.
type Time int64
