package classify

import (
	"encoding/binary"

	"github.com/dchest/siphash"

	"github.com/mcplimit/mcplimit/policy"
)

// Counter identifies the counter of a bucket that a call is charged to.
type Counter struct {
	// Hash is the same on all the proxy's workers. For a global bucket it is the same on all proxies.
	Hash [2]uint64
	// Owner is the same for all of one caller's counters, in a bucket that counts per a caller and per a name that the
	// caller chooses. In any other bucket it is zero.
	Owner [2]uint64
	// Verified reports that the counter belongs to a caller whom an auth filter has authenticated, and depends on no
	// identity that an unverified client could forge.
	Verified bool
	// ByCredential reports that the counter belongs to an unverified credential.
	ByCredential bool
}

// Counter hashes the call's values for the subjects in bucket.Per. An absent value hashes like any other.
func (c *Call) Counter(bucket *policy.Bucket) (counter Counter) {
	h := &c.Classifier.hasher
	a := &c.attributes
	if bucket.UnboundedCardinality {
		counter.Owner = a.sumOwnerDigests(bucket, h)
	}
	input := h.input[:0]
	key := h.seed
	if bucket.IsGlobal() {
		input = appendText(appendText(input, c.Classifier.Policy.Name), bucket.Name)
		key = h.secret
	}
	unverified := false
	for _, subject := range bucket.Per {
		switch subject.Field {
		case policy.FieldIdentity:
			value := c.Value(subject.Identity)
			hash := value.Local
			if bucket.IsGlobal() {
				hash = [2]uint64{value.Label.Hash}
			}
			input = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(input, hash[0]), hash[1])
			counter.Verified = counter.Verified || value.Label.Prefix == policy.VerifiedLabel
			counter.ByCredential = counter.ByCredential || value.Label.Prefix == policy.CredentialLabel
			unverified = unverified || value.Label.Prefix == policy.AddressLabel
		case policy.FieldIP:
			input = a.address.appendNetwork(input)
		case policy.FieldArgument:
			input = appendText(input, a.arguments.readCounterKey(subject.Argument, bucket))
		default:
			input = appendText(input, a.fields[subject.Field])
		}
	}
	h.input = input
	counter.Verified = counter.Verified && !counter.ByCredential && !unverified
	counter.Hash[0], counter.Hash[1] = siphash.Hash128(key[0], key[1], input)
	return counter
}

// sumOwnerDigests sums the digests of the identities and the address in bucket.Per. They are already keyed hashes.
func (a *attributes) sumOwnerDigests(bucket *policy.Bucket, h *Hasher) (sum [2]uint64) {
	for _, subject := range bucket.Per {
		var part [2]uint64
		switch subject.Field {
		case policy.FieldIdentity:
			part = a.identities.selectedValue(subject.Identity).Local
		case policy.FieldIP:
			part = a.address.computeDigest(h).Local
		}
		sum[0] += part[0]
		sum[1] += part[1]
	}
	return sum
}

// CallerCounter returns the counter for the label that CallerLabel(nil) returns.
func (c *Call) CallerCounter() Counter {
	label := c.CallerLabel(nil)
	return Counter{
		Hash:         [2]uint64{label.Hash, label.Hash},
		Verified:     label.Prefix == policy.VerifiedLabel,
		ByCredential: label.Prefix == policy.CredentialLabel,
	}
}

// CallerLabel returns the label to report for a decision by bucket, which may be nil. It is that of an identity which
// bucket counts per, or else of one that any bucket counts per, or else of the client's address. Among several
// identities the policy's caller has priority.
func (c *Call) CallerLabel(bucket *policy.Bucket) Label {
	var best *policy.Identity
	if bucket != nil {
		for _, subject := range bucket.Per {
			best = c.attributes.identities.chooseCaller(best, subject.Identity)
		}
	}
	if best == nil {
		for i, id := range c.Classifier.Policy.Identities {
			if c.Classifier.usages[i].counted {
				best = c.attributes.identities.chooseCaller(best, id)
			}
		}
	}
	if best == nil {
		return c.AddressLabel()
	}
	return c.Value(best).Label
}
