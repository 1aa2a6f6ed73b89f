package policyformat

import "github.com/mcplimit/mcplimit/policy"

// QuotaJSON is a quota in --json output. Limit and Burst are nil if it is unlimited.
type QuotaJSON struct {
	Limit *uint32 `json:"limit"`
	Burst *uint32 `json:"burst"`
	From  string  `json:"limit_from,omitempty"`
}

// BucketJSON has the fields of a bucket that `check --json` and `explain --json` share.
type BucketJSON struct {
	Name       string           `json:"name"`
	Window     string           `json:"window,omitempty"`
	Algorithm  policy.Algorithm `json:"algorithm"`
	Per        []string         `json:"per"`
	Global     bool             `json:"global"`
	Shadow     bool             `json:"shadow"`
	BeforeAuth bool             `json:"before_auth"`
}

// NewBucketJSON converts a bucket.
func NewBucketJSON(b *policy.Bucket) BucketJSON {
	result := BucketJSON{
		Name: b.Name, Algorithm: b.Algorithm, Per: []string{},
		Global: b.IsGlobal(), Shadow: b.Shadow, BeforeAuth: b.BeforeAuth,
	}
	if !b.RenewsPermits {
		result.Window = formatWindowNotation(b)
	}
	for _, subject := range b.Per {
		result.Per = append(result.Per, subject.String())
	}
	return result
}

// NewQuotaJSON converts a quota. It leaves From empty.
func NewQuotaJSON(quota policy.Quota) QuotaJSON {
	if quota.Unlimited {
		return QuotaJSON{}
	}
	return QuotaJSON{Limit: &quota.Limit, Burst: &quota.Burst}
}
