package accesslog

import (
	"net"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// This file reads Envoy's own fields, in the formats of `mcplimit generate`, Envoy, Istio and Envoy Gateway.

// FilterStateKey is the key under which Envoy stores the filter's fields, as %FILTER_STATE% names it.
const FilterStateKey = "wasm." + telemetry.FilterStateName

// readText returns the filter's fields, which end the line.
func (p *parser) readText(line string) (fields string) {
	envoyFields, fields, found := cutFilterFields(line)
	if strings.HasPrefix(envoyFields, "[") {
		p.readDefaultFormat(envoyFields)
	} else {
		p.readLogfmt(envoyFields)
	}
	// The filter repeats some rejections in Envoy's own log, which is often in the same stream.
	if !found || strings.HasSuffix(envoyFields, "mcplimit: ") {
		return ""
	}
	return fields
}

// readLogfmt keeps the first value of each key, and skips words that are not key=value.
func (p *parser) readLogfmt(envoyFields string) {
	for envoyFields != "" {
		var word string
		word, envoyFields = cutWord(envoyFields)
		if key, value, isField := cutKey(word); isField {
			p.setEnvoyField(key, value)
		}
	}
}

// readDefaultFormat reads the default formats of Envoy and of Istio, which begin and end like this:
//
//	[TIME] "VERB PATH PROTOCOL" STATUS FLAGS RECEIVED SENT DURATION … "HOST" "UPSTREAM"
//	[TIME] "VERB PATH PROTOCOL" STATUS FLAGS DETAILS DETAILS "REASON" RECEIVED SENT DURATION …
//	    "HOST" "UPSTREAM" CLUSTER ADDRESS ADDRESS CLIENT SERVER_NAME ROUTE
//
// The headers in the middle may hold spaces and quotes, so the words after them are counted from the end.
func (p *parser) readDefaultFormat(envoyFields string) {
	const timeIndex, verbIndex, statusIndex, flagsIndex, minWordCount = 0, 1, 4, 5, 15
	words := strings.Fields(envoyFields)
	if len(words) < minWordCount || !strings.HasPrefix(words[verbIndex], `"`) {
		return
	}
	p.setEnvoyField("time", strings.Trim(words[timeIndex], "[]"))
	p.setEnvoyField("verb", words[verbIndex][1:])
	p.setEnvoyField("status", words[statusIndex])
	p.setEnvoyField("flags", words[flagsIndex])
	rest := words[flagsIndex+1:]
	if strings.HasSuffix(words[len(words)-1], `"`) {
		p.setEnvoyField("ms", rest[2])
		return
	}
	p.setEnvoyField("downstream_remote_address", strings.Trim(words[len(words)-3], `"`))
	for i, word := range rest[:len(rest)-3] {
		if strings.HasSuffix(word, `"`) {
			p.setEnvoyField("ms", rest[i+3])
			return
		}
	}
}

// readJSON returns the filter's fields. Their key must contain telemetry.FilterStateName, since a client can put the
// same text in a header that is logged.
func (p *parser) readJSON(line string) (fields string) {
	gjson.Parse(line).ForEach(func(key, value gjson.Result) bool {
		switch {
		case strings.Contains(key.Str, telemetry.FilterStateName):
			fields = value.Str
		case value.Type == gjson.Number:
			p.setEnvoyField(key.Str, value.Raw)
		default:
			p.setEnvoyField(key.Str, value.Str)
		}
		return true
	})
	// A truncated line may have lost the end of its fields. The added quote makes it parse as corrupt.
	if !strings.HasSuffix(line, "}") && fields != "" {
		return fields + ` "`
	}
	return fields
}

func (p *parser) setEnvoyField(key, value string) {
	var field *string
	switch key {
	case "time", "start_time":
		field = &p.startTime
	case "ms", "duration":
		field = &p.duration
	case "client":
		field = &p.Client
	case "downstream_remote_address":
		field = &p.Client
		value, _, _ = net.SplitHostPort(value)
	case "verb", "method":
		field = &p.Verb
	case "status", "response_code":
		field = &p.Status
	case "flags", "response_flags":
		field = &p.Flags
	}
	if field != nil && *field == "" && value != "-" {
		*field = value
	}
}
