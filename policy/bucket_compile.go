package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// perFields are the built-in fields that a bucket can count per.
var perFields = []string{"ip", "site", "endpoint", "method", "tool", "prompt", "resource"}

// defaultCode is the code in the rejections of a bucket that sets none.
const defaultCode = "rate_limited"

// beforeAuthHasNoBody is the end of the error message for a before_auth bucket that depends on a body.
const beforeAuthHasNoBody = "a before_auth bucket is charged on the headers"

// bucketCompiler compiles the entries of buckets.
type bucketCompiler struct {
	*resolver
	presetBuckets *object // the buckets as the preset has them
	userBuckets   *object // the buckets as the user wrote them
}

func (c *compiler) compileBuckets() error {
	for _, name := range sortedKeys(c.spec.Buckets) {
		spec := c.spec.Buckets[name]
		if isDisabled(spec.Enabled) {
			continue
		}
		path := Path{"buckets", name}
		bucket, err := c.buckets.compileBucket(path, name, &spec)
		if err != nil {
			return err
		}
		if err := c.compileBucketHeaders(path, bucket, &spec); err != nil {
			return err
		}
		c.Buckets = append(c.Buckets, bucket)
	}
	return nil
}

func (c *bucketCompiler) compileBucket(path Path, name string, spec *BucketSpec) (*Bucket, error) {
	if err := checkName(path, name); err != nil {
		return nil, err
	}
	b := &Bucket{
		Index:          len(c.policy.Buckets),
		Name:           name,
		Algorithm:      cmp.Or(spec.Algorithm, Fixed),
		Code:           cmp.Or(spec.Code, defaultCode),
		Shadow:         spec.Shadow,
		BeforeAuth:     spec.BeforeAuth,
		RefundVerified: spec.RefundVerified,
	}
	steps := []func(Path, *Bucket, *BucketSpec) error{
		c.compileWindow, c.compileQuota, c.compileCost, c.compileActualCost, c.compileMatchRules, c.compilePer,
		c.checkSatisfiable, c.compileScope, c.compileRefund, c.compileCount, c.compilePerAddress,
	}
	for _, step := range steps {
		if err := step(path, b, spec); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (*bucketCompiler) compileWindow(path Path, b *Bucket, spec *BucketSpec) (err error) {
	const maxDuration = 31 * day
	b.RenewsPermits = b.Algorithm == InFlight && spec.Window == ""
	if spec.Window != CalendarMonth && strings.Contains(strings.ToLower(spec.Window), "mo") {
		return path.Key("window").errorf("the only window in months is %s, not %s", CalendarMonth, quote(spec.Window))
	}
	if spec.Window != CalendarMonth {
		b.Window, err = ParseDuration(path.Key("window"), cmp.Or(spec.Window, "1m"), time.Second, maxDuration)
		return err
	}
	if b.Algorithm != Fixed {
		return path.Key("window").errorf("only the algorithm fixed counts calendar months; use that, or 30d")
	}
	b.Monthly = true
	b.Window = maxDuration
	return nil
}

func (c *bucketCompiler) compileQuota(path Path, b *Bucket, spec *BucketSpec) error {
	if spec.Limit == nil {
		return c.missingLimitError(path, b.Name)
	}
	err := cmp.Or(c.compileLimit(path.Key("limit"), spec.Limit), b.checkBurst(path.Key("burst"), spec.Burst))
	if err != nil {
		return err
	}
	b.quotaSpec = QuotaSpec{limit: spec.Limit, burst: spec.Burst, base: LimitSpec{Number: Count(c.policy.Base)}}
	b.quota = b.quotaSpec.quota(nil)
	return b.checkRefill(path.Key("burst"), nil)
}

// missingLimitError reports a bucket with no limit. If name is within two edits of a preset's bucket, the user
// probably meant to modify that bucket, so the error suggests it.
func (c *bucketCompiler) missingLimitError(path Path, name string) error {
	suggestion, distance := findNearest(name, c.presetBuckets.keys)
	if suggestion != "" && suggestion != name && distance <= 2 {
		return path.errorf(`the key "limit" is missing; did you mean the preset's bucket %s?`, quote(suggestion))
	}
	return path.errorf(`the key "limit" is missing`)
}

// compileMatchRules compiles match and unless, which select the calls that spend from the bucket.
func (c *bucketCompiler) compileMatchRules(path Path, b *Bucket, spec *BucketSpec) error {
	if b.RefundVerified && !b.BeforeAuth {
		return path.Key("refund_verified").errorf("only a before_auth bucket is refunded")
	}
	var noBodyReason string
	if b.BeforeAuth {
		noBodyReason = beforeAuthHasNoBody
	}
	if spec.Match == nil {
		spec.Match = []MatchSpec{{}} // one rule with no conditions, which matches every call
	}
	match, err := c.compileMatch(path.Key("match"), spec.Match, noBodyReason)
	if err != nil {
		return err
	}
	unless, err := c.compileMatch(path.Key("unless"), spec.Unless, noBodyReason)
	if err != nil {
		return err
	}
	b.Match = match
	b.Unless = unless
	return nil
}

func (c *bucketCompiler) compilePer(path Path, b *Bucket, spec *BucketSpec) error {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(spec.Per))) {
		perPath := path.Key("per").Item(slices.Index(spec.Per, name), len(spec.Per))
		subject, err := c.resolveSubject(perPath, name, perFields)
		if err != nil {
			return err
		}
		if b.BeforeAuth && subject.Field.FromBody() {
			return perPath.errorf("%s is in the body, and %s", name, beforeAuthHasNoBody)
		}
		b.Per = append(b.Per, subject)
	}
	b.UnboundedCardinality = slices.ContainsFunc(b.Per, c.hasUnboundedCardinality)
	b.SharingRank = computeSharingRank(b.Per)
	return nil
}

// computeSharingRank ranks per-caller counters below all others. Within each group, more subjects rank lower.
func computeSharingRank(per []Subject) int {
	const individualRank = -100 // larger in magnitude than any len(per)
	if slices.ContainsFunc(per, func(s Subject) bool { return s.Identity != nil && s.Identity.isIndividual() }) {
		return individualRank - len(per)
	}
	return -len(per)
}

// hasUnboundedCardinality reports whether one caller can give subject any number of values.
func (c *bucketCompiler) hasUnboundedCardinality(subject Subject) bool {
	return subject.Field.FromBody() ||
		subject.Field == FieldSite && slices.ContainsFunc(c.policy.Routes, (*Route).hasSiteSegment)
}

// checkSatisfiable rejects a bucket whose match rules or per-tool costs can never apply.
func (c *bucketCompiler) checkSatisfiable(path Path, b *Bucket, _ *BucketSpec) error {
	if b.BeforeAuth && len(b.toolPrices) > 0 {
		return path.Key("cost").errorf("the tool is in the body, and %s", beforeAuthHasNoBody)
	}
	if reason := c.policy.ExplainNeverMatches(b.Match, b.Unless); reason != "" && !c.hasPresetMatchRules(b.Name) {
		return path.Key("match").errorf("the bucket can never match: %s", reason)
	}
	return nil
}

// hasPresetMatchRules reports whether a bucket comes from the preset, with its match and unless unchanged.
// Such a bucket may match nothing, which is the case while its endpoints have no paths.
func (c *bucketCompiler) hasPresetMatchRules(name string) bool {
	const matchRulesPath = "[match,unless]" // the gjson path of both values as one list
	merged := c.policy.MergedJSON.Get("buckets." + name).Get(matchRulesPath)
	inPreset := c.presetBuckets.values[name].Get(matchRulesPath)
	return c.presetBuckets.has(name) && fingerprint(merged) == fingerprint(inPreset)
}

func (c *bucketCompiler) compileScope(path Path, b *Bucket, spec *BucketSpec) error {
	if spec.Scope != ScopeGlobal {
		return nil
	}
	var windows []string
	for _, unit := range RLSUnits {
		windows = append(windows, FormatDuration(unit.Window))
		if unit.Window == b.Window || b.Monthly && unit.Name == monthUnit {
			b.RLSUnit = unit.Name
		}
	}
	switch {
	case b.Algorithm != Fixed:
		return path.Key("algorithm").errorf(
			"the rate limit service cannot count %s; a global bucket must be fixed", b.Algorithm)
	case b.RLSUnit == "":
		return path.Key("window").errorf(
			"the rate limit service cannot count %s; a global bucket's window is %s",
			quote(spec.Window), JoinAlternatives(append(windows, CalendarMonth)))
	case b.RefundVerified:
		return path.Key("scope").errorf(
			"the rate limit service has no refunds; set refund_verified: false, or keep the bucket local")
	case c.policy.Global == nil:
		return path.Key("scope").errorf(
			"a global bucket needs the service's cluster: add global: {cluster: NAME} and a secret")
	}
	return nil
}

// compileRefund refunds unserved calls by default if the window is an hour or more, so that an outage consumes no
// quota. A shorter window keeps its charges so that retries stay limited, and a before_auth bucket keeps them
// because it counts failed attempts.
func (*bucketCompiler) compileRefund(path Path, b *Bucket, spec *BucketSpec) error {
	if b.Algorithm == InFlight {
		if spec.Refund != "" {
			return path.Key("refund").errorf("an in_flight bucket releases each permit when its call ends")
		}
		return nil
	}
	refundsByDefault := b.Window >= time.Hour && !b.BeforeAuth
	if spec.Refund == RefundErrors && b.BeforeAuth {
		return path.Key("refund").errorf("an error is in the response body, and %s", beforeAuthHasNoBody)
	}
	b.RefundErrors = spec.Refund == RefundErrors
	b.RefundUnserved = b.RefundErrors || spec.Refund == RefundUnserved || spec.Refund == "" && refundsByDefault
	b.RefundInterim = b.IsQuota() && spec.Refund != RefundNever
	return nil
}

func (c *bucketCompiler) compileCount(path Path, b *Bucket, spec *BucketSpec) error {
	if spec.Count == CountCredentials && !b.BeforeAuth && !c.ignoreInherited(b.Name, "count") {
		return path.Key("count").errorf("only a before_auth bucket counts credentials")
	}
	b.CountsCredentials = spec.Count == CountCredentials && b.BeforeAuth
	return nil
}

// ignoreInherited handles a key that does not apply to the bucket. If the user wrote the key, it returns false.
// Otherwise the key comes from the preset, and an error would not help the user. It is then added to
// IgnoredKeys.
func (c *bucketCompiler) ignoreInherited(bucket, key string) (ignored bool) {
	if c.userBuckets.values[bucket].Get(key).Exists() {
		return false
	}
	c.policy.IgnoredKeys = append(c.policy.IgnoredKeys, Path{"buckets", bucket, key})
	return true
}
