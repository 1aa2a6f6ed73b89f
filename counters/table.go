package counters

import (
	"hash/fnv"
	"math"
	"time"
)

// Key names a counter within a table. It must come from a keyed hash.
type Key struct {
	Shard       uint64 // chooses the counter's shard
	Fingerprint uint64 // identifies the counter within that shard
}

// Algorithm is how a table counts.
type Algorithm uint8

// The algorithms. The values are part of the stored keys.
const (
	// Fixed counts in windows that start at multiples of their length since 1970.
	Fixed Algorithm = iota + 1
	// Sliding never admits more than the limit in any window. A spend may count for up to a sixtieth of
	// the window longer than it has to.
	Sliding
	// TokenBucket refills the limit evenly over the window, and holds at most the burst.
	TokenBucket
	// InFlight counts running calls. Each holds a permit until it is refunded, or for one window at most.
	InFlight
	// Lease spends from a lease: units that the rate limit service has already counted for this proxy, so that calls
	// need not wait for the service. Client.DepositGrant adds them.
	Lease
	// Cache counts nothing. It keeps a CacheEntry for each key. A full shard evicts the entry that expires first.
	Cache
	// Monthly counts as Fixed does, in calendar months. Its table's window is the longest of those.
	Monthly
	// Records counts nothing. It keeps a Record for each key, and never evicts one.
	Records
)

// evictionPolicy is what a shard needs in order to evict a counter. Here and in algorithm, a method that returns a
// state appends it to dst.
type evictionPolicy interface {
	// usage orders counters by how much they have spent. It is 0 once a counter has expired.
	usage(state []byte, now Time) uint64
	// raiseWatermark returns a watermark whose usage is at least that of watermark and that of evicted.
	raiseWatermark(dst, watermark, evicted []byte, now Time) []byte
}

// algorithm is the arithmetic of an Algorithm on one counter's state. An empty state has no usage.
type algorithm interface {
	evictionPolicy
	// check returns the status of the charge. It requires c.Cost <= c.Burst.
	check(state []byte, c *Charge, now Time) Status
	// spend adds the charge, and sets its RefundMark.
	spend(dst, state []byte, c *Charge, now Time) []byte
	// refund subtracts the unexpired part of a charge that spend added.
	refund(dst, state []byte, c *Charge, now Time) []byte
}

const (
	keyPrefix = "mcplimit"
	// A key is the prefix, the table's id and the shard index. It is short enough for the host to
	// copy it without allocating.
	keySize = len(keyPrefix) + 8 + 4
	// shardCountIndex is the reserved shard index under which a table stores its shard count.
	shardCountIndex = math.MaxUint32

	shardCapacity = 32
	// loadFactor is how full the average shard is when the table is at capacity. At 0.4 a full shard is rare.
	loadFactor = 0.4
)

// Table is a bounded set of counters that share an algorithm and a window. It belongs to one Client.
type Table struct {
	id        uint64
	kind      Algorithm
	window    time.Duration
	eviction  evictionPolicy
	algorithm algorithm // nil in a Cache or Records table
	// cardinality counts the entries that each caller has added to shards past cardinalityThreshold. It is created on
	// first use.
	cardinality *Table
	capacity    int
	shardCount  uint32 // 0 until loadShardCount has succeeded
}

// NewTable describes a table for capacity live counters. Tables with the same name, algorithm and
// window are the same table, and have the capacity of whichever was used first.
func NewTable(name string, kind Algorithm, window time.Duration, capacity int) *Table {
	id := fnv.New64a()
	_, _ = id.Write(append(byteOrder.AppendUint64([]byte{byte(kind)}, uint64(window)), name...))
	t := &Table{id: id.Sum64(), kind: kind, window: window, capacity: capacity}
	switch kind {
	case Fixed:
		t.algorithm = &fixedWindow{length: Time(window)}
	case Monthly:
		t.algorithm = &fixedWindow{}
	case Sliding:
		t.algorithm = &slidingWindow{window: window.Milliseconds()}
	case InFlight:
		t.algorithm = &inFlight{slidingWindow{window: window.Milliseconds()}}
	case TokenBucket:
		t.algorithm = &tokenBucket{uint64(window)}
	case Lease:
		t.algorithm = leaseAlgorithm{}
	case Cache, Records:
		t.eviction = cacheEviction{}
		return t
	}
	t.eviction = t.algorithm
	return t
}

// ID returns a hash of the table's name, algorithm and window.
func (t *Table) ID() uint64 { return t.id }

func (t *Table) encodeKey(key *[keySize]byte, shardIndex uint32) {
	copy(key[:], keyPrefix)
	byteOrder.PutUint64(key[len(keyPrefix):], t.id)
	byteOrder.PutUint32(key[len(keyPrefix)+8:], shardIndex)
}

// loadShardCount reads the shard count, or stores it if the table is new. It is write-once, since a change would move
// counters to other shards and lose them.
func (t *Table) loadShardCount(store Store) error {
	var key [keySize]byte
	t.encodeKey(&key, shardCountIndex)
	shardCount := uint32(math.Ceil(float64(t.capacity) / (shardCapacity * loadFactor)))
	value, err := loadOrStore(store, key[:], byteOrder.AppendUint32(appendHeader(nil, formatCurrent, 0), shardCount))
	if err != nil {
		return err
	}
	t.shardCount = byteOrder.Uint32(value[headerSize:])
	if t.shardCount == 0 {
		return ErrUnreadable
	}
	return nil
}
