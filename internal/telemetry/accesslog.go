package telemetry

import (
	"strings"
	"time"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/counters"
	"github.com/mcplimit/mcplimit/policy"
)

// Event is one verdict on a request.
type Event struct {
	Verdict Verdict
	// Cause is a badrequest.Cause or a FailureCause. It is empty for a verdict on a limit.
	Cause string
	// Bucket is the bucket that decided, or nil. Cost, Limit and Remaining are of its charge, unless Cost is 0.
	Bucket                 *policy.Bucket
	Cost, Limit, Remaining uint32
	// Charges lists all the request's charges. It is needed only if the policy prices calls by an argument.
	Charges []ChargeCost
	// At is when the request was counted or rejected. It is 0 for an admitted request that no bucket counts.
	At counters.Time
}

// ChargeCost is what a request costs in one counter of a bucket.
type ChargeCost struct {
	Bucket *policy.Bucket
	Cost   uint32
}

// AppendEvent appends an event as logfmt fields that describe the selected candidate and message of call. It omits a
// resource's URI, which may hold a secret. For a batch, it leaves another message selected.
func AppendEvent(line []byte, p *policy.Policy, call *classify.Call, messages []jsonrpc.Message, e *Event) []byte {
	line = appendTrusted(line, KeyVerdict+"=", string(e.Verdict))
	line = appendTrusted(line, " "+KeyCause+"=", e.Cause)
	if e.Bucket != nil {
		line = appendTrusted(line, " "+KeyBucket+"=", e.Bucket.Name)
	}
	line = appendTrusted(line, " "+KeyClass+"=", call.Field(policy.FieldClass))
	line = appendUntrusted(line, " "+KeyMethod+"=", call.Field(policy.FieldMethod))
	line = appendUntrusted(line, " "+KeyTool+"=", call.Field(policy.FieldTool))
	line = appendUntrusted(line, " "+KeyPrompt+"=", call.Field(policy.FieldPrompt))
	line = call.CallerLabel(e.Bucket).Append(append(line, " "+KeyCaller+"="...))
	if call.Tier != nil {
		line = appendTrusted(line, " "+KeyTier+"=", call.Tier.Name)
	}
	if call.Override != nil {
		line = appendTrusted(line, " "+KeyOverride+"=", call.Override.Name)
	}
	line = appendTrusted(line, " "+KeyEndpoint+"=", call.Endpoint.Name)
	line = appendUntrusted(line, " "+KeySite+"=", call.Field(policy.FieldSite))
	line = appendIdentities(line, p, call)
	if e.Cost > 0 {
		line = appendNumber(line, " "+KeyCost+"=", uint64(e.Cost))
		line = appendNumber(line, " "+KeyLimit+"=", uint64(e.Limit))
	}
	if e.Cost > 0 && e.Verdict != Failed {
		line = appendNumber(line, " "+KeyRemaining+"=", uint64(e.Remaining))
	}
	return appendReplayFields(line, call, messages, e)
}

// appendIdentities appends the labels of each identity that the request has, the values that log_identities names,
// and the values that limits come from.
func appendIdentities(line []byte, p *policy.Policy, call *classify.Call) []byte {
	for _, identity := range p.Identities {
		if call.HasIdentity(identity) {
			line = call.AppendLabels(appendIdentityKey(line, identity, IdentityLabels), identity)
		}
	}
	for _, identity := range p.LoggedIdentities {
		if value := strings.Join(call.VerifiedTexts(identity), ItemSeparator); value != "" {
			line = appendUntrusted(appendIdentityKey(line, identity, IdentityValue), "", value)
		}
	}
	for _, identity := range p.LimitSources {
		if limit, found := call.ReadLimit(identity); found {
			line = appendNumber(appendIdentityKey(line, identity, IdentityLimit), "", uint64(limit))
		}
	}
	return line
}

func appendIdentityKey(line []byte, identity *policy.Identity, field IdentityField) []byte {
	line = append(append(line, ' '), identity.Name...)
	return append(append(append(line, '_'), field...), '=')
}

// appendReplayFields appends the fields with which a request can be evaluated again. Most requests need only KeyAt.
func appendReplayFields(line []byte, call *classify.Call, messages []jsonrpc.Message, e *Event) []byte {
	if kind := call.Field(policy.FieldMessage); kind != string(policy.Request) {
		line = appendTrusted(line, " "+KeyMessage+"=", kind)
	}
	if verbs := call.Verbs(); len(verbs) > 1 {
		line = appendTrusted(line, " "+KeyVerbs+"=", strings.Join(verbs, ItemSeparator))
	}
	if call.IsPreflight {
		line = append(line, " "+KeyPreflight+"=true"...)
	}
	if call.Credential().Signed {
		line = append(line, " "+KeyUnverified+"="+UnverifiedJWT...)
	}
	isBatch := len(messages) > 1
	prefix := " " + KeyCosts + "="
	for _, c := range e.Charges {
		// Arguments are never logged, so a cost that may depend on one is.
		if isBatch && !c.Bucket.BeforeAuth || c.Bucket.Price(call.Field(policy.FieldTool)).Argument != nil {
			line = appendNumber(appendTrusted(line, prefix, c.Bucket.Name), PartSeparator, uint64(c.Cost))
			prefix = ItemSeparator
		}
	}
	// The messages of a bad request are not charged, so they are not listed.
	if isBatch && (e.Cause == "" || e.Bucket != nil) {
		line = appendBatch(line, call, messages)
	}
	if e.At == 0 {
		return line
	}
	return appendNumber(line, " "+KeyAt+"=", uint64(e.At)/uint64(time.Microsecond))
}

// appendBatch appends the size of a batch and a run-length encoded list of its messages.
func appendBatch(line []byte, call *classify.Call, messages []jsonrpc.Message) []byte {
	const maxListLength = 2000 // no item starts past this many bytes
	line = appendNumber(line, " "+KeyBatch+"=", uint64(len(messages)))
	prefix := " " + KeyMessages + "="
	end := len(line) + maxListLength
	for next := 0; next < len(messages) && len(line) < end; {
		first := next
		summary := summarizeMessage(call, &messages[first])
		next++
		for next < len(messages) && summarizeMessage(call, &messages[next]) == summary {
			next++
		}
		line = appendNumber(line, prefix, uint64(next-first))
		line = appendTrusted(line, PartSeparator, string(summary.Kind))
		line = appendPercentEncoded(append(line, PartSeparator...), summary.Method)
		line = appendPercentEncoded(append(line, PartSeparator...), summary.Name)
		prefix = ItemSeparator
	}
	return line
}

// summarizeMessage selects message in call, and returns the parts of it that may be logged.
func summarizeMessage(call *classify.Call, message *jsonrpc.Message) jsonrpc.Message {
	call.SelectMessage(message)
	name := call.Field(policy.FieldTool) + call.Field(policy.FieldPrompt) // at most one is set
	return jsonrpc.Message{Kind: message.Kind, Method: message.Method, Name: name}
}
