package explain

import (
	"io"

	"github.com/mcplimit/mcplimit/internal/cli/output"
	"github.com/mcplimit/mcplimit/internal/cli/policyformat"
)

// These types are the output of `explain --json`. docs/reference/command.md documents their keys, which are stable.

type explanationJSON struct {
	Endpoint   *string      `json:"endpoint"`
	Site       string       `json:"site,omitempty"`
	Identities []Caller     `json:"identities"`
	Tiers      []string     `json:"tiers"`
	Overrides  []string     `json:"overrides"`
	Messages   []Message    `json:"messages"`
	Buckets    []chargeJSON `json:"buckets"`
	Rejected   bool         `json:"refused"`
	First      outcomeJSON  `json:"first"`
	// AdmittedCount is null if no enforced bucket limits the request.
	AdmittedCount *uint32      `json:"admits"`
	Next          *outcomeJSON `json:"next"`
	Notes         []string     `json:"notes"`
}

type chargeJSON struct {
	policyformat.BucketJSON
	policyformat.QuotaJSON
	Cost          uint32 `json:"cost"`
	UntilAccepted bool   `json:"until_accepted"`
}

type outcomeJSON struct {
	Log   string     `json:"log"`
	Reply *replyJSON `json:"reply"`
}

type replyJSON struct {
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
}

// PrintJSON prints an explanation and its notes as one JSON object.
func PrintJSON(w io.Writer, e *Explanation, notes []string) error {
	result := explanationJSON{
		Site: e.Site, Identities: output.EmptyIfNil(e.Callers),
		Tiers: output.EmptyIfNil(e.Tiers), Overrides: output.EmptyIfNil(e.Overrides),
		Messages: output.EmptyIfNil(e.Messages), Buckets: []chargeJSON{}, First: newOutcomeJSON(e.First),
		Rejected: e.Rejected, Notes: output.EmptyIfNil(notes),
	}
	if e.Endpoint != nil {
		result.Endpoint = &e.Endpoint.Name
	}
	for _, charge := range e.Charges {
		bucket := chargeJSON{
			policyformat.NewBucketJSON(charge.Bucket), policyformat.NewQuotaJSON(charge.Quota),
			charge.Cost, charge.UntilAccepted,
		}
		result.Buckets = append(result.Buckets, bucket)
	}
	if e.Rejected || e.Next != nil {
		result.AdmittedCount = &e.AdmittedCount
	}
	if e.Next != nil {
		result.Next = new(newOutcomeJSON(*e.Next))
	}
	return output.PrintJSON(w, result)
}

func newOutcomeJSON(r Result) outcomeJSON {
	result := outcomeJSON{Log: r.Log}
	if r.Reply != nil {
		result.Reply = &replyJSON{Status: r.Reply.Status, Headers: map[string]string{}, Body: r.Reply.Body}
		for _, header := range r.Reply.Headers {
			result.Reply.Headers[header[0]] = header[1]
		}
	}
	return result
}
