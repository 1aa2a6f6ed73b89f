package moduletest

import (
	"fmt"
	"testing"

	"github.com/mcplimit/mcplimit/classify"
	"github.com/mcplimit/mcplimit/policy"
)

func TestBlockingTier_OverrideCannotRaiseLimit(t *testing.T) {
	newCall := func(user string) request {
		return newToolCall("a").withClaims(`{"sub":"` + user + `","org_id":"acme"}`)
	}
	for _, block := range []string{`limits: {"*": 0}`, `limits: {"*": 0, submission: 0}`, `limits: {"*": 0, session: 5}`, "base: 0"} {
		for _, override := range []string{"limits: {submission: 1000}", `limits: {"*": unlimited}`, "base: 500"} {
			g := startGateway(t, `
identities: {org: {claims: org_id}}
tiers: [{name: blocked, match: {caller: ann}, `+block+`}]
overrides: [{name: acme-trial, match: {org: acme}, `+override+`}]`)
			g.requireRejected(newCall("ann"), "submission").requireFields(fields{"retry-after": nil, "log.tier": "blocked"})
			g.requireAdmitted(121, newCall("bob"))
		}
	}
}

func TestBlockingTier_OverrideRaisesOtherLimits(t *testing.T) {
	for _, limits := range []string{"{submission: 0}", `{"*": 0, submission: 1}`} {
		g := startGateway(t, `
tiers: [{name: free, match: {caller: ann}, limits: `+limits+`}]
overrides: [{match: {caller: ann}, limits: {submission: 3}}]`)
		g.requireRemaining(3, newToolCall("a").withUser("ann"), "submission")
	}
}

const labelSecret = "0123456789abcdef"

func computeKeyLabel(key string) string {
	var hasher classify.Hasher
	hasher.SetKeys([2]uint64{}, labelSecret)
	return hasher.ComputeDigest(policy.CredentialLabel, []string{key}).Label.String()
}

func TestBlockingTier_KeyLabelMatchesVerifiedKey(t *testing.T) {
	forEachStageLayout(t, func(t *testing.T, layout option) {
		for _, section := range []string{"tiers", "overrides"} {
			for _, otherCount := range []int{0, 20} { // a long list is indexed
				document := "secret: " + labelSecret + "\n" + section + ":\n"
				for i := range otherCount + 1 {
					document += fmt.Sprintf("- {match: {caller: %s}, limits: {'*': 0}}\n", computeKeyLabel(fmt.Sprint("leaked", i)))
				}
				g := startGateway(t, "secret: "+labelSecret, layout)
				call := newToolCall("a").withExtAuthz(`{"account":"acme"}`)
				g.requireAdmitted(1, call.withKey("leaked0")) // an accepted key is not charged to attempts
				g.reloadPolicy(document)

				g.requireRejected(call.withKey("leaked0"), "submission")
				g.requireRejected(call.withHeader("x-api-key", "leaked0"), "submission")
				g.requireAdmitted(1, call.withKey("other"))
				for _, r := range []request{
					call.withKey("other").withHeader("x-api-key", "leaked0"), call.withKey("1,2,3").withHeader("x-api-key", "leaked0"),
				} {
					g.roundTrip(r).requireFields(fields{"reached_upstream": false})
				}
			}
		}
	})
}

func TestTier_VerifiedCallerCannotChooseTierByKey(t *testing.T) {
	for _, limits := range []string{`{"*": unlimited}`, `{"*": 0, submission: 9}`, "{catalog: 0}"} {
		g := startGateway(t, fmt.Sprintf(`
secret: %s
tiers: [{match: {caller: %s}, limits: %s}, {match: {caller: ann}, limits: {submission: 1}}]`, labelSecret, computeKeyLabel("k"), limits))
		g.requireRemaining(1, newToolCall("a").withUser("ann").withHeader("x-api-key", "k"), "submission")
	}
}
