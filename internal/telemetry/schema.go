// Package telemetry writes the filter's metrics, access log fields and sampled log lines.
//
// schema.go defines the access log's keys, values and separators once, for the writer here and for the readers in
// the command. They are a public interface: docs/reference/observability.md documents them.
package telemetry

// FilterStateName is the name of the filter state that holds a stream's log fields. Envoy prefixes it with "wasm.".
const FilterStateName = "mcplimit"

// The keys of the access log's fields, in the order in which they are written.
const (
	KeyVerdict    = "verdict"
	KeyCause      = "cause"
	KeyBucket     = "bucket"
	KeyClass      = "class"
	KeyMethod     = "method"
	KeyTool       = "tool"
	KeyPrompt     = "prompt"
	KeyCaller     = "caller"
	KeyTier       = "tier"
	KeyOverride   = "override"
	KeyEndpoint   = "endpoint"
	KeySite       = "site"
	KeyCost       = "cost"
	KeyLimit      = "limit"
	KeyRemaining  = "remaining"
	KeyMessage    = "message"
	KeyVerbs      = "verbs"
	KeyPreflight  = "preflight"
	KeyUnverified = "unverified"
	KeyCosts      = "costs"
	KeyBatch      = "batch"
	KeyMessages   = "messages"
	KeyAt         = "at" // microseconds since 1970
	KeyCharges    = "charges"
	KeyAwaiting   = "awaiting"
	KeyUnread     = "unread"
)

// IdentityField is the suffix of a key that is named after an identity, such as org_label.
type IdentityField string

// The identity fields.
const (
	IdentityLabels IdentityField = "label"
	IdentityValue  IdentityField = "value"
	IdentityLimit  IdentityField = "limit"
)

// The separators within a field's value.
const (
	// ItemSeparator separates the items of a list.
	ItemSeparator = ","
	// PartSeparator separates the parts of an item: BUCKET:COST in KeyCosts and KeyCharges, COUNT:KIND:METHOD:NAME in
	// KeyMessages.
	PartSeparator = ":"
)

// UnverifiedJWT is the value of KeyUnverified for a request whose unverified credentials all look like JWTs.
const UnverifiedJWT = "jwt"

// AwaitingResult is the value of KeyAwaiting for a call whose stream closed before its result. Envoy writes the access
// log before the filter learns why. If the upstream reset the stream, the buckets with refund: errors were refunded.
const AwaitingResult = "result"

// UnreadCause is why a response that could have changed a count was not read. It is the value of KeyUnread.
type UnreadCause string

// The causes.
const (
	UnreadEncoding  UnreadCause = "encoding"
	UnreadMalformed UnreadCause = "malformed"
)

// Verdict is the value of KeyVerdict, and of a bucket's outcome label.
type Verdict string

// The verdicts.
const (
	Admitted    Verdict = "admitted"
	Rejected    Verdict = "refused"
	WouldReject Verdict = "would_refuse"
	BadRequest  Verdict = "bad_request"
	Failed      Verdict = "failed"
)

// FailureCause is why a call could not be counted. It is the value of KeyCause with the verdict Failed.
type FailureCause string

// The failure causes.
const (
	StoreFailure FailureCause = "store"
	TableFull    FailureCause = "table_full"
	RLSFailure   FailureCause = "service"
	// CalendarMonthFailure means that the rate limit service counts 30 days for a bucket whose window is 1mo.
	CalendarMonthFailure FailureCause = "calendar_month"
	InternalFailure      FailureCause = "internal"
)
