package counters

import "bytes"

// Record is a value with an expiry time, in a Records table. A Record with no Data is absent.
type Record struct {
	Data      []byte
	ExpiresAt Time
}

// MaxRecordSize is the maximum length of a Record's Data.
const MaxRecordSize = 8 << 10

// A state is ExpiresAt in eight bytes, and then Data.
const expirySize = 8

// UpdateRecord replaces the record for key with the result of change, and writes nothing if that has the same Data.
// change runs again after a CAS conflict. It must not use the client, or modify the Data that it is given.
func (cl *Client) UpdateRecord(t *Table, key Key, now Time, change func(Record) Record) error {
	return cl.updateCounter(&Charge{Table: t, Key: key}, now, func(v *shardView) []byte {
		var old Record
		if v.hasLiveCounter(t) {
			old = Record{ExpiresAt: Time(byteOrder.Uint64(v.state)), Data: v.state[expirySize:]}
		}
		record := change(old)
		if bytes.Equal(record.Data, old.Data) {
			return nil
		}
		if len(record.Data) == 0 {
			record.ExpiresAt = 0
		}
		return append(byteOrder.AppendUint64(cl.state[:0], uint64(record.ExpiresAt)), record.Data...)
	})
}
