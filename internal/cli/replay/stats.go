package replay

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"net/netip"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/policy"
)

// bucketStats accumulates the charges to one bucket.
type bucketStats struct {
	// callerSubjects are the identities and the address in the bucket's Per. otherSubjects are the rest.
	callerSubjects, otherSubjects []policy.Subject
	callCounts
	// owners has each caller or, in a bucket that all callers share, each counter, by hash. A per-address bucket has
	// only those that it has rejected.
	owners map[uint64]*ownerStats
	// sharedCallers maps each caller of a shared bucket to whether it was rejected.
	sharedCallers map[uint64]bool
	// unpricedCount counts the charges whose cost depends on an argument and is not in the log.
	unpricedCount int
	// lacksFinalCosts reports that the log does not have the final cost of some charge.
	lacksFinalCosts bool
	evicted         bool

	seed maphash.Seed
	key  []byte // scratch space
}

// callCounts counts each request once, however many charges it has.
type callCounts struct {
	calls, rejected        int
	lastCall, lastRejected int // line numbers
}

type ownerStats struct {
	callCounts
	name string
	// peak is the maximum demand on one of the owner's counters, limit is the limit at that time, and peakFields are
	// that counter's values of otherSubjects.
	peak, limit uint32
	peakFields  []string
}

func newBucketStats(b *policy.Bucket) *bucketStats {
	s := &bucketStats{owners: map[uint64]*ownerStats{}, seed: maphash.MakeSeed(), sharedCallers: map[uint64]bool{}}
	for _, subject := range b.Per {
		if subject.DescribesCaller() {
			s.callerSubjects = append(s.callerSubjects, subject)
		} else {
			s.otherSubjects = append(s.otherSubjects, subject)
		}
	}
	return s
}

func (c *callCounts) add(line int, charge observedCharge) {
	if c.lastCall != line {
		c.lastCall = line
		c.calls++
	}
	if charge.Exceeded && c.lastRejected != line {
		c.lastRejected = line
		c.rejected++
	}
}

// record returns the charge's owner, or nil for an admitted charge to a per-address bucket.
func (s *bucketStats) record(line *currentLine, call *classify.Call, charge observedCharge) *ownerStats {
	s.add(line.number, charge)
	s.evicted = s.evicted || charge.Evicted
	if isPerAddress := charge.Repeat == nil; isPerAddress && !charge.Exceeded {
		return nil
	}
	owner := s.getOwnerStats(call, line.request.Address)
	owner.add(line.number, charge)
	if len(s.callerSubjects) == 0 {
		caller := maphash.String(s.seed, getCallerLabel(line.entry))
		s.sharedCallers[caller] = s.sharedCallers[caller] || charge.Exceeded
	}
	if charge.Demand < owner.peak {
		return owner
	}
	owner.peak = charge.Demand
	owner.limit = charge.Limit
	for i, subject := range s.otherSubjects {
		if text := call.Field(subject.Field); text != owner.peakFields[i] {
			owner.peakFields[i] = strings.Clone(text)
		}
	}
	return owner
}

func (s *bucketStats) getOwnerStats(call *classify.Call, address netip.Addr) *ownerStats {
	s.key = s.key[:0]
	for _, subject := range s.callerSubjects {
		if subject.Identity != nil {
			s.key = binary.LittleEndian.AppendUint64(s.key, call.Value(subject.Identity).Label.Hash)
		} else {
			bytes := getClientPrefix(address).Addr().As16()
			s.key = append(s.key, bytes[:]...)
		}
	}
	if len(s.callerSubjects) == 0 {
		for _, subject := range s.otherSubjects {
			text := call.Field(subject.Field)
			s.key = append(binary.AppendUvarint(s.key, uint64(len(text))), text...)
		}
	}
	hash := maphash.Bytes(s.seed, s.key)
	owner := s.owners[hash]
	if owner == nil {
		owner = &ownerStats{name: s.formatOwnerName(call, address), peakFields: make([]string, len(s.otherSubjects))}
		s.owners[hash] = owner
	}
	return owner
}

// getClientPrefix returns the prefix that the filter counts as one client: an IPv4 address, or an IPv6 /64.
func getClientPrefix(address netip.Addr) netip.Prefix {
	const ipv6PrefixBits = 64
	prefix, _ := address.Prefix(min(address.BitLen(), ipv6PrefixBits))
	return prefix
}

func (s *bucketStats) formatOwnerName(call *classify.Call, address netip.Addr) string {
	var names []string
	for _, subject := range s.callerSubjects {
		switch {
		case subject.Identity != nil:
			names = append(names, cmp.Or(call.Value(subject.Identity).Label.String(), "no "+subject.Identity.Name))
		case address.Is4():
			names = append(names, address.String())
		default:
			names = append(names, getClientPrefix(address).String())
		}
	}
	return cmp.Or(strings.Join(names, ", "), "everyone")
}
