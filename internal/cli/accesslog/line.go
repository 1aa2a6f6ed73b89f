package accesslog

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/loggedcall"
	"github.com/mcplimit/mcplimit/internal/telemetry"
)

// lineKind classifies a parsed line.
type lineKind uint8

const (
	otherLine      lineKind = iota // it has no verdict
	requestLine                    // it is an Entry
	corruptLine                    // it has a verdict, but its fields are truncated or malformed
	noTimeLine                     // it has a verdict, but no time
	noEndpointLine                 // it has a verdict, but no endpoint
)

// Verdicts lists the values of telemetry.KeyVerdict.
var Verdicts = []telemetry.Verdict{
	telemetry.Admitted, telemetry.Rejected, telemetry.WouldReject, telemetry.BadRequest, telemetry.Failed,
}

var identityFields = []telemetry.IdentityField{
	telemetry.IdentityLabels, telemetry.IdentityValue, telemetry.IdentityLimit,
}

// parser reads lines into its entry.
type parser struct {
	Entry
	// at, startTime and duration are the line's unparsed times.
	at, startTime, duration string
}

// parse reads a line from which the prefix has been cut. Envoy's fields are read even if it has no verdict.
func (p *parser) parse(line string) lineKind {
	p.reset()
	p.at, p.startTime, p.duration = "", "", ""
	var fields string
	if strings.HasPrefix(line, "{") {
		fields = p.readJSON(line)
	} else {
		fields = p.readText(line)
	}
	wellFormed := p.readFilterFields(fields)
	if !slices.Contains(Verdicts, p.Verdict) {
		return otherLine
	}
	// Lines that are joined by carriage returns would otherwise be parsed as the last of them.
	if _, isLabel := loggedcall.ParseLabel(p.Caller); !wellFormed || !isLabel || strings.Contains(line, "\r") {
		return corruptLine
	}
	if p.Endpoint == "" {
		return noEndpointLine
	}
	return p.readTimes()
}

func (p *parser) readFilterFields(fields string) (wellFormed bool) {
	for fields != "" {
		key, value, rest, valid := cutField(fields)
		if !valid {
			return false
		}
		if field := p.findFilterField(key); field != nil {
			*field = value
		} else if !p.readIdentityAttribute(key, value) {
			return false
		}
		fields = rest
	}
	return true
}

func (p *parser) findFilterField(key string) *string {
	switch key {
	case telemetry.KeyVerdict:
		return (*string)(&p.Verdict)
	case telemetry.KeyCause:
		return &p.Cause
	case telemetry.KeyBucket:
		return &p.Bucket
	case telemetry.KeyClass:
		return &p.Class
	case telemetry.KeyMethod:
		return &p.Method
	case telemetry.KeyTool:
		return &p.Tool
	case telemetry.KeyPrompt:
		return &p.Prompt
	case telemetry.KeyCaller:
		return &p.Caller
	case telemetry.KeyTier:
		return &p.Tier
	case telemetry.KeyOverride:
		return &p.Override
	case telemetry.KeyEndpoint:
		return &p.Endpoint
	case telemetry.KeySite:
		return &p.Site
	case telemetry.KeyMessage:
		return &p.Message
	case telemetry.KeyVerbs:
		return &p.Verbs
	case telemetry.KeyUnverified:
		return &p.Unverified
	case telemetry.KeyPreflight:
		return &p.Preflight
	case telemetry.KeyCosts:
		return &p.Costs
	case telemetry.KeyBatch:
		return &p.Batch
	case telemetry.KeyMessages:
		return &p.Messages
	case telemetry.KeyAt:
		return &p.at
	default:
		return p.findOutcomeField(key)
	}
}

// findOutcomeField is findFilterField for the fields that a response can change.
func (p *parser) findOutcomeField(key string) *string {
	switch key {
	case telemetry.KeyCharges:
		return &p.Charges
	case telemetry.KeyAwaiting:
		return &p.Awaiting
	case telemetry.KeyUnread:
		return &p.Unread
	default:
		return nil
	}
}

// readIdentityAttribute stores a field whose key has an identity suffix, and ignores any other.
func (p *parser) readIdentityAttribute(key, value string) (wellFormed bool) {
	separatorIndex := strings.LastIndexByte(key, '_')
	kind := telemetry.IdentityField(key[separatorIndex+1:])
	if separatorIndex <= 0 || !slices.Contains(identityFields, kind) {
		return true
	}
	p.Identities = append(p.Identities, IdentityAttribute{Identity: key[:separatorIndex], Field: kind, Text: value})
	// parse validates the caller's label.
	if kind != telemetry.IdentityLabels || value == p.Caller {
		return true
	}
	for text := range strings.SplitSeq(value, telemetry.ItemSeparator) {
		if _, isLabel := loggedcall.ParseLabel(text); !isLabel {
			return false
		}
	}
	return true
}

// A time outside this range is corrupt, such as a truncated number, and would overflow the counters.
var (
	minMicroseconds = time.Date(2002, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	maxMicroseconds = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
)

func convertMicroseconds(microseconds int64) (_ time.Duration, inRange bool) {
	inRange = microseconds >= minMicroseconds && microseconds < maxMicroseconds
	return time.Duration(microseconds) * time.Microsecond, inRange
}

// readTimes sets At from the filter's timestamp, or else from Envoy's start time, and sets EndTime.
func (p *parser) readTimes() lineKind {
	start, _ := time.Parse(time.RFC3339Nano, p.startTime) // the zero time is out of range
	began, hasStartTime := convertMicroseconds(start.UnixMicro())
	switch {
	case p.at != "":
		microseconds, _ := strconv.ParseInt(p.at, 10, 64)
		at, inRange := convertMicroseconds(microseconds)
		if !inRange {
			return corruptLine
		}
		p.At = at
	case hasStartTime:
		p.At = began
	default:
		return noTimeLine
	}
	milliseconds, err := strconv.ParseUint(p.duration, 10, 64)
	if err != nil || milliseconds > math.MaxUint32 {
		return requestLine
	}
	duration := time.Duration(milliseconds) * time.Millisecond
	// Envoy truncates the start time and the duration to milliseconds. A larger difference means that its clock has
	// stepped and the filter's has not.
	const rounding = 2 * time.Millisecond
	if !hasStartTime || p.At < began-rounding || p.At > began+duration+rounding {
		began = p.At
	}
	p.EndTime = max(began+duration, p.At)
	return requestLine
}
