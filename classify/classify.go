// Package classify determines a request's endpoint and site, its caller and tier, and the buckets and counters that
// each of its messages is charged to.
//
// Servers can interpret some requests in more than one way, as when one carries two credentials. Each interpretation is
// a candidate, and each candidate is classified and charged.
package classify

import (
	"slices"
	"time"

	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

// Classifier applies one policy on one worker. It is not safe for concurrent use.
type Classifier struct {
	// Policy is the policy that was given to New. It must not be changed.
	Policy *policy.Policy

	hasher Hasher
	// usages holds the stage's usage of each identity, in the order of policy.Identities.
	usages []identityUsage
	// The next four hold an index for each endpoint.
	attemptBuckets, callBuckets []*index[*policy.Bucket]
	tiers, overrides            []*index[*policy.Tier]
	projection                  *jsonrpc.Projection
	now                         func() time.Time
	// beforeAuth is true if the stage runs before the auth filter.
	beforeAuth bool
	// takesClaims is true if some bucket counts per an identity that has a claims source.
	takesClaims bool
	// metadataChecksToSkip is how many more requests are assumed to have metadata; see mayHaveMetadata.
	metadataChecksToSkip int

	// Scratch space.
	path, hostOrQuery segments
	texts             []string
	addressTexts      []string
}

// identityUsage is how a stage uses an identity.
type identityUsage struct {
	read     bool // the stage looks for it in requests
	matched  bool // its text must be kept, for a match, a limit or the log
	labelled bool // some match names a value by its label
	counted  bool // some bucket has a counter for each value
	// needsExactValue is true if the value is counted, matched or logged, so that rounding it would merge callers.
	needsExactValue bool
	// blocksCredentials is true if some condition on the identity has BlocksCredentials.
	blocksCredentials bool
	// authenticates is true if a verified value of the identity makes the whole call verified.
	authenticates bool
	// onlyCredential is true if the stage runs before the auth filter and needs only the credential. It then reads no
	// claims.
	onlyCredential bool
}

// New returns a classifier for the policy's stage. It needs SetKeys and SetClock before it can identify anyone.
func New(p *policy.Policy) *Classifier {
	c := &Classifier{
		Policy:     p,
		usages:     make([]identityUsage, len(p.Identities)),
		beforeAuth: p.Stage == policy.StageBeforeAuth,
	}
	var attempts, calls []*policy.Bucket
	for _, bucket := range p.Buckets {
		switch {
		case bucket.BeforeAuth && p.Stage != policy.StageAfterAuth:
			attempts = append(attempts, bucket)
		case !bucket.BeforeAuth && !c.beforeAuth:
			calls = append(calls, bucket)
		}
	}
	c.projection = newProjection(p)
	c.markCounted()
	c.markExactValues()
	c.markReads(slices.Concat(attempts, calls))
	bucketMatch := func(b *policy.Bucket) policy.Match { return b.Match }
	c.attemptBuckets = newEndpointIndexes(p.Endpoints, attempts, bucketMatch)
	c.callBuckets = newEndpointIndexes(p.Endpoints, calls, bucketMatch)
	tierMatch := func(t *policy.Tier) policy.Match { return t.Match }
	c.tiers = newEndpointIndexes(p.Endpoints, p.Tiers, tierMatch)
	c.overrides = newEndpointIndexes(p.Endpoints, p.Overrides, tierMatch)
	return c
}

// markCounted marks the identities that buckets count per, and those that authenticate a call.
func (c *Classifier) markCounted() {
	var counted []*policy.Identity
	for _, bucket := range c.Policy.Buckets {
		for _, subject := range bucket.Per {
			if subject.Identity != nil {
				counted = append(counted, subject.Identity)
			}
		}
	}
	caller := c.Policy.Identity(policy.Caller)
	if len(counted) == 0 && caller != nil {
		counted = append(counted, caller)
	}
	for _, identity := range counted {
		c.usages[identity.Index].counted = true
		c.takesClaims = c.takesClaims || identity.TakesClaims()
	}
	// Only a verified value of an identity that also has a credential source shows that the credential was checked.
	// Another identity, such as one that trusts a session header, does not.
	lacksCredentials := func(id *policy.Identity) bool { return !id.TakesCredentials() }
	authenticating := slices.DeleteFunc(slices.Clone(counted), lacksCredentials)
	switch {
	case len(authenticating) > 0:
	case caller != nil && caller.TakesCredentials() && c.anyBucket(usesCredentialStatus):
		authenticating = []*policy.Identity{caller}
	default:
		authenticating = counted
	}
	for _, identity := range authenticating {
		c.usages[identity.Index].authenticates = true
	}
}

// markExactValues sets needsExactValue. It skips shadow buckets, which must cause no rejection.
func (c *Classifier) markExactValues() {
	identities := slices.Clone(c.Policy.LoggedIdentities)
	var rules policy.Match
	for _, tier := range slices.Concat(c.Policy.Tiers, c.Policy.Overrides) {
		rules = append(rules, tier.Match...)
	}
	for _, bucket := range c.Policy.Buckets {
		if bucket.Shadow {
			continue
		}
		rules = append(append(rules, bucket.Match...), bucket.Unless...)
		for _, subject := range bucket.Per {
			identities = append(identities, subject.Identity)
		}
	}
	for _, condition := range slices.Concat(rules...) {
		identities = append(identities, condition.Identity)
	}
	for _, identity := range identities {
		if identity != nil {
			c.usages[identity.Index].needsExactValue = true
		}
	}
}

// usesCredentialStatus reports whether a bucket's charges depend on the request's credential status.
func usesCredentialStatus(b *policy.Bucket) bool { return b.RefundVerified || b.CountsCredentials }

func (c *Classifier) anyBucket(test func(*policy.Bucket) bool) bool {
	return slices.ContainsFunc(c.Policy.Buckets, test)
}

// markReads marks the identities that the stage must read, given the buckets that it runs.
func (c *Classifier) markReads(buckets []*policy.Bucket) {
	for _, bucket := range buckets {
		c.markMatched(slices.Concat(bucket.Match, bucket.Unless))
		for _, subject := range bucket.Per {
			c.markRead(subject.Identity)
		}
	}
	for _, tier := range slices.Concat(c.Policy.Tiers, c.Policy.Overrides) {
		c.markMatched(tier.Match)
	}
	for _, identity := range slices.Concat(c.Policy.LimitSources, c.Policy.LoggedIdentities) {
		c.usages[identity.Index].read = true
		c.usages[identity.Index].matched = true
	}
	needsCredential := slices.ContainsFunc(buckets, func(b *policy.Bucket) bool { return b.CountsCredentials })
	if !c.beforeAuth {
		needsCredential = c.anyBucket(usesCredentialStatus)
		for _, endpoint := range c.Policy.Endpoints {
			c.markRead(endpoint.Require)
		}
	}
	for i := range c.usages {
		if usage := &c.usages[i]; needsCredential && usage.authenticates {
			usage.onlyCredential = c.beforeAuth && !usage.read
			usage.read = true
		}
	}
}

func (c *Classifier) markRead(identity *policy.Identity) {
	if identity != nil {
		c.usages[identity.Index].read = true
	}
}

func (c *Classifier) markMatched(match policy.Match) {
	for _, condition := range slices.Concat(match...) {
		if condition.Identity != nil {
			c.markRead(condition.Identity)
			usage := &c.usages[condition.Identity.Index]
			usage.matched = true
			usage.labelled = usage.labelled || slices.ContainsFunc(condition.Patterns, isLabel)
			usage.blocksCredentials = usage.blocksCredentials || condition.BlocksCredentials
		}
		for _, identity := range condition.Present {
			c.markRead(identity)
		}
	}
}

func isLabel(p policy.Pattern) bool { return policy.IsLabel(p.Text) }

// ReadsIdentity reports whether the stage looks for the identity in requests.
func (c *Classifier) ReadsIdentity(identity *policy.Identity) bool {
	return c.usages[identity.Index].read
}

// TakesClaims reports whether the policy distinguishes callers by the claims of their verified tokens.
func (c *Classifier) TakesClaims() bool { return c.takesClaims }
