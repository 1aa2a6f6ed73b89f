// Package policy compiles a policy's JSON into a validated, immutable Policy.
//
// Load merges the document with its preset. It returns either a policy in which every name resolves and every
// bucket can match, or the first validation error with its path. The presets are policies too, embedded from
// presets/.
package policy

import (
	"time"

	"github.com/tidwall/gjson"
)

// Policy is a loaded policy. Nothing in it changes after Load.
type Policy struct {
	Name        string
	Base        uint32
	Stage       Stage
	Shadow      bool
	OnFailure   FailureMode
	HoldHeaders bool
	// HeldLater is true if a later filter holds the headers of small requests.
	HeldLater   bool
	MaxBody     int
	BodyTimeout time.Duration
	MaxCallers  int
	JWTKeys     []string
	// ExpectsJWT is true if an earlier filter in the chain is expected to verify tokens.
	ExpectsJWT    bool
	Secret        Secret
	StatusTools   Patterns
	ErrorCode     *int32 // nil: by protocol revision
	AccessLog     AccessLog
	BudgetHeaders BudgetHeaders
	CORS          *CORS   // nil: replies get no CORS headers
	Global        *Global // nil: no rate limit service

	Endpoints  []*Endpoint // sorted by name
	Routes     []*Route    // most specific first
	Identities []*Identity // sorted by name
	Buckets    []*Bucket   // sorted by name
	Tiers      []*Tier     // in the order written
	Overrides  []*Tier     // in the order written
	Arguments  []*Argument // all that the buckets refer to
	Wrappers   []*Wrapper  // the most specific first
	// LimitSources are the identities that provide limits. LoggedIdentities are those that the access log may show.
	LimitSources, LoggedIdentities []*Identity
	// BuiltInBuckets are those of the next four that are not nil. They are not in Buckets.
	BuiltInBuckets []*Bucket
	// IncompleteBodies limits the requests whose bodies are still arriving.
	IncompleteBodies *Bucket
	// Preflights limits the CORS preflights of an address. It has the Index of IncompleteBodies.
	Preflights *Bucket
	// OpenTasks limits the tasks that are remembered for a caller. It is nil if no bucket tracks tasks.
	OpenTasks *Bucket
	// RefundedRounds limits the interim results that are refunded. It is nil if no bucket refunds them.
	RefundedRounds *Bucket

	// MergedJSON is the policy's JSON after merging with its preset. It includes the secret.
	MergedJSON gjson.Result
	// IgnoredKeys are the keys in MergedJSON that come from the preset and do not apply. Written by the user, each
	// would be an error.
	IgnoredKeys []Path

	hash uint32
}

// Secret is the key of the hashes that leave the proxy. At most one field is set.
type Secret struct {
	Value string
	Env   string
}

// CORS lists the origins that may read local replies.
type CORS struct {
	Origins     Patterns
	Credentials bool
}

// DefaultJWTKey is the default of jwt_key, the payload_in_metadata key under which jwt_authn stores the claims.
const DefaultJWTKey = "payload"

// DefaultDomain is the domain in the rate limit service's config, unless the policy names another.
const DefaultDomain = "mcplimit"

// Global locates the rate limit service.
type Global struct {
	Cluster string
	Domain  string
	Timeout time.Duration
}

// Hash identifies the policy's content. It excludes the secret, because the hash is exported as a metric and would
// help to guess it. It also excludes the stage, so that both stages of one policy have the same hash.
func (p *Policy) Hash() uint32 { return p.hash }
