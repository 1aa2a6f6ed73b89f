package policytest

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// An expectation is a case's assertions on one request. The first is on the verdict.
type expectation []assertion

// An assertion compares one field of an outcome. An absent value is "", in expected and from getActual.
type assertion struct {
	field     string
	line      int
	expected  string
	getActual func(*outcome) string
	matches   func(got, expected string) bool
}

func equalText(got, expected string) bool { return got == expected }

func equalJSON(got, expected string) bool {
	return reflect.DeepEqual(gjson.Parse(got).Value(), gjson.Parse(expected).Value())
}

const containsPrefix = "text that contains "

func containsText(got, expected string) bool {
	return strings.Contains(gjson.Parse(got).Str, strings.TrimPrefix(expected, containsPrefix))
}

func readExpectation(v value, p *policy.Policy) expectation {
	if !v.isSet() {
		return nil
	}
	f := readExpectationFields(v)
	if !f["verdict"].isSet() {
		v.failf("the key \"verdict\" is missing")
		return nil
	}
	e := expectation{{
		field: "verdict", line: f["verdict"].line, expected: f["verdict"].readEnum("verdict", listVerdicts()),
		getActual: func(o *outcome) string { return string(o.getVerdict()) }, matches: equalText,
	}}
	// A name that the policy lacks is never logged, so it is a validation error, with a suggestion.
	e.addName(f["bucket"], telemetry.KeyBucket, listBucketNames(p))
	e.addName(f["tier"], telemetry.KeyTier, listTierNames(p.Tiers))
	e.addName(f["override"], telemetry.KeyOverride, listTierNames(p.Overrides))
	e.add("cause", f["cause"], value.readText, newLogFieldGetter(telemetry.KeyCause))
	e.add("status", f["status"], newRangeReader(200, 599), (*outcome).getStatus)
	e.add("retry_after", f["retry_after"], newRangeReader(0, policy.MaxCount), newHeaderGetter("retry-after"))
	e.addSpends(f["spends"], p)
	e.addHeaders(f["headers"].readMap())
	e.addLog(f["log"].readMap())
	e.addBody(f["body"].readMap())
	return e
}

// readExpectationFields reads the long form, or a short one such as "refused by daily".
func readExpectationFields(v value) fields {
	if v.node.Kind == yaml.MappingNode {
		return v.readFields("verdict", "bucket", "tier", "override", "cause", "status", "retry_after", "spends",
			"headers", "log", "body")
	}
	word := func(key, text string) value {
		return v.document.newValue(&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}, key, v.line)
	}
	verdict, bucket, hasBucket := strings.Cut(v.readText(), " by ")
	f := fields{"verdict": word(v.key, verdict)}
	if hasBucket {
		f["bucket"] = word("bucket", bucket)
	}
	return f
}

// add asserts that field has the text that read returns for v or, if v is null, that field is absent.
func (e *expectation) add(field string, v value, read func(value) string, got func(*outcome) string) {
	if !v.isSet() {
		return
	}
	expected := ""
	if !expectsAbsence(v) {
		expected = read(v)
	}
	*e = append(*e, assertion{field, v.line, expected, got, equalText})
}

// expectsAbsence reports whether v is null. An empty value is an error, since it is probably an omission.
func expectsAbsence(v value) bool {
	if v.isNull() && v.node.Value == "" {
		v.failf("the value is missing; to expect that there is none, write null")
	}
	return v.isNull()
}

func newRangeReader(minValue, maxValue int) func(value) string {
	return func(v value) string { return strconv.Itoa(v.readInt(minValue, maxValue)) }
}

func (e *expectation) addName(v value, logKey string, names []string) {
	e.add(v.key, v, func(v value) string { return v.readEnum(v.key, names) }, newLogFieldGetter(logKey))
}

func (e *expectation) addSpends(v value, p *policy.Policy) {
	if v.isSet() && v.node.Kind == yaml.MappingNode {
		e.addSpentAmounts(v, p)
		return
	}
	read := func(v value) string {
		var names []string
		for _, item := range v.readList() {
			names = append(names, item.readEnum("bucket", listBucketNames(p)))
		}
		slices.Sort(names)
		return strings.Join(names, ", ")
	}
	e.add("spends", v, read, func(o *outcome) string { return strings.Join(o.spends, ", ") })
}

// addSpentAmounts asserts the final charge in each quota that v names.
func (e *expectation) addSpentAmounts(v value, p *policy.Policy) {
	amounts := v.readMap()
	if len(amounts) == 0 {
		v.failf("expected a list of buckets, or a map with the amount in at least one bucket")
	}
	for _, name := range amounts.sortedKeys() {
		amount := amounts[name]
		switch {
		case !slices.Contains(listBucketNames(p), name):
			amount.failf("%s", policy.FormatUnknown("bucket", name, listBucketNames(p)))
		case !slices.ContainsFunc(p.Buckets, func(b *policy.Bucket) bool { return b.Name == name && b.IsQuota() }):
			amount.failf("%s has no final charge; only a bucket of the policy with a window over a minute has one, "+
				"unless it is in_flight or before_auth", name)
		}
		expected := newRangeReader(-policy.MaxCount, policy.MaxCount)(amount)
		*e = append(*e, assertion{"spends." + name, amount.line, expected, newFinalChargeGetter(name), equalText})
	}
}

func (e *expectation) addHeaders(headers fields) {
	for _, name := range headers.sortedKeys() {
		e.add("headers."+name, headers[name], value.readText, newHeaderGetter(name))
	}
}

func (e *expectation) addLog(log fields) {
	for _, name := range log.sortedKeys() {
		// A misspelled field is always absent, so null would always pass.
		if log[name].isNull() {
			log[name].failf("a field of the log needs a value")
		}
		e.add("log."+name, log[name], value.readText, newLogFieldGetter(name))
	}
}

func (e *expectation) addBody(paths fields) {
	for _, path := range paths.sortedKeys() {
		v := paths[path]
		got := func(o *outcome) string { return gjson.Get(o.getBody(), path).Raw }
		c := assertion{field: "body." + path, line: v.line, getActual: got, matches: equalJSON}
		switch {
		case v.node.Kind == yaml.MappingNode:
			part := v.readFields("contains")["contains"]
			if !part.isSet() {
				v.failf("expected a value, or {contains: TEXT}")
			}
			c.expected = containsPrefix + part.readText()
			c.matches = containsText
		case !expectsAbsence(v):
			c.expected = string(v.readJSON())
		}
		*e = append(*e, c)
	}
}

func (e expectation) checksSpends() bool {
	return slices.ContainsFunc(e, func(c assertion) bool { return c.field == "spends" })
}

func listBucketNames(p *policy.Policy) (names []string) {
	for _, b := range slices.Concat(p.Buckets, p.BuiltInBuckets) {
		names = append(names, b.Name)
		if b.PerAddress != nil {
			names = append(names, b.PerAddress.Name, b.NewPerAddress.Name)
		}
	}
	return names
}

func listTierNames(tiers []*policy.Tier) (names []string) {
	for _, tier := range tiers {
		names = append(names, tier.Name)
	}
	return names
}
