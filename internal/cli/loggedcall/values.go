package loggedcall

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/internal/telemetry"
	"github.com/mcplimit/mcplimit/policy"
)

// Resolver recovers the texts of an identity's value from its label. A policy matches a verified value by its text,
// which the log has only for log_identities. So the resolver also searches the texts that the policy names: it takes
// the one that hashes to the label, or else ones that put the caller in the logged tier and override.
type Resolver struct {
	// textsByLabel has each text that a tier or an override compares an identity with.
	textsByLabel map[classify.Label][]string
	// tierTexts and overrideTexts have the texts that a logged tier or override implies.
	tierTexts, overrideTexts map[identityKey][]string
}

// identityKey pairs an identity with the name of a tier, or with a text.
type identityKey struct {
	name     string
	identity *policy.Identity
}

// Hints is what is known of a value besides its label. Any field may be empty.
type Hints struct {
	// Address is the client's.
	Address netip.Addr
	// Limit and Value are the identity's fields in the log, such as org_limit and org_value.
	Limit, Value   string
	Tier, Override string
}

// NewResolver returns a resolver for the identities of p. secret is the value of p's secret, or empty if unknown.
func NewResolver(p *policy.Policy, secret string) *Resolver {
	r := &Resolver{
		textsByLabel:  map[classify.Label][]string{},
		tierTexts:     selectImpliedTexts(p.Tiers),
		overrideTexts: selectImpliedTexts(p.Overrides),
	}
	if secret == "" {
		return r
	}
	for _, tier := range slices.Concat(p.Tiers, p.Overrides) {
		for _, condition := range slices.Concat(tier.Match...) {
			for _, text := range listComparedTexts(condition) {
				r.textsByLabel[computeVerifiedLabel(secret, text)] = []string{text}
			}
		}
	}
	return r
}

// Resolve returns the value of identity that has label.
func (r *Resolver) Resolve(identity *policy.Identity, label classify.Label, hints *Hints) Value {
	value := Value{Identity: identity, Label: label}
	switch {
	case label.Prefix == policy.VerifiedLabel:
		value.Texts = r.findVerifiedTexts(identity, label, hints)
	case label.Prefix == policy.AddressLabel && hints.Address.IsValid():
		value.Texts = []string{hints.Address.String()}
	}
	return value
}

func (r *Resolver) findVerifiedTexts(identity *policy.Identity, label classify.Label, hints *Hints) []string {
	if hints.Limit != "" {
		return []string{hints.Limit}
	}
	if hints.Value != "" {
		texts := strings.Split(hints.Value, telemetry.ItemSeparator)
		if len(texts) > 1 {
			texts = append(texts, hints.Value) // it may be one text that contains the separator
		}
		return texts
	}
	if texts := r.textsByLabel[label]; texts != nil {
		return texts
	}
	return slices.Concat(
		r.tierTexts[identityKey{hints.Tier, identity}], r.overrideTexts[identityKey{hints.Override, identity}])
}

// selectImpliedTexts selects a matching text for each condition of each tier; a pattern matches its own text. It
// prefers a text that no earlier tier has, which could put the caller in that tier.
func selectImpliedTexts(tiers []*policy.Tier) map[identityKey][]string {
	selected := map[identityKey][]string{}
	seen := map[identityKey]bool{}
	for _, tier := range tiers {
		for _, condition := range slices.Concat(tier.Match...) {
			texts := listComparedTexts(condition)
			if len(texts) == 0 {
				continue
			}
			isUnseen := func(text string) bool { return !seen[identityKey{text, condition.Identity}] }
			key := identityKey{tier.Name, condition.Identity}
			selected[key] = append(selected[key], texts[max(slices.IndexFunc(texts, isUnseen), 0)])
			for _, text := range texts {
				seen[identityKey{text, condition.Identity}] = true
			}
		}
	}
	return selected
}

// listComparedTexts returns the patterns, other than labels, that condition compares a verified value with.
func listComparedTexts(condition policy.Condition) (texts []string) {
	isVerified := func(s policy.Source) bool { return s.Kind.Verified() }
	if condition.Identity == nil || !slices.ContainsFunc(condition.Identity.Sources, isVerified) {
		return nil
	}
	for _, pattern := range condition.Patterns {
		if !policy.IsLabel(pattern.Text) {
			texts = append(texts, pattern.Text)
		}
	}
	return texts
}

// ListComparedIdentities returns the identities whose verified text match compares.
func ListComparedIdentities(match policy.Match) (identities []*policy.Identity) {
	for _, condition := range slices.Concat(match...) {
		if len(listComparedTexts(condition)) > 0 {
			identities = append(identities, condition.Identity)
		}
	}
	return identities
}
