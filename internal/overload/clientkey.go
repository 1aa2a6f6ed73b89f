// Package overload keeps one client from exhausting what all clients of a worker share: the upstream connections
// (ResetGuard), the VM's memory (BufferBudget), and the streams whose bodies are incomplete (IncompleteBodyCap and
// BodyDeadline). Nothing here is safe for concurrent use.
package overload

import "github.com/mcplimit/mcplimit/classify"

// ClientKey identifies whom a request is attributed to.
type ClientKey struct {
	// Caller is the hash of the caller's label.
	Caller uint64
	// Address is the hash of the client address's label. It is set only with ByCredential or IsNew.
	Address uint64
	// Verified reports that an auth filter has authenticated the caller.
	Verified bool
	// ByCredential reports that Caller is an unverified credential, of which one client can forge many.
	ByCredential bool
	// IsNew reports that the server has yet to accept the request's credential.
	IsNew bool
}

// NewClientKey returns the key of call's selected candidate.
func NewClientKey(call *classify.Call, isNew bool) ClientKey {
	counter := call.CallerCounter()
	key := ClientKey{
		Caller: counter.Hash[0], Verified: call.IsVerified(), ByCredential: counter.ByCredential, IsNew: isNew,
	}
	// Reading the address can take an ABI call.
	if key.ByCredential || key.IsNew {
		key.Address = call.AddressLabel().Hash
	}
	return key
}
