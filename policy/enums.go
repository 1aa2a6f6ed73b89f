package policy

// Stage selects the buckets that an instance of the filter runs.
type Stage string

// The stages. With an auth filter, one instance runs before it and one after it.
const (
	StageAll        Stage = "all"
	StageBeforeAuth Stage = "before_auth"
	StageAfterAuth  Stage = "after_auth"
)

// Choices lists the valid values.
func (Stage) Choices() []string { return toStrings(StageAll, StageBeforeAuth, StageAfterAuth) }

// FailureMode selects how a call is handled when it cannot be counted.
type FailureMode string

// The failure modes. FailLocal counts global buckets per proxy while the rate limit service is unavailable, and
// otherwise fails closed.
const (
	FailClosed FailureMode = "closed"
	FailOpen   FailureMode = "open"
	FailLocal  FailureMode = "local"
)

// Choices lists the valid values.
func (FailureMode) Choices() []string { return toStrings(FailClosed, FailOpen, FailLocal) }

// AccessLog selects the verdicts that the filter exposes to the access log.
type AccessLog string

// The values of access_log.
const (
	LogAll        AccessLog = "all"
	LogRejections AccessLog = "refusals"
	LogNone       AccessLog = "none"
)

// Choices lists the valid values.
func (AccessLog) Choices() []string { return toStrings(LogAll, LogRejections, LogNone) }

// Protocol is the protocol of an endpoint.
type Protocol string

// The protocols: Streamable HTTP, the HTTP+SSE transport of 2024-11-05, any other HTTP, and the usage report that
// the filter serves itself.
const (
	MCP    Protocol = "mcp"
	MCPSSE Protocol = "mcp-sse"
	HTTP   Protocol = "http"
	Usage  Protocol = "usage"
)

// Choices lists the valid values.
func (Protocol) Choices() []string { return toStrings(MCP, MCPSSE, HTTP, Usage) }

// Batches selects how an endpoint handles a JSON-RPC batch.
type Batches string

// The values of batches.
const (
	ChargeBatches Batches = "charge"
	RejectBatches Batches = "refuse"
)

// Choices lists the valid values.
func (Batches) Choices() []string { return toStrings(ChargeBatches, RejectBatches) }

// Algorithm is a bucket's rate limiting algorithm.
type Algorithm string

// The algorithms.
const (
	Fixed       Algorithm = "fixed"
	Sliding     Algorithm = "sliding"
	TokenBucket Algorithm = "token_bucket"
	InFlight    Algorithm = "in_flight"
)

// Choices lists the valid values.
func (Algorithm) Choices() []string { return toStrings(Fixed, Sliding, TokenBucket, InFlight) }

// Scope is where a bucket counts.
type Scope string

// The scopes: in each proxy, or in the rate limit service.
const (
	ScopeLocal  Scope = "local"
	ScopeGlobal Scope = "global"
)

// Choices lists the valid values.
func (Scope) Choices() []string { return toStrings(ScopeLocal, ScopeGlobal) }

// Refund selects when a bucket refunds the charge of an admitted call.
type Refund string

// The values of refund. A call is unserved if its response shows that the server did not run it.
const (
	RefundNever    Refund = "never"
	RefundUnserved Refund = "unserved"
	RefundErrors   Refund = "errors"
)

// Choices lists the valid values.
func (Refund) Choices() []string { return toStrings(RefundNever, RefundUnserved, RefundErrors) }

// CountMode is what a before_auth bucket counts.
type CountMode string

// The values of count.
const (
	CountRequests    CountMode = "requests"
	CountCredentials CountMode = "credentials"
)

// Choices lists the valid values.
func (CountMode) Choices() []string { return toStrings(CountRequests, CountCredentials) }

// HoldKeyword is a value of hold_headers that is neither true nor false.
type HoldKeyword string

// HoldLater means that a later filter holds the headers of small requests.
const HoldLater HoldKeyword = "later"

// Choices lists the valid values.
func (HoldKeyword) Choices() []string { return toStrings(HoldLater) }

// LimitKeyword is a limit that is not a number.
type LimitKeyword string

// The limit keywords.
const (
	LimitBase      LimitKeyword = "base"
	LimitUnlimited LimitKeyword = "unlimited"
)

// Choices lists the valid values.
func (LimitKeyword) Choices() []string { return toStrings(LimitBase, LimitUnlimited) }

// SourceKeyword is an identity source that is written as a keyword, without parameters.
type SourceKeyword string

// Choices lists the valid values.
func (SourceKeyword) Choices() []string { return toStrings(SourceIP, SourcePeer, SourcePath) }

// PresetName names one of Presets.
type PresetName string

// Choices lists the valid values.
func (PresetName) Choices() []string { return Presets() }

func toStrings[W ~string](values ...W) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = string(value)
	}
	return texts
}
