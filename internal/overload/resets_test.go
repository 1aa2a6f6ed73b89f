package overload

import (
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/enginetest"
)

var startTime = enginetest.At(0)

// newCredentialKey returns a credential at an address that all such keys share.
func newCredentialKey(caller uint64, isNew bool) ClientKey {
	return ClientKey{Caller: caller, Address: 1 << 40, ByCredential: true, IsNew: isNew}
}

// disconnect opens and abandons count streams, and returns how many the guard let through.
func disconnect(g *ResetGuard, key ClientKey, count int, now counters.Time) (passedCount int) {
	for range count {
		var stream ResetState
		if g.Check(&stream, key, BodyIncomplete, now) == nil {
			g.RecordEarlyDisconnect(&stream, key, now)
			passedCount++
		}
	}
	return passedCount
}

func TestResetGuard_DelaysAndThenBlocksRejections(t *testing.T) {
	var g ResetGuard
	key := ClientKey{Caller: 1}
	var delayed []*ResetState
	for i := range 10 + 48 {
		stream := new(ResetState)
		if g.Check(stream, key, BodyIncomplete, startTime) != nil {
			t.Fatalf("request %d is blocked", i)
		}
		delay := g.RecordRejection(stream, key, startTime)
		if (delay == EarlyResetWindow) != (i >= 10) {
			t.Fatalf("rejection %d is delayed by %v", i, delay)
		}
		delayed = append(delayed, stream)
	}
	if g.Check(new(ResetState), key, BodyComplete, startTime) != nil {
		t.Error("a complete request is blocked, although its rejection would reset nothing")
	}
	if block := g.Check(new(ResetState), key, BodyIncomplete, startTime); block == nil || block.RetryAfter != EarlyResetWindow {
		t.Fatalf("got %+v, expected a block until the delayed rejections are sent", block)
	}
	if g.Check(new(ResetState), ClientKey{Caller: 2}, BodyIncomplete, startTime) != nil {
		t.Error("another caller is blocked")
	}
	delayed[10].EndDelay()
	if g.Check(new(ResetState), key, BodyIncomplete, startTime) != nil {
		t.Error("the caller is still blocked after a delayed rejection was sent")
	}
}

func TestResetGuard_BlockedClientProbesOnceASecond(t *testing.T) {
	var g ResetGuard
	key := ClientKey{Caller: 1}
	for second, expected := range []int{51, 1, 1} {
		if count := disconnect(&g, key, 500, enginetest.At(time.Duration(second)*time.Second)); count != expected {
			t.Errorf("second %d: %d resets, expected %d", second, count, expected)
		}
	}
	// Each response refunds its own advance penalty, and lowers the rest.
	now := enginetest.At(3 * time.Second)
	for i := range 100 {
		var stream ResetState
		if block := g.Check(&stream, key, BodyIncomplete, now); block != nil {
			t.Fatalf("served request %d got %+v", i, block)
		}
		g.RecordResponse(&stream, key)
	}
	if count := disconnect(&g, key, 50, now); count != 50 {
		t.Errorf("after 100 responses only %d requests pass", count)
	}
}

func TestResetGuard_AddressBlocksOnlyNewCredentials(t *testing.T) {
	var g ResetGuard
	disconnect(&g, newCredentialKey(1, true), 500, startTime)
	if g.Check(new(ResetState), newCredentialKey(2, true), BodyIncomplete, startTime) != nil {
		t.Fatal("one caller alone got its address blocked")
	}
	passedCount := 0
	for caller := range uint64(500) {
		passedCount += disconnect(&g, newCredentialKey(100+caller, true), 1, startTime)
	}
	if passedCount != 50 {
		t.Errorf("forged credentials caused %d more resets, expected 50", passedCount)
	}
	if g.Check(new(ResetState), newCredentialKey(3, false), BodyIncomplete, startTime) != nil {
		t.Error("an accepted credential at the address is blocked")
	}
}

func TestResetGuard_MemoryIsBounded(t *testing.T) {
	var g ResetGuard
	for caller := range uint64(2 * maxPenalizedClients) {
		disconnect(&g, ClientKey{Caller: caller}, 1, startTime)
	}
	delay := g.RecordRejection(new(ResetState), ClientKey{Caller: 1 << 50}, startTime)
	if len(g.clients) != maxPenalizedClients || delay == 0 {
		t.Errorf("got %d clients, and a delay of %v for one more", len(g.clients), delay)
	}
	g.RemoveExpired(enginetest.At(penaltyTTL - 1))
	wasActive := g.IsActive()
	if g.RemoveExpired(enginetest.At(penaltyTTL)); !wasActive || g.IsActive() {
		t.Errorf("expected the penalties to last exactly %v", penaltyTTL)
	}
}
