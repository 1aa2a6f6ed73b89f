package classify

import (
	"slices"

	"github.com/mcplimit/mcplimit/classify/badrequest"
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

// Properties reads the Envoy attributes of a request.
type Properties interface {
	// AppendProperty appends a property as text, one string per element if it is a list, and nothing
	// if it is absent. The strings need only stay valid until the current host callback returns. exact is false
	// if the property has a number that Envoy may have rounded.
	AppendProperty(texts []string, property policy.Property) (_ []string, exact bool)
	// LacksMetadata reports whether it is certain that no filter has set any dynamic metadata.
	LacksMetadata() bool
}

// Call is a request to an endpoint, with one of its candidates and one of its messages selected.
//
// It is built by Reset, then AddVerb at least once, AddValue and AddCredential as needed, and then Finish.
// Begin runs those steps for a request's headers. A Call may be reused, and then reuses its memory.
type Call struct {
	Classifier *Classifier
	Endpoint   *policy.Endpoint
	// Plan is that of the selected candidate.
	policy.Plan
	// IsPreflight limits the call to the buckets that charge CORS preflights. Reset clears it.
	IsPreflight bool

	attributes attributes
	verbs      []string // the request's method, then its method overrides
	candidate  int      // the index of the selected candidate
}

// Begin classifies a request by its headers, and keeps no reference into them. The call is usable even
// after an error, so that the attempt can be charged.
func (c *Call) Begin(
	classifier *Classifier, target *Target, h *RequestHeaders, properties Properties,
) *badrequest.Error {
	c.Reset(classifier, target, ClientAddress{properties: properties, scratch: &classifier.addressTexts})
	c.attributes.arguments.charset = h.Charset
	c.AddVerb(h.Verb)
	if !c.Endpoint.SpeaksMCP {
		c.addMethodOverrides(h)
	}
	reader := identityReader{call: c, properties: properties}
	reader.readAll(h, target.key)
	if err := c.Finish(); err != nil || reader.inexact == nil {
		return err
	}
	return badrequest.New(badrequest.InexactIdentity, `The identity "`+reader.inexact.Name+
		`" is a number too large for the proxy to read exactly. Its issuer must send it as a string.`)
}

// Reset starts a call to target from address, with no verb, identity or message.
func (c *Call) Reset(classifier *Classifier, target *Target, address ClientAddress) {
	c.Classifier = classifier
	c.Endpoint = target.Endpoint
	c.IsPreflight = false
	c.verbs = c.verbs[:0]
	a := &c.attributes
	a.fields = [len(a.fields)]string{
		policy.FieldEndpoint: target.Endpoint.Name,
		policy.FieldProtocol: string(target.Endpoint.Protocol),
		policy.FieldSite:     target.Site,
	}
	a.identities.reset(len(classifier.usages))
	a.address = address
	a.arguments = argumentReader{}
}

// AddVerb adds the request's HTTP method on the first call after Reset, and a method override on each later one.
// On an MCP endpoint, a request's method that allows a body counts as POST. Duplicates are ignored.
func (c *Call) AddVerb(method string) {
	if len(c.verbs) == 0 && c.Endpoint.SpeaksMCP && !policy.IsBodiless(method) {
		c.verbs = append(c.verbs, "POST")
	} else if verb := canonicalVerb(method); !slices.Contains(c.verbs, verb) {
		c.verbs = append(c.verbs, verb)
	}
}

// AddValue adds a value of id, for which Classifier.ReadsIdentity must be true. texts are what a match may compare,
// and are copied. If the call has too many values, AddValue drops this one and returns false, and Finish fails.
func (c *Call) AddValue(id *policy.Identity, source policy.SourceKind, digest Digest, texts []string) (added bool) {
	return c.attributes.identities.add(id, &c.Classifier.usages[id.Index], source, &digest, texts)
}

// AddCredential includes an unverified credential of id in the result of Credential, if id is one of the identities
// that authenticate a call.
func (c *Call) AddCredential(id *policy.Identity, credential Credential) {
	if c.Classifier.usages[id.Index].authenticates {
		c.attributes.identities.credential.merge(credential)
	}
}

// Finish selects the first candidate. It returns an error if AddValue dropped a value. The call is usable even then.
func (c *Call) Finish() *badrequest.Error {
	c.applyCandidate(0)
	if message := c.attributes.identities.overflowMessage; message != "" {
		return badrequest.New(badrequest.TooManyCredentials, message)
	}
	return nil
}

// CandidateCount returns the number of ways to interpret the request. It is nearly always 1.
func (c *Call) CandidateCount() int { return len(c.verbs) * c.attributes.identities.combinationCount }

// SelectCandidate selects the candidate with that index, from 0 to CandidateCount()-1.
func (c *Call) SelectCandidate(candidate int) {
	if candidate != c.candidate {
		c.applyCandidate(candidate)
	}
}

// applyCandidate sets the identities' values, the verb and the Plan. The low bits of candidate select the values,
// and the remaining bits the verb.
func (c *Call) applyCandidate(candidate int) {
	c.candidate = candidate
	a := &c.attributes
	a.fields[policy.FieldVerb] = c.verbs[a.identities.selectCombination(candidate)]
	c.Plan = policy.Plan{}
	classifier := c.Classifier
	if len(classifier.Policy.Tiers) > 0 {
		c.Tier = a.findTier(classifier.tiers[c.Endpoint.Index], classifier.now)
	}
	if len(classifier.Policy.Overrides) > 0 {
		c.Override = a.findTier(classifier.overrides[c.Endpoint.Index], classifier.now)
	}
}

// SelectMessage selects a message. The zero message represents a request without a body.
func (c *Call) SelectMessage(m *jsonrpc.Message) {
	p := c.Classifier.Policy
	fields := &c.attributes.fields
	fields[policy.FieldMessage] = string(m.Kind)
	fields[policy.FieldMethod] = m.Method
	fields[policy.FieldTool] = ""
	fields[policy.FieldPrompt] = ""
	fields[policy.FieldResource] = ""
	switch m.Method {
	case policy.CallTool:
		fields[policy.FieldTool] = m.Name
	case policy.GetPrompt:
		fields[policy.FieldPrompt] = m.Name
	case policy.ReadResource:
		fields[policy.FieldResource] = policy.CanonicalURI(m.Name)
	}
	if c.Classifier.projection != nil {
		fields[policy.FieldTool] = c.attributes.arguments.selectMessage(p, m)
	}
	if c.Endpoint.SpeaksMCP {
		fields[policy.FieldClass] = string(p.ClassOf(m.Method, fields[policy.FieldTool]))
	}
}

// Field returns the text of a built-in field other than ip and has. It is empty if the field is absent.
func (c *Call) Field(field policy.Field) string { return c.attributes.fields[field] }

// AppendAttemptBuckets appends the stage's before_auth buckets that match.
func (c *Call) AppendAttemptBuckets(buckets []*policy.Bucket) []*policy.Bucket {
	return c.appendBuckets(buckets, c.Classifier.attemptBuckets[c.Endpoint.Index])
}

// AppendCallBuckets appends the stage's other buckets that match.
func (c *Call) AppendCallBuckets(buckets []*policy.Bucket) []*policy.Bucket {
	return c.appendBuckets(buckets, c.Classifier.callBuckets[c.Endpoint.Index])
}
