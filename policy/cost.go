package policy

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Price is what a message costs in a bucket.
type Price struct {
	// Cost is the fixed cost. With an Argument, it is the cost of a call that omits the argument.
	Cost uint32
	// Argument is the numeric argument that the cost is proportional to, or nil.
	Argument *Argument
	// Per is the amount of Argument that costs 1.
	Per uint32
}

// CostFor returns the cost of a call whose Argument equals amount. An amount of 0 costs the same as an omitted
// argument, because many servers treat 0 as their default.
func (p *Price) CostFor(amount float64) uint32 {
	if amount == 0 {
		return p.Cost
	}
	return uint32(min(max(math.Ceil(amount/float64(p.Per)), 1), math.MaxUint32))
}

type toolPrice struct {
	tool Pattern
	Price
}

// Price returns the price of one message. tool is empty for any method but tools/call.
func (b *Bucket) Price(tool string) *Price {
	if b.parent != nil {
		return b.parent.Price(tool)
	}
	for i := range b.toolPrices {
		if tool != "" && b.toolPrices[i].tool.Match(tool) {
			return &b.toolPrices[i].Price
		}
	}
	return &b.price
}

// ActualCostSource locates the actual cost of a call in its response. At most one field is set.
type ActualCostSource struct {
	Meta   string // a key of the result's _meta
	Header string // in lower case
}

// DependsOnResponse reports whether a call's final cost depends on the response headers or body, not only the status.
func (b *Bucket) DependsOnResponse() bool {
	return b.RefundErrors || b.ActualCost != ActualCostSource{}
}

// ReadsResponseBody reports whether a call's final cost depends on the response body.
func (b *Bucket) ReadsResponseBody() bool { return b.RefundErrors || b.ActualCost.Meta != "" }

// TracksTasks reports whether a charge must be remembered if its call continues as a task.
func (b *Bucket) TracksTasks() bool {
	return b.DependsOnResponse() || b.Algorithm == InFlight && !b.BeforeAuth
}

// HasBucketFor reports whether some bucket that may match a request to e has a property.
func (p *Policy) HasBucketFor(e *Endpoint, hasProperty func(*Bucket) bool) bool {
	return slices.ContainsFunc(p.Buckets, func(b *Bucket) bool {
		return hasProperty(b) && slices.ContainsFunc(b.Match, func(r Rule) bool { return r.MatchesEndpoint(e) })
	})
}

func (c *bucketCompiler) compileCost(path Path, b *Bucket, spec *BucketSpec) error {
	b.price.Cost = uint32(*cmp.Or(spec.Cost.Each, new(Count(1))))
	for _, tool := range sortBySpecificity(sortedKeys(spec.Cost.PerTool)) {
		price, err := c.compilePrice(path.Key("cost", tool), spec.Cost.PerTool[tool])
		if err != nil {
			return err
		}
		b.toolPrices = append(b.toolPrices, toolPrice{tool: NewPattern(tool), Price: price})
	}
	return nil
}

func (c *bucketCompiler) compilePrice(path Path, spec PriceSpec) (Price, error) {
	details := spec.Details
	if details == nil {
		return Price{Cost: uint32(spec.Cost)}, nil
	}
	per := *cmp.Or(details.Per, new(Count(1)))
	if per == 0 {
		return Price{}, path.Key("per").errorf("expected a whole number from 1 to %d, not 0", MaxCount)
	}
	argument, err := c.resolveArgument(path.Key("argument"), strings.TrimPrefix(details.Argument, argumentPrefix))
	return Price{Cost: uint32(*cmp.Or(details.Default, new(Count(1)))), Argument: argument, Per: uint32(per)}, err
}

// sortBySpecificity sorts patterns in place: by descending literal length, then by ascending wildcard count.
func sortBySpecificity(patterns []string) []string {
	literal := func(pattern string) int { return len(pattern) - strings.Count(pattern, "*") }
	slices.SortStableFunc(patterns, func(x, y string) int { return cmp.Or(literal(y)-literal(x), len(x)-len(y)) })
	return patterns
}

func (*bucketCompiler) compileActualCost(path Path, b *Bucket, spec *BucketSpec) error {
	source := spec.ActualCost
	path = path.Key("actual_cost")
	switch {
	case source == nil:
		return nil
	case (source.Meta == "") == (source.Header == ""):
		return path.errorf(`give exactly one of the keys "meta" and "header"`)
	case source.Header != "" && !isHeaderName(source.Header):
		return path.Key("header").errorf("%s is not the name of a header", quote(source.Header))
	case b.Algorithm == InFlight:
		return path.errorf("an in_flight bucket releases each permit when its call ends")
	case b.BeforeAuth:
		return path.errorf("the cost is in the response, and %s", beforeAuthHasNoBody)
	}
	b.ActualCost = ActualCostSource{Meta: source.Meta, Header: strings.ToLower(source.Header)}
	return nil
}

// ActualCostKeys lists the _meta keys that carry an actual cost.
func (p *Policy) ActualCostKeys() (keys []string) {
	for _, b := range p.Buckets {
		if b.ActualCost.Meta != "" {
			keys = append(keys, b.ActualCost.Meta)
		}
	}
	return keys
}
