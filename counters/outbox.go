package counters

import (
	"errors"
	"slices"
)

// PendingCharge is units that were spent from a Lease table, and that the rate limit service has yet to count.
type PendingCharge struct {
	TableID      uint64
	Key          Key
	Units, Limit uint32
	// ExpiresAt is when their window ends.
	ExpiresAt Time
}

// The outbox is one value that holds pending charges until some worker sends them. A policy that is being replaced may
// shut down right after a call adds a pending charge, and the outbox lets its successor send that.
const (
	outboxKey         = keyPrefix + "/owed"
	pendingChargeSize = 4*8 + 2*4
	maxPendingCharges = 256
)

var errOutboxFull = errors.New("the outbox is full")

// PushOutbox appends a pending charge to the outbox.
func (cl *Client) PushOutbox(pending PendingCharge, now Time) error {
	return cl.updateOutbox(now, func(entries []PendingCharge) ([]PendingCharge, error) {
		if len(entries) >= maxPendingCharges {
			return nil, errOutboxFull
		}
		return append(entries, pending), nil
	})
}

// TakeFromOutbox removes and returns the entries for which matches is true. No other worker gets the same ones.
func (cl *Client) TakeFromOutbox(matches func(PendingCharge) bool, now Time) (taken []PendingCharge) {
	err := cl.updateOutbox(now, func(entries []PendingCharge) ([]PendingCharge, error) {
		taken = slices.DeleteFunc(slices.Clone(entries), func(pending PendingCharge) bool { return !matches(pending) })
		return slices.DeleteFunc(entries, matches), nil
	})
	if err != nil {
		return nil
	}
	return taken
}

// updateOutbox calls change with the unexpired entries, and writes the result only if their number differs.
func (cl *Client) updateOutbox(now Time, change func([]PendingCharge) ([]PendingCharge, error)) error {
	for conflicts := 0; ; {
		value, version, err := cl.store.Get([]byte(outboxKey))
		if err != nil {
			return err
		}
		before := decodeOutbox(value, now)
		after, err := change(before)
		if err != nil || len(after) == len(before) {
			return err
		}
		if version == 0 {
			version = createVersion
		}
		err = cl.store.Set([]byte(outboxKey), encodeOutbox(after, now), version)
		if err == nil {
			return nil
		}
		if err := cl.allowRetry(err, &conflicts); err != nil {
			return err
		}
	}
}

// decodeOutbox treats a corrupt value as empty, since its entries could charge any amount to any counter.
func decodeOutbox(value []byte, now Time) (entries []PendingCharge) {
	end := len(value) - checksumSize
	if end < headerSize || value[formatOffset] != formatCurrent ||
		checksum(value[:end]) != byteOrder.Uint64(value[end:]) {
		return nil
	}
	for rest := value[headerSize:end]; len(rest) >= pendingChargeSize; rest = rest[pendingChargeSize:] {
		pending := PendingCharge{
			TableID:   byteOrder.Uint64(rest),
			Key:       Key{Shard: byteOrder.Uint64(rest[8:]), Fingerprint: byteOrder.Uint64(rest[16:])},
			ExpiresAt: Time(byteOrder.Uint64(rest[24:])),
			Units:     byteOrder.Uint32(rest[32:]),
			Limit:     byteOrder.Uint32(rest[36:]),
		}
		if pending.ExpiresAt > now {
			entries = append(entries, pending)
		}
	}
	return entries
}

func encodeOutbox(entries []PendingCharge, now Time) []byte {
	value := appendHeader(nil, formatCurrent, now)
	for _, pending := range entries {
		for _, n := range [...]uint64{
			pending.TableID, pending.Key.Shard, pending.Key.Fingerprint, uint64(pending.ExpiresAt),
		} {
			value = byteOrder.AppendUint64(value, n)
		}
		value = byteOrder.AppendUint32(byteOrder.AppendUint32(value, pending.Units), pending.Limit)
	}
	return appendChecksum(value)
}
