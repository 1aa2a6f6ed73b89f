package policy

import "slices"

// BudgetHeaders are the response headers that tell a caller about its budget.
type BudgetHeaders struct {
	Headers []HeaderTemplate
	// Variables are those that the headers use.
	Variables VariableSet
	// Remaining names the header whose whole value is ${remaining}, if there is one.
	Remaining string
}

var defaultBudgetHeaders = map[string]Scalar{
	"x-ratelimit-limit":     "${limit}",
	"x-ratelimit-remaining": "${remaining}",
	"x-ratelimit-reset":     "${reset}",
}

// ListBudgetHeaderNames returns the sorted names of the policy's and the buckets' budget headers.
func (p *Policy) ListBudgetHeaderNames() (names []string) {
	for _, header := range p.BudgetHeaders.Headers {
		names = append(names, header.Name)
	}
	for _, b := range p.Buckets {
		for _, header := range b.BudgetHeaders.Headers {
			names = append(names, header.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *compiler) compileBudgetHeaders() (err error) {
	specs := c.spec.BudgetHeaders
	if specs == nil {
		specs = defaultBudgetHeaders
	}
	c.BudgetHeaders, err = compileBudgetHeaderSet(Path{"budget_headers"}, specs)
	return err
}

func (*compiler) compileBucketHeaders(at Path, b *Bucket, spec *BucketSpec) (err error) {
	b.BudgetHeaders, err = compileBudgetHeaderSet(at.Key("budget_headers"), spec.BudgetHeaders)
	return err
}

func compileBudgetHeaderSet(at Path, specs map[string]Scalar) (all BudgetHeaders, _ error) {
	for _, name := range sortedKeys(specs) {
		header, err := compileHeader(at.Key(name), name, string(specs[name]), budgetVariables)
		if err != nil {
			return all, err
		}
		for _, segment := range header.Value {
			all.Variables |= 1 << segment.Variable
		}
		if slices.Equal(header.Value, Text{{Variable: VarRemaining}}) {
			all.Remaining = header.Name
		}
		all.Headers = append(all.Headers, header)
	}
	return all, nil
}
