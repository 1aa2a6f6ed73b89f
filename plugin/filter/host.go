package filter

import (
	"errors"
	"fmt"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/proxywasm"
)

// filterHost implements httpfilter.Host with ABI calls.
type filterHost struct {
	host    proxywasm.Host
	id      uint32 // of the plugin context
	queueID uint32 // see EnableCallouts
}

func newHostError(operation string, status proxywasm.Status) error {
	return fmt.Errorf("the host did not %s (status %d)", operation, status)
}

var errSharedData = errors.New("the host's shared data failed")

func (h *filterHost) Get(key []byte) (value []byte, version uint32, err error) {
	value, version, status := h.host.SharedData(key)
	switch status {
	case proxywasm.OK:
		return value, version, nil
	case proxywasm.NotFound:
		return nil, 0, nil
	default:
		return nil, 0, errSharedData
	}
}

func (h *filterHost) Set(key, value []byte, version uint32) error {
	switch h.host.SetSharedData(key, value, version) {
	case proxywasm.OK:
		return nil
	case proxywasm.CASMismatch:
		return counters.ErrConflict
	default:
		return errSharedData
	}
}

func (h *filterHost) Monotonic() time.Duration { return h.host.Monotonic() }

func (h *filterHost) SetTickPeriod(period time.Duration) error {
	if status := h.host.SetTickPeriod(period); status != proxywasm.OK {
		return newHostError("set a timer", status)
	}
	return nil
}

func (h *filterHost) DefineCounter(name string) uint32 { return h.host.DefineCounter(name) }

func (h *filterHost) IncrementCounter(id, amount uint32) { h.host.Increment(id, amount) }

func (h *filterHost) SetGauge(name string, value uint32) { h.host.SetGauge(name, uint64(value)) }

func (h *filterHost) LogWarning(line []byte) {
	h.host.Log(proxywasm.Warning, proxywasm.UnsafeString(line))
}
