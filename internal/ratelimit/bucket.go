package ratelimit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Bucket is a policy's bucket with its tables and metrics.
type Bucket struct {
	*policy.Bucket
	// IssuesPermits reports that a charge is released when its call ends.
	IssuesPermits bool
	Metrics       telemetry.BucketCounters

	dependsOnResponse, tracksTasks bool // cache the methods of policy.Bucket
	// isLoggedQuota reports that the access log gives the bucket's final charge.
	isLoggedQuota bool
	// perAddress and newPerAddress implement callers_per_address, or are nil.
	perAddress, newPerAddress *Bucket
	// Verified callers have their own tables, so that forged credentials cannot evict them.
	unverified, verified tables
}

type tables struct {
	primary *counters.Table
	// fallback counts a global bucket in this proxy alone, for on_failure: local.
	fallback *counters.Table
	// mirror repeats the charges that determine a rejection's wait; see refineWait. It may be nil.
	mirror *counters.Table
	// cancellations counts the permits that cancellations have released, in an in_flight bucket.
	cancellations *counters.Table
}

// tableOwner is a table that holds charges, with where it belongs.
type tableOwner struct {
	table  *counters.Table
	tables *tables
	bucket *Bucket
}

var algorithms = map[policy.Algorithm]counters.Algorithm{
	policy.Fixed:       counters.Fixed,
	policy.Sliding:     counters.Sliding,
	policy.TokenBucket: counters.TokenBucket,
	policy.InFlight:    counters.InFlight,
}

// NewBucket returns a bucket whose tables hold capacity counters each, and defines its metrics.
func (l *Limiter) NewBucket(spec *policy.Bucket, capacity int) *Bucket {
	b := &Bucket{
		Bucket:            spec,
		IssuesPermits:     spec.Algorithm == policy.InFlight,
		Metrics:           l.metrics.DefineBucket(spec),
		dependsOnResponse: spec.DependsOnResponse(),
		tracksTasks:       spec.TracksTasks(),
		// These two strings are part of the stored format.
		unverified: newTables(l.policy, spec, "strangers", capacity),
		verified:   newTables(l.policy, spec, "verified", capacity),
	}
	for _, group := range []*tables{&b.unverified, &b.verified} {
		for _, table := range []*counters.Table{group.primary, group.fallback} {
			if table != nil {
				l.tableOwners[table.ID()] = tableOwner{table, group, b}
			}
		}
	}
	if spec.PerAddress != nil {
		b.perAddress = l.NewBucket(spec.PerAddress, capacity)
		b.newPerAddress = l.NewBucket(spec.NewPerAddress, capacity)
	}
	return b
}

// newTables derives a table's id only from the settings that give its counts a meaning, so that any other change to
// the policy keeps the counts.
func newTables(p *policy.Policy, b *policy.Bucket, callerKind string, capacity int) tables {
	name := fmt.Sprintf("%s/%s/%s/%s", p.Name, b.Name, b.Per, callerKind)
	algorithm := algorithms[b.Algorithm]
	if b.Monthly {
		algorithm = counters.Monthly
	}
	t := tables{primary: counters.NewTable(name, algorithm, b.Window, capacity)}
	if b.IsGlobal() {
		t.fallback = t.primary
		t.primary = counters.NewTable(name, counters.Lease, b.Window, capacity)
	}
	switch {
	case b.Algorithm == policy.InFlight && !b.BeforeAuth:
		t.mirror = counters.NewTable(name+"/held", counters.Sliding, b.Window, capacity)
		t.cancellations = counters.NewTable(name+"/cancellations", counters.Sliding, time.Minute, capacity)
	case b.IsQuota() && b.ActualCost != policy.ActualCostSource{}:
		t.mirror = counters.NewTable(name+"/estimates", counters.Sliding, maxEstimateAge, capacity)
	}
	return t
}

// WindowAt returns the fixed window that contains t.
func (b *Bucket) WindowAt(t counters.Time) counters.Window {
	if b.Monthly {
		return counters.MonthAt(t)
	}
	return counters.WindowAt(t, b.Window)
}

// refundsVerified reports whether a charge is refunded once the caller is verified. A permit is not: the stage that
// took it releases it when the call ends.
func (b *Bucket) refundsVerified() bool { return b.RefundVerified && !b.IssuesPermits }

// followsCall reports whether the bucket's permits last as long as the call, which may outlive its request.
func (b *Bucket) followsCall() bool { return b.IssuesPermits && !b.BeforeAuth }

// compareBuckets gives the order in which charges are spent. Enforced buckets come first. Among them, those that
// fewest callers share come first, so that a charge that is rolled back after a CAS conflict has blocked nobody else.
func compareBuckets(a, b *Bucket) int {
	switch {
	case a.Shadow == b.Shadow:
		return cmp.Or(a.SharingRank-b.SharingRank, a.Index-b.Index, strings.Compare(a.Name, b.Name))
	case a.Shadow:
		return 1
	default:
		return -1
	}
}
