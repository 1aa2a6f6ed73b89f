package counters_test

import (
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/mcplimit/mcplimit/counters"
)

// fakeRLS is the rate limit service's count per window. Like the real one, it also counts what it does not grant.
type fakeRLS map[Time]uint32

func (s fakeRLS) fetch(units, limit uint32, now Time) Grant {
	end := now - now%minute + minute
	before := s[end]
	s[end] += units
	maxSequence := min(s[end], limit)
	return Grant{Units: maxSequence - min(maxSequence, before), MaxSequence: maxSequence, Count: s[end], ExpiresAt: end, WindowEnd: end + second}
}

// spendWithFetch spends one unit on a proxy, and fetches it first if the lease lacks it.
func (s fakeRLS) spendWithFetch(t *testing.T, client *Client, c *Charge, now Time) (_ Outcome, fetched bool) {
	if outcome := mustSpend(t, client, now, c); outcome != NeedsLease {
		return outcome, false
	}
	prefetchUnits := client.ClaimPrefetch(c, now, now+second)
	c.Grant = s.fetch(1+prefetchUnits, c.Limit, now)
	shared := c.Grant
	c.Grant.Units = min(c.Grant.Units, 1)
	shared.Units -= c.Grant.Units
	shared.EndsClaim = prefetchUnits > 0
	if err := client.DepositGrant(c, shared, now); err != nil {
		t.Fatal(err)
	}
	return mustSpend(t, client, now, c), true
}

func TestLease_LimitAndUnusedUnitsAcrossProxies(t *testing.T) {
	for limit, expected := range map[uint32]struct{ minAdmitted, maxFetches uint32 }{1: {1, 4}, 200: {200, 203}, 201: {191, 204}, 2000: {1900, 500}} {
		random, rls := rand.New(rand.NewPCG(uint64(limit), 3)), fakeRLS{}
		var clients [3]*Client
		var tables [3]*Table
		for i := range clients {
			clients[i], tables[i] = newClient(newStore()), newSingleShardTable("a", Lease)
		}
		for _, now := range []Time{start, start + minute} {
			var admitted, fetches uint32
			for i := range 2*limit + 9 {
				proxy := random.IntN(3)
				if i > limit/2 {
					proxy = 0 // the other proxies go idle and keep their leases
				}
				outcome, fetched := rls.spendWithFetch(t, clients[proxy], newCharge(tables[proxy], 1, 1, limit), now+Time(i))
				admitted += map[Outcome]uint32{Admitted: 1}[outcome]
				fetches += map[bool]uint32{true: 1}[fetched]
			}
			if admitted > limit || admitted < expected.minAdmitted || fetches > expected.maxFetches {
				t.Errorf("limit %d: admitted %d with %d fetches, expected %+v", limit, admitted, fetches, expected)
			}
		}
	}
}

func TestLease_Status(t *testing.T) {
	const wait = 61 * time.Second
	lease := Grant{Units: 5, MaxSequence: 20, Count: 20, ExpiresAt: start + minute, WindowEnd: start + Time(wait)}
	for name, c := range map[string]struct {
		at          Time
		cost, limit uint32
		chargeGrant Grant
		expected    Status
	}{
		"within the lease": {0, 5, 30, Grant{}, Status{Admitted, 10, wait}},
		"above the lease":  {0, 6, 30, Grant{}, Status{NeedsLease, 9, wait}},
		"above the lease, with the charge's own grant": {0, 6, 30, Grant{Units: 1, Count: 21}, Status{Admitted, 9, wait}},
		"above the limit":                         {0, 16, 30, Grant{}, Status{Rejected, 15, wait}},
		"a later count":                           {0, 6, 30, Grant{Count: 30}, Status{Rejected, 5, wait}},
		"units that a lower limit covers":         {0, 2, 17, Grant{}, Status{Admitted, 0, wait}},
		"units that a lower limit does not cover": {0, 3, 17, Grant{}, Status{Rejected, 2, wait}},
		"expired": {minute, 1, 30, Grant{}, Status{NeedsLease, 29, 1}},
	} {
		client, request := newClient(newStore()), newCharge(newSingleShardTable("a", Lease), 1, c.cost, c.limit)
		if err := client.DepositGrant(request, lease, start); err != nil {
			t.Fatal(err)
		}
		request.Grant = c.chargeGrant
		if got := checkStatus(t, client, start+c.at, *request); got != c.expected {
			t.Errorf("%s: got %+v, expected %+v", name, got, c.expected)
		}
	}
}

func TestLease_RefundOnlyInSameWindow(t *testing.T) {
	for at, expected := range map[Time]Outcome{second: Admitted, minute: NeedsLease} {
		client, c := newClient(newStore()), newCharge(newSingleShardTable("a", Lease), 1, 2, 9)
		_ = client.DepositGrant(c, fakeRLS{}.fetch(2, 9, start), start)
		mustSpend(t, client, start, c)
		_ = client.DepositGrant(c, fakeRLS{}.fetch(1, 9, start+at), start+at)
		if err := client.Refund(c, start+at); err != nil || checkStatus(t, client, start+at, *c).Outcome != expected {
			t.Errorf("after %v: got %+v (%v), expected %v", time.Duration(at), checkStatus(t, client, start+at, *c), err, expected)
		}
	}
}

func TestClaimPrefetch_Exclusive(t *testing.T) {
	rls, client, c := fakeRLS{}, newClient(newStore()), newCharge(newSingleShardTable("a", Lease), 1, 200, 1000)
	_ = client.DepositGrant(c, rls.fetch(200, 1000, start), start)
	mustSpend(t, client, start, c)
	checkClaim := func(description string, at Time, expected uint32) {
		if got := client.ClaimPrefetch(c, start+at, start+at+second); got != expected {
			t.Errorf("%s: got %d, expected %d", description, got, expected)
		}
	}
	checkClaim("a twentieth of what was spent", 0, 10)
	checkClaim("while the claim is active", second-1, 0)
	checkClaim("at its deadline", second, 10)
	_ = client.DepositGrant(c, rls.fetch(1, 1000, start), start+second)
	checkClaim("after an unclaimed deposit", second, 0)
	claimed := rls.fetch(3, 1000, start)
	claimed.EndsClaim = true
	_ = client.DepositGrant(c, claimed, start+second)
	checkClaim("after the claimed deposit, minus the leased units", second, 6)
	checkClaim("in the next window", minute, 0)
}
