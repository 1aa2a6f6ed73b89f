package lint

import (
	"strings"
	"testing"
)

func TestCheck_ScopeWithSpaceIsError(t *testing.T) {
	for claim, expectedError := range map[string]bool{"scope": true, "plan": false} {
		document := `{"identities": {"a": {"claims": "` + claim + `"}}, "tiers": [{"match": {"a": "x y"}, "base": 1}]}`
		diagnostic := runCheck(t, document, Input{}).FirstError()
		if (diagnostic != nil && strings.Contains(diagnostic.Message, "list of scopes")) != expectedError {
			t.Errorf("claim %s: got %v, expected an error: %t", claim, diagnostic, expectedError)
		}
	}
}
