package policy

import (
	"slices"
	"time"
)

// compilePreflights builds the bucket that bounds the CORS preflights of one address, which most other buckets do not
// charge.
func (c *compiler) compilePreflights() error {
	const minLimit, timesBase = 1200, 20
	limit := &LimitSpec{Details: &LimitDetails{TimesBase: new(float64(timesBase)), AtLeast: minLimit}}
	quotaSpec := QuotaSpec{limit: limit, base: LimitSpec{Number: c.spec.Base}}
	c.Preflights = &Bucket{
		Index:        len(c.Buckets),
		Name:         "cors_preflights",
		Per:          []Subject{{Field: FieldIP}},
		Window:       time.Minute,
		Algorithm:    Fixed,
		Code:         defaultCode,
		BeforeAuth:   true,
		price:        Price{Cost: 1},
		quotaSpec:    quotaSpec,
		ignoresTiers: true,
		quota:        quotaSpec.quota(nil),
	}
	c.BuiltInBuckets = append(c.BuiltInBuckets, c.Preflights)
	return nil
}

// ChargesPreflights reports whether the bucket charges a CORS preflight that it matches. A preflight never has a
// credential, so it would otherwise spend the anonymous budget on behalf of every signed-in user. The exceptions are a
// bucket that counts every request before authentication, and one that names the verb OPTIONS.
func (b *Bucket) ChargesPreflights() bool {
	namesOptions := func(r Rule) bool { return r.FindCondition(FieldVerb) != nil && r.Allows(FieldVerb, "OPTIONS") }
	return b.BeforeAuth && !b.RefundVerified && !b.CountsCredentials || slices.ContainsFunc(b.Match, namesOptions)
}
