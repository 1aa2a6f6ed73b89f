package counters

import (
	"errors"
	"time"
)

// Epoch is the clock offset and hash seed that all the workers of one proxy share.
type Epoch struct {
	// Offset turns the host's monotonic clock into Time.
	Offset time.Duration
	// Seed keys the hash that makes a Key, so that a client cannot target another caller's shard.
	Seed [2]uint64
}

// LoadOrStoreEpoch returns the stored Epoch. If there is none, it stores and returns proposal.
func LoadOrStoreEpoch(store Store, proposal Epoch) (Epoch, error) {
	value := appendHeader(nil, formatCurrent, Time(proposal.Offset))
	value = byteOrder.AppendUint64(byteOrder.AppendUint64(value, proposal.Seed[0]), proposal.Seed[1])
	value, err := loadOrStore(store, []byte(keyPrefix+"/origin"), value)
	if err != nil {
		return Epoch{}, err
	}
	return Epoch{
		Offset: time.Duration(byteOrder.Uint64(value[timeOffset:])),
		Seed:   [2]uint64{byteOrder.Uint64(value[headerSize:]), byteOrder.Uint64(value[headerSize+8:])},
	}, nil
}

// loadOrStore returns the value of a write-once key. If the key is missing, it stores and returns proposal.
func loadOrStore(store Store, key, proposal []byte) ([]byte, error) {
	for range maxConflicts {
		value, version, err := store.Get(key)
		if err != nil {
			return nil, err
		}
		if version != 0 {
			if len(value) != len(proposal) || string(value[:timeOffset]) != string(proposal[:timeOffset]) {
				return nil, ErrUnreadable
			}
			return value, nil
		}
		if err := store.Set(key, proposal, createVersion); !errors.Is(err, ErrConflict) {
			return proposal, err
		}
	}
	return nil, ErrContended
}
