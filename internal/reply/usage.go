package reply

import (
	"strconv"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/policy"
	"github.com/mcplimit/mcplimit/policy/httpstatus"
)

// Usage is the status of a caller's counters. Its names come from the policy, so none needs escaping.
type Usage struct {
	Tier    string // empty: none
	Buckets []BucketUsage
}

// BucketUsage is the caller's counter in one bucket. The times are zero where they do not apply.
type BucketUsage struct {
	Name      string
	Quota     policy.Quota
	Remaining uint32
	Window    time.Duration
	ResetsAt  time.Time
}

const null = "null"

// Render builds the response of a usage endpoint. origin is set if the policy lets that page read it.
func (u *Usage) Render(p *policy.Policy, origin string) *Response {
	tier := null
	if u.Tier != "" {
		tier = `"` + u.Tier + `"`
	}
	buckets := make([]string, len(u.Buckets))
	for i := range u.Buckets {
		buckets[i] = u.Buckets[i].formatJSON()
	}
	response := &Response{
		Status: httpstatus.OK,
		// A shared cache must not show one caller's usage to another.
		Headers: Headers{{"content-type", "application/json"}, {"cache-control", "no-store"}},
		Body:    []byte(`{"tier":` + tier + `,"buckets":[` + strings.Join(buckets, ",") + "]}\n"),
	}
	response.Headers = append(response.Headers, RenderCORS(p, origin, nil)...)
	return response
}

func (b *BucketUsage) formatJSON() string {
	formatCount := func(n uint32) string {
		if b.Quota.Unlimited {
			return null
		}
		return strconv.Itoa(int(n))
	}
	window := null
	if b.Window > 0 {
		window = strconv.FormatInt(ceilSeconds(b.Window), 10)
	}
	resetsAt := null
	if !b.ResetsAt.IsZero() {
		resetsAt = `"` + b.ResetsAt.UTC().Format(time.RFC3339) + `"`
	}
	return `{"name":"` + b.Name +
		`","limit":` + formatCount(b.Quota.Limit) +
		`,"used":` + formatCount(b.Quota.Burst-b.Remaining) +
		`,"remaining":` + formatCount(b.Remaining) +
		`,"window":` + window +
		`,"resets_at":` + resetsAt + "}"
}
