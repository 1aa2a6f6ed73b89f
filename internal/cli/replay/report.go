package replay

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/accesslog"
	"github.com/mcplimit/mcplimit/policy"
)

// Report is the result of a replay under one policy.
type Report struct {
	Lines    LineCounts `json:"lines"`
	Proxies  []string   `json:"proxies"`
	From     time.Time  `json:"from"`
	To       time.Time  `json:"to"`
	Verdicts Verdicts   `json:"verdicts"`
	// Buckets has all the policy's buckets, and each per-address bucket that would reject a call.
	Buckets []Bucket    `json:"buckets"`
	Notes   []string    `json:"notes"`
	Against *Comparison `json:"against,omitempty"`
}

// LineCounts counts the lines of the logs, by how they were used.
type LineCounts struct {
	accesslog.LineCounts
	Used int `json:"used"`
	// OtherEndpoint counts the requests that belong to no endpoint of the policy.
	OtherEndpoint int `json:"other_endpoint"`
}

// Verdicts counts the requests that are over a limit, whether or not it is in shadow.
type Verdicts struct {
	Rejected int `json:"refused"`
	// AsLogged counts those of them that could not be evaluated again, and keep their logged rejection.
	AsLogged int `json:"refused_as_logged"`
	// NewlyRejected and NoLongerRejected count the requests whose logged verdict differs.
	NewlyRejected    int `json:"newly_refused"`
	NoLongerRejected int `json:"no_longer_refused"`
}

func (v *Verdicts) record(e *accesslog.Entry, rejectedBy string) {
	rejected := rejectedBy != ""
	if rejected {
		v.Rejected++
	}
	switch logged := wasOverLimit(e); {
	case rejected && !logged:
		v.NewlyRejected++
	case logged && !rejected:
		v.NoLongerRejected++
	}
}

// Bucket is the result of a replay for one bucket.
type Bucket struct {
	Spec *policy.Bucket `json:"-"`
	Name string         `json:"name"`
	// NotEvaluated is the reason if the bucket could evaluate no line. The other fields are then empty.
	NotEvaluated    string `json:"not_judged,omitempty"`
	Calls           int    `json:"calls"`
	RejectedCalls   int    `json:"refused_calls"`
	Callers         int    `json:"callers"`
	RejectedCallers int    `json:"refused_callers"`
	// IsPerAddress marks a bucket of callers_per_address. Its Callers and TopCallers cover only rejected calls.
	IsPerAddress bool `json:"bound,omitempty"`
	// Peak is nil for a per-address bucket, and for a bucket with no calls.
	Peak       *Peak    `json:"peak"`
	TopCallers []Caller `json:"heaviest"`
	// Caveats say why the figures may differ from what proxies would do.
	Caveats []string `json:"caveats"`
}

// Peak is the distribution of the callers' peaks. A caller's peak is its maximum demand on one counter in one window,
// rejected calls included.
type Peak struct {
	Median uint32 `json:"median"`
	P99    uint32 `json:"p99"`
	Max    uint32 `json:"most"`
	Bins   []Bin  `json:"distribution"`
}

// Bin counts the callers whose peak is above the last bin's UpTo and at most its own, and those who are above it.
type Bin struct {
	UpTo    uint32 `json:"up_to"`
	Callers int    `json:"callers"`
	Above   int    `json:"above"`
}

// Caller is one of the callers with the highest peaks in a bucket.
type Caller struct {
	Caller string `json:"caller"`
	Peak   uint32 `json:"peak"`
	// PeakFields is the site, tool or other name whose counter had the peak.
	PeakFields map[string]string `json:"peak_of,omitempty"`
	Limit      uint32            `json:"limit"`
	Calls      int               `json:"calls"`
	Rejected   int               `json:"refused"`
}

func (s *simulation) buildReport(top int) *Report {
	s.endRunningCalls()
	log := &s.traffic.log
	skipped := s.partial.otherEndpoint
	report := &Report{
		Lines:    LineCounts{LineCounts: log.Lines, Used: log.Lines.Requests - skipped, OtherEndpoint: skipped},
		Proxies:  log.Proxies,
		From:     convertToTime(s.traffic.summary.first),
		To:       convertToTime(s.traffic.summary.last),
		Verdicts: s.verdicts,
		Buckets:  []Bucket{},
		Notes:    s.listNotes(),
	}
	for _, spec := range withPerAddressBuckets(s.policy.Buckets) {
		stats := s.stats[spec]
		isPerAddress := s.policy.Buckets[spec.Index] != spec
		if isPerAddress && stats.rejected == 0 {
			continue
		}
		b := Bucket{
			Spec:         spec,
			Name:         spec.Name,
			IsPerAddress: isPerAddress,
			NotEvaluated: s.explainNotEvaluated(spec),
			TopCallers:   []Caller{},
			Caveats:      []string{},
		}
		if b.NotEvaluated == "" {
			b.Caveats = s.listCaveats(spec)
			stats.fillReport(&b, top)
		}
		report.Buckets = append(report.Buckets, b)
	}
	return report
}

func (s *bucketStats) fillReport(b *Bucket, top int) {
	owners := slices.SortedFunc(maps.Values(s.owners), func(x, y *ownerStats) int {
		order := cmp.Or(
			cmp.Compare(y.peak, x.peak), y.rejected-x.rejected, y.calls-x.calls, cmp.Compare(x.name, y.name))
		if order != 0 {
			return order
		}
		return slices.Compare(x.peakFields, y.peakFields)
	})
	b.Calls = s.calls
	b.RejectedCalls = s.rejected
	b.Callers, b.RejectedCallers = s.countCallers()
	if len(owners) > 0 && !b.IsPerAddress {
		b.Peak = computePeakDistribution(owners, b.Spec.QuotaFor(policy.Plan{}, nil).Limit)
	}
	for _, owner := range owners[:min(top, len(owners))] {
		caller := Caller{
			Caller: owner.name, Peak: owner.peak, Limit: owner.limit, Calls: owner.calls, Rejected: owner.rejected,
		}
		caller.PeakFields = map[string]string{}
		for i, subject := range s.otherSubjects {
			if owner.peakFields[i] != "" {
				caller.PeakFields[subject.String()] = owner.peakFields[i]
			}
		}
		b.TopCallers = append(b.TopCallers, caller)
	}
}

func (s *bucketStats) countCallers() (all, rejected int) {
	if len(s.callerSubjects) == 0 {
		for _, wasRejected := range s.sharedCallers {
			if wasRejected {
				rejected++
			}
		}
		return len(s.sharedCallers), rejected
	}
	for _, owner := range s.owners {
		rejected += min(owner.rejected, 1)
	}
	return len(s.owners), rejected
}

// computePeakDistribution requires owners to be sorted by descending peak. Percentiles use the nearest rank.
func computePeakDistribution(owners []*ownerStats, limit uint32) *Peak {
	percentile := func(percent int) uint32 { return owners[len(owners)*(100-percent)/100].peak }
	peak := &Peak{Median: percentile(50), P99: percentile(99), Max: owners[0].peak}
	above := len(owners)
	for _, upTo := range computeBinEdges(owners[len(owners)-1].peak, peak.Max, limit) {
		bin := Bin{UpTo: upTo}
		for above > 0 && owners[above-1].peak <= upTo {
			bin.Callers++
			above--
		}
		bin.Above = above
		peak.Bins = append(peak.Bins, bin)
	}
	return peak
}

// computeBinEdges returns the numbers of the 1-2-5 series that cover minPeak to maxPeak, plus limit if it is not above
// them.
func computeBinEdges(minPeak, maxPeak, limit uint32) (edges []uint32) {
	for power := uint64(1); len(edges) == 0 || edges[len(edges)-1] < maxPeak; power *= 10 {
		for _, step := range [...]uint64{1, 2, 5} {
			edge := uint32(min(step*power, math.MaxUint32))
			if edge >= minPeak && (len(edges) == 0 || edges[len(edges)-1] < maxPeak) {
				edges = append(edges, edge)
			}
		}
	}
	if at, found := slices.BinarySearch(edges, limit); !found && limit > 0 && at < len(edges) {
		edges = slices.Insert(edges, at, limit)
	}
	last, _ := slices.BinarySearch(edges, maxPeak)
	return edges[:last+1]
}
