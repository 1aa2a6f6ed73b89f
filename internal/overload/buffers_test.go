package overload

import (
	"slices"
	"testing"
)

func TestBufferBudget_EvictsLargestBufferOfLargestOwner(t *testing.T) {
	var budget BufferBudget
	var evicted []string
	add := func(name string, key ClientKey, mebibytes float64) *Buffer {
		buffer := budget.Register(key, func() { evicted = append(evicted, name) })
		buffer.Resize(FreeBufferSize + int(mebibytes*(1<<20)))
		return buffer
	}
	buffers := []*Buffer{
		add("verified", ClientKey{Caller: 9, Verified: true}, 4),
		add("accepted", newCredentialKey(1, false), 1.75),
		add("forged, large", newCredentialKey(2, true), 1.5),
		add("forged, small", newCredentialKey(3, true), 0.75),
	}
	if len(evicted) > 0 {
		t.Fatalf("evicted %v within the budget", evicted)
	}
	buffers = append(buffers, add("newcomer", ClientKey{Caller: 4}, 0.25), add("oversized", ClientKey{Caller: 5}, 3))
	if !slices.Equal(evicted, []string{"forged, large", "oversized"}) {
		t.Errorf("evicted %v", evicted)
	}
	for _, buffer := range buffers {
		buffer.Release()
	}
	for _, p := range []pool{budget.verified, budget.unverified} {
		if p.size != 0 || len(p.owners) != 0 {
			t.Errorf("an empty pool has %+v", p)
		}
	}
}
