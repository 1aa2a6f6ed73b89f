package moduletest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// fields are what a test expects of an exchange. A name is "reached_upstream", "status", "body", "log.FIELD" of the
// access log, "$.PATH" in the body, or a response header. JSON is compared with its type.
//
// The value nil means that the field is absent. Its name must then be known to exist: see validateFieldName.
type fields map[string]any

type (
	substring string // the field contains this text
	rawJSON   string // the JSON is exactly these bytes
	jsonValue string // the JSON has this value
	// neverEmitted is like nil, for a name that the filter must not emit under any policy, and so cannot be validated.
	neverEmitted struct{}
)

func (x *exchange) requireFields(expected fields) *exchange {
	x.g.t.Helper()
	if err := x.compareFields(expected); err != nil {
		x.g.t.Fatalf("%v: %v", err, x)
	}
	return x
}

func (x *exchange) compareFields(expected fields) error {
	for name, value := range expected {
		got, found := x.lookupField(name)
		var ok bool
		switch value := value.(type) {
		case nil, neverEmitted:
			ok = !found
			if x.Response == nil && !strings.HasPrefix(name, "log.") {
				return fmt.Errorf("expected a response without %s, and there is no response", name)
			}
		case substring:
			ok = strings.Contains(got, string(value))
		case rawJSON:
			ok = got == string(value)
		case jsonValue:
			ok = json.Valid([]byte(got)) && reflect.DeepEqual(gjson.Parse(got).Value(), gjson.Parse(string(value)).Value())
		case string:
			ok = got == value
			if strings.HasPrefix(name, "$.") {
				ok = gjson.Parse(got).Value() == value
			}
		default:
			ok = got == fmt.Sprint(value)
		}
		if !ok {
			return fmt.Errorf("%s = %.200q, expected %v", name, got, value)
		}
		if !found && value != (neverEmitted{}) {
			if err := x.g.validateFieldName(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// getField returns a field, or "" if it is absent. An unknown name fails the test.
func (x *exchange) getField(name string) string {
	value, found := x.lookupField(name)
	if !found {
		if err := x.g.validateFieldName(name); err != nil {
			x.g.t.Helper()
			x.g.t.Fatalf("%v: %v", err, x)
		}
	}
	return value
}

func (x *exchange) getLogField(name string) string {
	x.g.t.Helper()
	return x.getField("log." + name)
}

func (x *exchange) getInt(name string) int {
	x.g.t.Helper()
	n, err := strconv.Atoi(x.getField(name))
	if err != nil {
		x.g.t.Fatalf("%s is not an integer: %v", name, x)
	}
	return n
}

// lookupField returns a field and whether it is present. It records a present field's name as known to the gateway.
func (x *exchange) lookupField(name string) (value string, found bool) {
	if value, found = x.readField(name); found {
		x.g.knownFields[name] = true
	}
	return value, found
}

func (x *exchange) readField(name string) (value string, found bool) {
	switch {
	case name == "reached_upstream":
		return fmt.Sprint(x.reachedUpstream()), true
	case strings.HasPrefix(name, "log."):
		return readLogfmtField(x.FilterState["wasm.mcplimit"], strings.TrimPrefix(name, "log."))
	case x.Response == nil:
		return "", false
	case name == "status":
		return fmt.Sprint(x.Response.Status), true
	case name == "body":
		return x.Response.Body, true
	case strings.HasPrefix(name, "$."):
		result := gjson.Get(x.Response.Body, strings.TrimPrefix(name, "$."))
		return result.Raw, result.Exists()
	}
	headers := x.Response.Headers
	return headers.Get(name), slices.ContainsFunc(headers, func(header [2]string) bool { return strings.EqualFold(header[0], name) })
}

var logfmtField = regexp.MustCompile(`(?:^| )(\w+)=("(?:[^"\\]|\\.)*"|[^ "]*)`)

func readLogfmtField(line, name string) (value string, found bool) {
	for _, field := range logfmtField.FindAllStringSubmatch(line, -1) {
		if field[1] == name {
			if text, err := strconv.Unquote(field[2]); err == nil {
				return text, true
			}
			return field[2], true
		}
	}
	return "", false
}

// overLimitFields returns the fields that every over-limit rejection has.
func overLimitFields(status, limit, seconds int) fields {
	return fields{
		"status": status, "retry-after": seconds, "content-type": "application/json",
		"x-ratelimit-limit": limit, "x-ratelimit-remaining": 0,
	}
}

// unavailableFields is the default reply when a call cannot be counted.
var unavailableFields = fields{"reached_upstream": false, "status": 503, "log.verdict": "failed", "body": substring("rate_limit_unavailable")}
