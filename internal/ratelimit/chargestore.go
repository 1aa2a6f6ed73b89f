package ratelimit

import (
	"encoding/binary"
	"errors"

	"github.com/dchest/siphash"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// chargeStore keeps charges in shared data, so that a later request on any worker can adjust them. A record owns its
// charges, and each is taken out of it at most once, so no unit is refunded twice.
//
// A record is a list of entries, each followed by a byte of chargeFlags.
type chargeStore struct {
	limiter *Limiter
	table   *counters.Table

	// Scratch space.
	data  []byte
	taken []Charge
}

const storedChargeSize = entrySize + 1

func newChargeStore(l *Limiter, name string) *chargeStore {
	p := l.policy
	return &chargeStore{
		limiter: l, table: counters.NewTable(p.Name+"/"+name, counters.Records, policy.MaxTaskLifetime, p.MaxCallers),
	}
}

// computeKey hashes an id that is unique within scope, at the site and endpoint of call.
func (s *chargeStore) computeKey(call *classify.Call, scope [2]uint64, id string) counters.Key {
	s.data = byteOrder.AppendUint64(byteOrder.AppendUint64(s.data[:0], scope[0]), scope[1])
	for _, text := range [...]string{call.Endpoint.Name, call.Field(policy.FieldSite), id} {
		s.data = append(byteOrder.AppendUint32(s.data, uint32(len(text))), text...)
	}
	seed := s.limiter.Epoch.Seed
	shard, fingerprint := siphash.Hash128(seed[0], seed[1], s.data)
	return counters.Key{Shard: shard, Fingerprint: fingerprint}
}

var errKeyInUse = errors.New("the key has a record already")

// put moves charges to a new record. After an error they stay with their owner.
func (s *chargeStore) put(key counters.Key, charges []*Charge, expiresAt, now counters.Time) error {
	s.data = s.data[:0]
	for _, c := range charges {
		s.data = appendStoredCharge(s.data, c)
	}
	if len(s.data) > counters.MaxRecordSize {
		return counters.ErrFull
	}
	var isInUse bool
	err := s.limiter.counters.UpdateRecord(s.table, key, now, func(old counters.Record) counters.Record {
		if isInUse = len(old.Data) > 0; isInUse {
			return old
		}
		return counters.Record{Data: s.data, ExpiresAt: expiresAt}
	})
	if err != nil {
		return err
	}
	if isInUse {
		return errKeyInUse
	}
	for _, c := range charges {
		c.State = ChargeStored
	}
	return nil
}

// selector reports whether to take a charge out of its record. keptCount is how many earlier ones stay in it. A
// selector may change the flags of a charge that stays, and must have no other effect.
type selector func(c *Charge, keptCount int) bool

// take removes the selected charges from a record, in one write. They are ChargeReserved, and valid until the next
// take. A charge to a table that this policy lacks stays, for a policy that has it.
func (s *chargeStore) take(key counters.Key, now counters.Time, isSelected selector) (_ []Charge, found bool, _ error) {
	err := s.limiter.counters.UpdateRecord(s.table, key, now, func(record counters.Record) counters.Record {
		found = len(record.Data) > 0
		s.data = s.data[:0]
		s.taken = s.taken[:0]
		keptCount := 0
		for rest := record.Data; len(rest) >= storedChargeSize; rest = rest[storedChargeSize:] {
			s.taken = append(s.taken, s.limiter.parseEntry(rest))
			c := &s.taken[len(s.taken)-1]
			c.flags = chargeFlags(rest[entrySize])
			if c.Table != nil && c.tables.mirror == nil { // the bucket has changed since
				c.flags &^= isMirrored
			}
			switch {
			case c.Table == nil:
				s.data = append(s.data, rest[:storedChargeSize]...)
			case isSelected(c, keptCount):
				continue
			default:
				s.data = appendStoredCharge(s.data, c)
				keptCount++
			}
			s.taken = s.taken[:len(s.taken)-1]
		}
		record.Data = s.data
		return record
	})
	if err != nil {
		return nil, false, err
	}
	return s.taken, found, nil
}

func appendStoredCharge(dst []byte, c *Charge) []byte {
	return append(appendEntry(dst, &c.Charge), byte(c.flags))
}

// An entry is a spent charge in a fixed size, which names its table by its id. The layout is part of the stored format
// and of the stage handoff.
const entrySize = 5*8 + 3*4

var byteOrder = binary.LittleEndian

func appendEntry(dst []byte, c *counters.Charge) []byte {
	words := [...]uint64{c.Table.ID(), c.Key.Shard, c.Key.Fingerprint, uint64(c.RefundMark), uint64(c.SpentAt)}
	for _, word := range words {
		dst = byteOrder.AppendUint64(dst, word)
	}
	for _, amount := range [...]uint32{c.Cost, c.Limit, c.Burst} {
		dst = byteOrder.AppendUint32(dst, amount)
	}
	return dst
}

// parseEntry returns a reserved charge. Its Table is nil if the policy has no such table.
func (l *Limiter) parseEntry(entry []byte) Charge {
	owner := l.tableOwners[byteOrder.Uint64(entry)]
	return Charge{
		Bucket: owner.bucket, State: ChargeReserved, tables: owner.tables,
		Table:      owner.table,
		Key:        counters.Key{Shard: byteOrder.Uint64(entry[8:]), Fingerprint: byteOrder.Uint64(entry[16:])},
		RefundMark: counters.Time(byteOrder.Uint64(entry[24:])),
		SpentAt:    counters.Time(byteOrder.Uint64(entry[32:])),
		Cost:       byteOrder.Uint32(entry[40:]),
		Limit:      byteOrder.Uint32(entry[44:]),
		Burst:      byteOrder.Uint32(entry[48:]),
	}
}
