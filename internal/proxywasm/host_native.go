//go:build !wasip1

package proxywasm

import "time"

// Host is the proxy, as one VM sees it. Calls about a stream act on the one whose callback is running,
// or on the one that Enter has named since.
//
// Bytes that a call returns belong to the caller until the next FreeResults, and must not be used after
// it. The host copies what it is given, and keeps no reference to it.
type Host interface {
	// FreeResults lets the host reuse the memory of all the bytes that it has returned.
	FreeResults()

	// HeaderPairs returns all the headers, in the encoding that AppendPairs reads.
	HeaderPairs(from HeaderMap) ([]byte, Status)
	// Header returns a header's first value.
	Header(from HeaderMap, name string) ([]byte, Status)
	// ReplaceHeader gives a header exactly one value.
	ReplaceHeader(in HeaderMap, name, value string) Status
	// Read returns at most size bytes of a buffer, from offset on.
	Read(from Buffer, offset, size int) ([]byte, Status)
	// Property reads what the proxy knows of the stream. A zero byte separates the steps of the path.
	Property(path string) ([]byte, Status)
	// SetProperty keeps a value with the stream, where later filters and the access log can read it.
	SetProperty(name string, value []byte) Status
	// SendResponse sends a local reply once the running callback has returned.
	SendResponse(status int, headers [][2]string, body []byte) Status
	// Enter makes later calls of this callback act on another context.
	Enter(context uint32) Status
	// ContinueRequest sends on what the stream's callbacks have held.
	ContinueRequest() Status

	// SharedData returns a value that all workers share, and the CAS version that SetSharedData needs.
	SharedData(key []byte) (value []byte, version uint32, status Status)
	// SetSharedData stores a value, unless the key exists with another version. Version 0 always writes.
	SetSharedData(key, value []byte, version uint32) Status

	// RegisterQueue returns a queue that wakes the running plugin whenever an item is added to it.
	RegisterQueue(name string) (queue uint32, status Status)
	// Enqueue adds an item to a queue.
	Enqueue(queue uint32, item []byte) Status
	// Dequeue takes the oldest item from a queue.
	Dequeue(queue uint32) ([]byte, Status)
	// Call sends an HTTP request to a cluster. Later, done can read CalloutHeaders and CalloutBody.
	Call(cluster string, headers [][2]string, body []byte, timeout time.Duration, done func(bodySize int)) Status
	// SetTickPeriod sets how often the running plugin's tick comes.
	SetTickPeriod(period time.Duration) Status

	// DefineCounter returns a counter's id. This call and the next two panic if they fail, as the SDK does.
	DefineCounter(name string) uint32
	// Increment adds an amount, which must not be 0, to a counter.
	Increment(counter, amount uint32)
	// SetGauge defines a gauge and gives it a value.
	SetGauge(name string, value uint64)
	// Log writes a line to the proxy's log.
	Log(level LogLevel, line string)

	// Now reads the wall clock, which can step.
	Now() time.Time
	// Monotonic reads a clock that never steps, and is the same on all workers.
	Monotonic() time.Duration
	// Random returns random bits that differ from VM to VM.
	Random() [2]uint64
	// Getenv returns a variable of the VM's environment, or an empty string.
	Getenv(name string) string
}
