package policy

// Spec is a policy as the user writes it. The loader and the JSON Schema are both derived from these types.
//
// Wherever a list is expected, a single value is accepted as a list of one. A type with a Forms method is a union,
// whose forms are distinguished by their JSON type. A type with a Choices method is an enum.
type Spec struct {
	Preset        PresetName              `json:"preset,omitempty" jsonschema:"The preset that this policy is merged with. Default: mcp."`
	Name          string                  `json:"name,omitempty" jsonschema:"Separates this policy's counters and metrics from those of other policies in the same proxy."`
	Base          Count                   `json:"base,omitempty" jsonschema:"The value of limits written as base, and the multiplicand of times_base."`
	Stage         Stage                   `json:"stage,omitempty" jsonschema:"Which buckets this instance of the filter runs."`
	Shadow        bool                    `json:"shadow,omitempty" jsonschema:"Count and report, but reject nothing."`
	OnFailure     FailureMode             `json:"on_failure,omitempty" jsonschema:"How a call is handled when it cannot be counted."`
	HoldHeaders   HoldSpec                `json:"hold_headers,omitzero" jsonschema:"Do not forward the request headers until the first body chunk is read. true needs allow_on_headers_stop_iteration in Envoy; later means that a later filter holds those of small requests."`
	MaxBody       SizeSpec                `json:"max_body,omitzero" jsonschema:"The maximum body size that an MCP endpoint accepts, in bytes or as 512KiB or 16MiB."`
	BodyTimeout   string                  `json:"body_timeout,omitempty" jsonschema:"How long the body of a request to an MCP endpoint may stall before it gets 408."`
	MaxUnfinished Count                   `json:"max_unfinished,omitempty" jsonschema:"How many requests with incomplete bodies one caller may have at once."`
	MaxCallers    Count                   `json:"max_callers,omitempty" jsonschema:"How many live counters each bucket's table is sized for."`
	JWTKey        []string                `json:"jwt_key,omitempty" jsonschema:"The payload_in_metadata keys under which jwt_authn puts the claims. Default: payload."`
	Secret        SecretSpec              `json:"secret,omitzero" jsonschema:"The hash key, so that a caller's label is the same on every proxy."`
	StatusTools   []string                `json:"status_tools,omitempty" jsonschema:"Tools that only poll. Their calls are of class status."`
	ErrorCode     *int32                  `json:"error_code,omitempty" jsonschema:"Pins the JSON-RPC error code of rejections for every protocol revision."`
	AccessLog     AccessLog               `json:"access_log,omitempty" jsonschema:"Which verdicts are exposed to Envoy's access log."`
	LogIdentities []string                `json:"log_identities,omitempty" jsonschema:"Identities whose verified value the access log may hold as text."`
	Unwrap        map[string]WrapperSpec  `json:"unwrap,omitempty" jsonschema:"Wrapper tools, each with the argument that names the inner tool."`
	BudgetHeaders map[string]Scalar       `json:"budget_headers,omitempty" jsonschema:"Response headers that report the bucket with the lowest remaining quota, or the one that rejects the call. Default: three X-RateLimit headers."`
	CORS          *CORSSpec               `json:"cors,omitempty" jsonschema:"The origins that may read rejections, the auth filter's too, and a usage endpoint."`
	Global        *GlobalSpec             `json:"global,omitempty" jsonschema:"The rate limit service that counts buckets of global scope."`
	Endpoints     map[string]EndpointSpec `json:"endpoints,omitempty" jsonschema:"The requests that are limited, by name."`
	Identities    map[string][]SourceSpec `json:"identities,omitempty" jsonschema:"The attributes that distinguish callers, by name. The first source that is present provides the value."`
	Buckets       map[string]BucketSpec   `json:"buckets,omitempty" jsonschema:"The budgets, by name. Every bucket that matches is charged, all or nothing."`
	Tiers         []TierSpec              `json:"tiers,omitempty" jsonschema:"Different limits for the callers that match. The first tier that matches wins."`
	Overrides     []TierSpec              `json:"overrides,omitempty" jsonschema:"Changes for single customers, applied on top of their tier. The first override that matches wins."`
	Replies       map[string]ReplySpec    `json:"replies,omitempty" jsonschema:"Templates for rejections, by name."`
}

// EndpointSpec is an entry of endpoints.
type EndpointSpec struct {
	Enabled          *bool    `json:"enabled,omitempty" jsonschema:"false removes the endpoint."`
	Paths            []string `json:"paths,omitempty" jsonschema:"Path patterns. * is one segment, ** any number, {site} one that names the site, and {key} one that holds a credential."`
	Hosts            []string `json:"hosts,omitempty" jsonschema:"Host patterns, with the same wildcards per label. Default: any host."`
	Protocol         Protocol `json:"protocol,omitempty" jsonschema:"The endpoint's protocol. Default: mcp."`
	Reply            string   `json:"reply,omitempty" jsonschema:"The reply for a call over a limit."`
	Unavailable      string   `json:"unavailable,omitempty" jsonschema:"The reply for a call that cannot be counted."`
	Batches          Batches  `json:"batches,omitempty" jsonschema:"Whether each message of a JSON-RPC batch is charged, or the batch is rejected."`
	Require          string   `json:"require,omitempty" jsonschema:"An identity without which a request gets 401."`
	ResourceMetadata string   `json:"resource_metadata,omitempty" jsonschema:"The URL of the OAuth protected resource metadata, which that 401 names so that a client can sign in."`
}

// SourceSpec is one source of an identity.
type SourceSpec struct {
	Word    SourceKeyword
	Details *SourceDetails
}

// Forms lists the union's forms: ip, peer or path, or a map.
func (s *SourceSpec) Forms() []any { return []any{&s.Word, &s.Details} }

// SourceDetails names exactly one source.
type SourceDetails struct {
	Enabled     *bool         `json:"enabled,omitempty" jsonschema:"false removes the source or, instead of the list, the identity."`
	Claims      [][]string    `json:"claims,omitempty" jsonschema:"Claims verified by jwt_authn. The first is required and the rest are appended when present. A nested claim is a list."`
	Metadata    *MetadataSpec `json:"metadata,omitempty" jsonschema:"Dynamic metadata set by an auth filter."`
	Header      string        `json:"header,omitempty" jsonschema:"A header that an auth filter sets and no client can."`
	Credentials []string      `json:"credentials,omitempty" jsonschema:"Headers that carry an unverified credential."`
	Query       string        `json:"query,omitempty" jsonschema:"A query parameter that carries an unverified credential."`
	Cookie      string        `json:"cookie,omitempty" jsonschema:"A cookie that carries an unverified credential."`
	Fallback    bool          `json:"fallback,omitempty" jsonschema:"Read this credential only if the earlier sources provided none. Default: it is charged as well."`
	Endpoints   []string      `json:"endpoints,omitempty" jsonschema:"Use this source on these endpoints only."`
}

// MetadataSpec locates values in a filter's dynamic metadata.
type MetadataSpec struct {
	Filter string     `json:"filter" jsonschema:"The metadata namespace, such as envoy.filters.http.ext_authz."`
	Keys   [][]string `json:"keys" jsonschema:"The first key is required and the rest are appended when present. A nested key is a list."`
}

// BucketSpec is an entry of buckets.
type BucketSpec struct {
	Enabled           *bool             `json:"enabled,omitempty" jsonschema:"false removes the bucket."`
	Match             []MatchSpec       `json:"match,omitempty" jsonschema:"The calls that spend from the bucket. Default: all."`
	Unless            []MatchSpec       `json:"unless,omitempty" jsonschema:"Calls that are excluded although they match."`
	Per               []string          `json:"per,omitempty" jsonschema:"The keys of the bucket's counters: identities, ip, site, endpoint, method, tool, prompt, resource or arguments.NAME."`
	Limit             *LimitSpec        `json:"limit,omitempty" jsonschema:"How much may be spent in a window. 0 blocks."`
	Window            string            `json:"window,omitempty" jsonschema:"From 1s to 31d, or 1mo for the calendar month. Default: 1m."`
	Algorithm         Algorithm         `json:"algorithm,omitempty" jsonschema:"The rate limiting algorithm. Default: fixed."`
	Burst             *LimitSpec        `json:"burst,omitempty" jsonschema:"The capacity of a token_bucket. Default: the limit."`
	Cost              CostSpec          `json:"cost,omitzero" jsonschema:"What a call spends: a number, or a number per tool pattern. Default: 1."`
	ActualCost        *ActualCostSpec   `json:"actual_cost,omitempty" jsonschema:"Where the response reports the actual cost. The difference is then charged or refunded."`
	BudgetHeaders     map[string]Scalar `json:"budget_headers,omitempty" jsonschema:"Response headers that report this bucket's quota."`
	Code              string            `json:"code,omitempty" jsonschema:"The code in this bucket's rejections. Default: rate_limited."`
	Shadow            bool              `json:"shadow,omitempty" jsonschema:"Count and report, but do not reject."`
	BeforeAuth        bool              `json:"before_auth,omitempty" jsonschema:"Charge on the headers, before credentials are checked."`
	RefundVerified    bool              `json:"refund_verified,omitempty" jsonschema:"Refund a before_auth charge once an auth filter has authenticated the caller."`
	Refund            Refund            `json:"refund,omitempty" jsonschema:"When a charge is refunded. Default: unserved for a window of an hour or more, and otherwise never."`
	Count             CountMode         `json:"count,omitempty" jsonschema:"What a before_auth bucket counts: every request, or each new credential and, separately, its requests. Default: requests."`
	CallersPerAddress Count             `json:"callers_per_address,omitempty" jsonschema:"Unverified credentials at one address may together spend this many callers' limits. Default: no bound."`
	Scope             Scope             `json:"scope,omitempty" jsonschema:"Count in each proxy, or across all of them."`
}

// MatchSpec maps fields to values. Every field must match one of its values.
type MatchSpec map[string][]Scalar

// Scalar is a string, number or boolean, kept as text.
type Scalar string

// RawJSON is any JSON value, kept as written.
type RawJSON string

// TierSpec is an entry of tiers or overrides.
type TierSpec struct {
	Name   string               `json:"name,omitempty" jsonschema:"Names the tier in logs and reports."`
	Match  []MatchSpec          `json:"match" jsonschema:"The requests of this tier, matched on the request headers."`
	Base   *LimitSpec           `json:"base,omitempty" jsonschema:"Replaces the policy's base."`
	Limits map[string]LimitSpec `json:"limits,omitempty" jsonschema:"Replaces the limits of these buckets. * stands for all the others."`
	Burst  map[string]LimitSpec `json:"burst,omitempty" jsonschema:"Replaces the bursts of these token buckets."`
	Until  string               `json:"until,omitempty" jsonschema:"The expiry time, such as 2027-02-01T00:00:00Z. Default: never."`
}

// ReplySpec is an entry of replies.
type ReplySpec struct {
	Enabled   *bool             `json:"enabled,omitempty" jsonschema:"false removes the reply."`
	Status    Count             `json:"status,omitempty" jsonschema:"The HTTP status. Default: determined by the cause of the rejection."`
	Headers   map[string]Scalar `json:"headers,omitempty" jsonschema:"Headers to add or replace. Values may hold ${variables}."`
	Body      RawJSON           `json:"body,omitempty" jsonschema:"The JSON body. Strings may hold ${variables}."`
	Methods   []string          `json:"methods,omitempty" jsonschema:"Use this reply for these JSON-RPC methods only."`
	Otherwise string            `json:"otherwise,omitempty" jsonschema:"The reply to use when this one does not apply. Default: http."`
}

// CORSSpec is the value of cors.
type CORSSpec struct {
	Origins     []string `json:"origins" jsonschema:"Origins such as https://app.example.com. * is a wildcard."`
	Credentials bool     `json:"credentials,omitempty" jsonschema:"Also for requests that a browser sends with cookies."`
}

// GlobalSpec is the value of global.
type GlobalSpec struct {
	Cluster string `json:"cluster" jsonschema:"The Envoy cluster of the service's HTTP port."`
	Domain  string `json:"domain,omitempty" jsonschema:"The domain in the service's config. Default: mcplimit."`
	Timeout string `json:"timeout,omitempty" jsonschema:"How long a call waits for the service. Default: 500ms."`
}

// LimitSpec is a limit as written.
type LimitSpec struct {
	Number  Count
	Word    LimitKeyword
	Details *LimitDetails

	from *Identity // the one that Details names, once it is compiled
}

// Forms lists the union's forms: a number, base or unlimited, or a map.
func (l *LimitSpec) Forms() []any { return []any{&l.Number, &l.Word, &l.Details} }

// LimitDetails is a limit that is a multiple of base, or comes from an identity.
type LimitDetails struct {
	TimesBase *float64 `json:"times_base,omitempty" jsonschema:"The multiple of base, rounded up."`
	AtLeast   Count    `json:"at_least,omitempty" jsonschema:"With times_base, the limit is never lower than this."`
	From      string   `json:"from,omitempty" jsonschema:"An identity whose verified value is the limit."`
	Default   *Count   `json:"default,omitempty" jsonschema:"With from, the limit when that value is absent or not a count."`
}

// CostSpec is a cost as written.
type CostSpec struct {
	Each    *Count
	PerTool map[string]PriceSpec
}

// Forms lists the union's forms: one cost for every call, or one per tool pattern.
func (c *CostSpec) Forms() []any { return []any{&c.Each, &c.PerTool} }

// PriceSpec is one tool's cost as written.
type PriceSpec struct {
	Cost    Count
	Details *PriceDetails
}

// Forms lists the union's forms: a number, or a map.
func (p *PriceSpec) Forms() []any { return []any{&p.Cost, &p.Details} }

// PriceDetails is a cost that is proportional to an argument.
type PriceDetails struct {
	Argument string `json:"argument" jsonschema:"The argument that holds the number. Dots separate nested keys."`
	Per      *Count `json:"per,omitempty" jsonschema:"The amount of the argument that costs 1. Default: 1."`
	Default  *Count `json:"default,omitempty" jsonschema:"The cost when it is absent or 0. Default: 1."`
}

// ActualCostSpec is the value of actual_cost.
type ActualCostSpec struct {
	Meta   string `json:"meta,omitempty" jsonschema:"A key of the result's _meta."`
	Header string `json:"header,omitempty" jsonschema:"A response header."`
}

// WrapperSpec is an entry of unwrap.
type WrapperSpec struct {
	Tool    string
	Details *WrapperDetails
}

// Forms lists the union's forms: the argument that names the inner tool, or a map.
func (w *WrapperSpec) Forms() []any { return []any{&w.Tool, &w.Details} }

// WrapperDetails locates the inner tool's name and arguments in a wrapper's arguments.
type WrapperDetails struct {
	Tool      string `json:"tool" jsonschema:"The argument that names the inner tool."`
	Arguments string `json:"arguments,omitempty" jsonschema:"The argument that holds the inner tool's arguments, or a dot if they are siblings of its name."`
}

// HoldSpec is hold_headers as written.
type HoldSpec struct {
	On   bool
	Word HoldKeyword
}

// Forms lists the union's forms: true or false, or a keyword.
func (h *HoldSpec) Forms() []any { return []any{&h.On, &h.Word} }

// SizeSpec is a size as written.
type SizeSpec struct {
	Bytes Count
	Text  string
}

// Forms lists the union's forms: a number of bytes, or a number with a unit.
func (s *SizeSpec) Forms() []any { return []any{&s.Bytes, &s.Text} }

// SecretSpec is the secret, or where to find it.
type SecretSpec struct {
	Value *string
	From  *SecretSource
}

// Forms lists the union's forms: the secret itself, or its environment variable.
func (s *SecretSpec) Forms() []any { return []any{&s.Value, &s.From} }

// SecretSource names the variable that holds the secret.
type SecretSource struct {
	Env string `json:"env" jsonschema:"An environment variable of the Wasm VM."`
}

// Count is an integer from 0 to MaxCount.
type Count uint32

// MaxCount is the largest limit, cost or other count in a policy.
const MaxCount = 1_000_000_000
