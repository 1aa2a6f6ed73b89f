package explain

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
)

// ExplainNow is Explain at the current time, with a random seed and the policy's secret or a placeholder for it.
func ExplainNow(source *policyfile.Source, example Example) (*Explanation, error) {
	secret := cmp.Or(source.ResolveSecret(), policyfile.PlaceholderSecret)
	return Explain(source.Policy, Environment{Now: time.Now(), Seed: rand.Uint64(), Secret: secret}, example)
}
