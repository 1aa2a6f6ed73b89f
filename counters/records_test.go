package counters_test

import (
	"errors"
	"testing"

	. "github.com/mcplimit/mcplimit/counters"
)

func TestRecords_FullShardEvictsNothing(t *testing.T) {
	const shardCapacity = 32
	client, table := newClient(newStore()), newSingleShardTable("records", Records)
	swap := func(key uint64, data string, now Time) (old string, err error) {
		err = client.UpdateRecord(table, Key{Fingerprint: key}, now, func(record Record) Record {
			old = string(record.Data)
			return Record{Data: []byte(data), ExpiresAt: now + 10*second}
		})
		return old, err
	}
	for key := range uint64(shardCapacity) {
		if old, err := swap(key, "first", start); old != "" || err != nil {
			t.Fatalf("the new key %d has %q (%v)", key, old, err)
		}
	}
	if _, err := swap(shardCapacity, "extra", start); !errors.Is(err, ErrFull) {
		t.Errorf("got %v from a full shard, expected ErrFull", err)
	}
	if old, err := swap(0, "", start); old != "first" || err != nil {
		t.Errorf("the deleted record had %q (%v)", old, err)
	}
	if _, err := swap(shardCapacity, "extra", start); err != nil {
		t.Errorf("a deletion freed no entry: %v", err)
	}
	if old, err := swap(1, "second", start+10*second); old != "" || err != nil {
		t.Errorf("an expired record has %q (%v)", old, err)
	}
}

func TestReschedule_KeepsSpendsOfAnyOrder(t *testing.T) {
	s := newStore()
	client, table := newClient(s), newSingleShardTable("permits", InFlight)
	late, early := newCharge(table, 1, 1, 9), newCharge(table, 1, 2, 9)
	mustSpend(t, client, start, late)
	if err := errors.Join(client.Reschedule(late, start+600*second, start), client.Insert(early, start+5*second, start)); err != nil {
		t.Fatal(err)
	}
	mustSpend(t, client, start, newCharge(table, 1, 4, 9))
	for after, expected := range map[Time]uint32{4: 7, 6: 5, 61: 1, 599: 1, 601: 0} {
		if usage := readUsage(t, s, start+after*second, late); usage != expected {
			t.Errorf("the usage after %d s is %d, expected %d", after, usage, expected)
		}
	}
}
