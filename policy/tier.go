package policy

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// Tier overrides limits for the callers that it matches. An entry of overrides is also a Tier, and is applied on
// top of the caller's tier.
type Tier struct {
	Name  string // as written, or else its 1-based index
	Match Match
	Until time.Time // zero: no expiry

	base           *LimitSpec
	limits, bursts map[*Bucket]*LimitSpec
	defaultLimit   *LimitSpec // for the buckets that limits does not name
}

// blocks reports whether the tier has "*": 0 or base: 0. An override cannot raise the limits of 0 in such a tier. Any
// other limit of 0 is a feature that a plan lacks, which an override can grant.
func (t *Tier) blocks() bool { return t.defaultLimit.isZero() || t.base.isZero() }

// markCredentialBlocks sets Condition.BlocksCredentials. It does so only if all of the tier's limits are 0, because a
// verified caller can add any credential to a request, and could otherwise choose its tier.
func (t *Tier) markCredentialBlocks() {
	blocksEveryCall := t.defaultLimit.isZero()
	for _, limit := range t.limits {
		blocksEveryCall = blocksEveryCall && limit.isZero()
	}
	for _, rule := range t.Match {
		for i := range rule {
			rule[i].BlocksCredentials = blocksEveryCall && rule[i].Identity != nil &&
				slices.ContainsFunc(rule[i].Patterns, Pattern.isCredentialLabel)
		}
	}
}

// tierCompiler compiles the entries of tiers and overrides.
type tierCompiler struct{ *resolver }

func (c *compiler) compileTiers() (err error) {
	tiers := &tierCompiler{c.resolver}
	c.Tiers, err = tiers.compileTierList("tier", c.spec.Tiers)
	if err != nil {
		return err
	}
	c.Overrides, err = tiers.compileTierList("override", c.spec.Overrides)
	return err
}

// compileTierList compiles tiers or overrides. noun is "tier" or "override".
func (c *tierCompiler) compileTierList(noun string, specs []TierSpec) (tiers []*Tier, _ error) {
	for i := range specs {
		spec := &specs[i]
		path := Path{noun + "s", strconv.Itoa(i)}
		tier := &Tier{Name: cmp.Or(spec.Name, strconv.Itoa(i+1)), base: spec.Base}
		if err := c.compileTierMatch(path.Key("match"), noun, tier, spec); err != nil {
			return nil, err
		}
		steps := []func(Path, *Tier, *TierSpec) error{c.compileTierLimits, c.compileTierBursts, compileUntil}
		for _, step := range steps {
			if err := step(path, tier, spec); err != nil {
				return nil, err
			}
		}
		if err := checkName(path.Key("name"), tier.Name); err != nil {
			return nil, err
		}
		tier.markCredentialBlocks()
		tiers = append(tiers, tier)
	}
	return tiers, nil
}

func (c *tierCompiler) compileTierMatch(path Path, noun string, tier *Tier, spec *TierSpec) (err error) {
	const noBodyReason = "a tier is chosen on the headers; give those calls a bucket of their own"
	tier.Match, err = c.compileMatch(path, spec.Match, noBodyReason)
	if err != nil {
		return err
	}
	if reason := c.policy.ExplainNeverMatches(tier.Match, nil); reason != "" {
		return path.errorf("the %s can never match: %s", noun, reason)
	}
	return nil
}

func (c *tierCompiler) compileTierLimits(path Path, tier *Tier, spec *TierSpec) error {
	tier.limits = map[*Bucket]*LimitSpec{}
	for _, name := range sortedKeys(spec.Limits) {
		limit := new(spec.Limits[name])
		limitPath := path.Key("limits", name)
		if err := c.compileLimit(limitPath, limit); err != nil {
			return err
		}
		switch bucket := c.policy.Bucket(name); {
		case bucket != nil:
			tier.limits[bucket] = limit
		case name == "*":
			tier.defaultLimit = limit
		default:
			return limitPath.unknownValueError("bucket", name, c.bucketNames())
		}
	}
	return checkAmount(path.Key("base"), spec.Base)
}

func (c *tierCompiler) compileTierBursts(path Path, tier *Tier, spec *TierSpec) error {
	if len(spec.Burst) > 0 {
		tier.bursts = map[*Bucket]*LimitSpec{}
	}
	for _, name := range sortedKeys(spec.Burst) {
		bucket := c.policy.Bucket(name)
		if bucket == nil {
			return path.Key("burst", name).unknownValueError("bucket", name, c.bucketNames())
		}
		tier.bursts[bucket] = new(spec.Burst[name])
		if err := bucket.checkBurst(path.Key("burst", name), tier.bursts[bucket]); err != nil {
			return err
		}
	}
	for _, bucket := range c.policy.Buckets {
		if err := bucket.checkRefill(path, tier); err != nil {
			return err
		}
	}
	return nil
}

func compileUntil(path Path, tier *Tier, spec *TierSpec) error {
	if spec.Until == "" {
		return nil
	}
	until, ok := ParseTime(spec.Until)
	if !ok {
		return path.Key("until").errorf(
			"expected a time such as 2027-02-01T00:00:00Z, or a date such as 2027-02-01, not %s", quote(spec.Until))
	}
	tier.Until = until
	return nil
}
