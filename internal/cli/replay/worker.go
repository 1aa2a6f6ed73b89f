package replay

import (
	"hash/maphash"
	"time"

	"github.com/mcplimit/mcplimit/counters"
)

// worker is the host that a limiter needs without streams: a store and a clock.
type worker struct {
	now time.Duration // since 1970
	// values is keyed by a 64-bit hash, which avoids a cache miss for comparing keys. A collision is as unlikely as one
	// between two counters' fingerprints.
	values map[uint64]storedValue
	seed   maphash.Seed
	// scratch holds the copies that Get has returned for the current request.
	scratch []byte
}

type storedValue struct {
	bytes   []byte
	version uint32
}

func newWorker() *worker { return &worker{values: map[uint64]storedValue{}, seed: maphash.MakeSeed()} }

// advance advances the clock, and invalidates the results of Get.
func (w *worker) advance(to time.Duration) {
	w.now = max(w.now, to)
	w.scratch = w.scratch[:0]
}

func (w *worker) Get(key []byte) ([]byte, uint32, error) {
	stored := w.values[maphash.Bytes(w.seed, key)]
	start := len(w.scratch)
	w.scratch = append(w.scratch, stored.bytes...)
	end := len(w.scratch)
	return w.scratch[start:end:end], stored.version, nil
}

// Set checks the CAS version, since two charges of one request may be to counters that share a key.
func (w *worker) Set(key, bytes []byte, version uint32) error {
	hash := maphash.Bytes(w.seed, key)
	stored, exists := w.values[hash]
	if exists && stored.version != version {
		return counters.ErrConflict
	}
	const maxVersion = 1 << 30
	w.values[hash] = storedValue{bytes: append(stored.bytes[:0], bytes...), version: stored.version%maxVersion + 1}
	return nil
}

func (w *worker) getNow() counters.Time { return counters.Time(w.now) }

func (w *worker) getTime() time.Time { return time.Unix(0, int64(w.now)) }

// A replay discards metrics and log lines.

func (*worker) DefineCounter(string) uint32     { return 0 }
func (*worker) IncrementCounter(uint32, uint32) {}
func (*worker) SetGauge(string, uint32)         {}
func (*worker) LogWarning([]byte)               {}
