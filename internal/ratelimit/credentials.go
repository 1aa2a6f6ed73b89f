package ratelimit

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// The filter cannot verify a credential, but the server's responses can. A credential that got a successful response
// is cached as accepted. The limits against guessed and forged credentials exempt it, so that a flood of those does
// not harm the real users at the same address. For a request with no credential, the status is that of its address.

const (
	acceptedTTL = time.Hour
	// refreshAfter keeps a busy caller from causing a write with every call.
	refreshAfter = 10 * time.Minute
	// rejectedTTL keeps a client from becoming accepted between guesses, through a call that needs no login.
	rejectedTTL = time.Minute
)

// CredentialState is the server's verdict on a credential. The values are part of the stored format.
type CredentialState byte

// The credential states.
const (
	CredentialUnknown CredentialState = iota
	CredentialAccepted
	CredentialRejected
)

// CredentialStatus is the cached state of a request's credential. The zero value is not tracked.
type CredentialStatus struct {
	tracked  bool
	state    CredentialState
	key      counters.Key
	loadedAt counters.Time
	// stale reports that a successful response should be written to the cache.
	stale bool
}

// IsNew reports whether the credential is tracked, and the server has yet to accept it.
func (s *CredentialStatus) IsNew() bool { return s.tracked && s.state != CredentialAccepted }

// WouldChange reports whether a response that shows state must be written to the cache.
func (s *CredentialStatus) WouldChange(state CredentialState) bool {
	return state == CredentialAccepted && s.stale || state == CredentialRejected && s.state == CredentialAccepted
}

// newCredentialTable returns nil if no bucket of the policy's stage depends on a credential's status.
func newCredentialTable(p *policy.Policy) *counters.Table {
	needsStatus := func(b *policy.Bucket) bool {
		runsInStage := p.Stage == policy.StageAll || b.BeforeAuth == (p.Stage == policy.StageBeforeAuth)
		return runsInStage && (b.CountsCredentials || b.PerAddress != nil)
	}
	if !slices.ContainsFunc(p.Buckets, needsStatus) {
		return nil
	}
	return counters.NewTable(p.Name+"/credentials", counters.Cache, acceptedTTL, p.MaxCallers)
}

// TracksCredential reports whether call needs LoadCredentialStatus.
func (l *Limiter) TracksCredential(call *classify.Call) bool {
	if l.credentials == nil || !l.HasEpoch || call.IsVerified() {
		return false
	}
	// An address's status matters only to before_auth buckets.
	return call.Credential().Hash != 0 || l.policy.Stage != policy.StageAfterAuth
}

// LoadCredentialStatus sets r.Credential, for a call of which TracksCredential is true.
func (r *Reservation) LoadCredentialStatus(call *classify.Call, now counters.Time) {
	hash := call.Credential().Hash
	if hash == 0 {
		hash = call.AddressLabel().Hash
	}
	key := counters.Key{Shard: hash, Fingerprint: hash}
	entry := r.limiter.counters.GetCached(r.limiter.credentials, key, now)
	state := CredentialState(entry.Value)
	needsRefresh := state == CredentialAccepted && entry.ExpiresAt-now < counters.Time(acceptedTTL-refreshAfter)
	r.Credential = CredentialStatus{
		tracked: true, state: state, key: key, loadedAt: now, stale: state == CredentialUnknown || needsRefresh,
	}
}

// recordCredential caches state. A rejection that another worker has cached meanwhile wins over an acceptance.
func (l *Limiter) recordCredential(status *CredentialStatus, state CredentialState, now counters.Time) {
	if !status.WouldChange(state) {
		return
	}
	update := func(current counters.CacheEntry) counters.CacheEntry {
		switch {
		case state == CredentialRejected:
			return counters.CacheEntry{Value: byte(state), ExpiresAt: now + counters.Time(rejectedTTL)}
		case CredentialState(current.Value) == CredentialRejected:
			return current
		default:
			return counters.CacheEntry{Value: byte(state), ExpiresAt: now + counters.Time(acceptedTTL)}
		}
	}
	_ = l.counters.UpdateCached(l.credentials, status.key, now, update) // on an error the next response tries again
}

// The key offsets of the two counters that count new credentials. Signed tokens have their own, so that guessed API
// keys cannot exhaust it.
const (
	newKeysOffset         = 1
	newSignedTokensOffset = 2
)

// addCredentialCharges charges a bucket with count: credentials. Each attempt spends from the credential's own
// counter, and its first attempt in a window also from the counter that all new credentials share.
func (p *pricer) addCredentialCharges(bucket *Bucket) {
	r := p.reservation
	if r.Credential.state == CredentialAccepted {
		return
	}
	base := p.call.Counter(bucket.Bucket)
	credential := p.call.Credential()
	attempts := p.addCost(bucket, offsetCounter(base, credential.Hash))
	if attempts == nil || credential.Hash == 0 {
		return
	}
	if r.Credential.tracked {
		// If the table cannot be read, Reserve reports that.
		if isKnown, _ := r.limiter.counters.Contains(&attempts.Charge, r.Credential.loadedAt); isKnown {
			return
		}
	}
	offset := uint64(newKeysOffset)
	if credential.Signed {
		offset = newSignedTokensOffset
	}
	p.addCost(bucket, offsetCounter(base, offset))
}

// offsetCounter derives another counter of the same table.
func offsetCounter(counter classify.Counter, offset uint64) classify.Counter {
	counter.Hash[0] += offset
	counter.Hash[1] += offset
	return counter
}
