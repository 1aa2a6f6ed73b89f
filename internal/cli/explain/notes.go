package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/lint"
	"github.com/mcplimit/mcplimit/policy"
)

// ListNotes returns notes on where a real proxy would differ from the explanation.
func ListNotes(source *policyfile.Source, example Example, e *Explanation) (notes []string) {
	p := source.Policy
	if source.IsEmpty() {
		notes = append(notes, lint.EmptyPolicyMessage)
	}
	if e.Endpoint == nil {
		return notes
	}
	switch {
	case p.Secret == policy.Secret{}:
		notes = append(notes,
			"The policy has no `secret`, so labels differ on every proxy and in every run of this command.")
	case source.IsSecretUnset():
		notes = append(notes, source.FormatUnsetSecretNote())
	}
	if p.Stage != policy.StageAll {
		notes = append(notes,
			fmt.Sprintf("The policy says `stage: %s`, so the other stage's buckets are left out.", p.Stage))
	}
	var hasGlobal, hasActualCost bool
	for _, charge := range e.Charges {
		hasGlobal = hasGlobal || charge.Bucket.IsGlobal()
		hasActualCost = hasActualCost || charge.Bucket.ActualCost != policy.ActualCostSource{}
	}
	if hasGlobal {
		notes = append(notes, "Global buckets were counted in memory; the rate limit service was not asked.")
	}
	if hasActualCost {
		notes = append(notes,
			"The cost shown is the one taken up front. The server's response may report an actual cost.")
	}
	return append(notes, listUnusedAttributeNotes(p, example, e)...)
}

// listUnusedAttributeNotes returns a note for each flag or token that did not affect the caller's identity.
func listUnusedAttributeNotes(p *policy.Policy, example Example, e *Explanation) (notes []string) {
	metadata := example.Auth.Metadata
	hasClaims := metadata[policy.JWTFilter] != nil
	for _, attribute := range []struct {
		flag    string
		present bool
		source  policy.SourceKind
	}{
		{"--claims", hasClaims, policy.SourceClaims},
		{"--metadata", len(metadata) > 1 || len(metadata) == 1 && !hasClaims, policy.SourceMetadata},
		{"--peer", example.Peer != "", policy.SourcePeer},
	} {
		hasSource := func(c Caller) bool { return c.Source == attribute.source }
		if attribute.present && !slices.ContainsFunc(e.Callers, hasSource) {
			notes = append(notes, "No identity that the policy uses took its value from "+attribute.flag+".")
		}
	}
	// Every JWT begins with eyJ, which is {" in base64.
	sendsJWT := strings.Contains(example.Headers.Get("authorization"), " eyJ")
	if sendsJWT && !hasClaims && slices.ContainsFunc(p.Identities, (*policy.Identity).TakesClaims) {
		notes = append(notes, "The token was not decoded. If your proxy verifies it, give its claims with --claims.")
	}
	return notes
}
