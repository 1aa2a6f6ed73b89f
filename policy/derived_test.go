package policy_test

import (
	"testing"

	"github.com/tidwall/gjson"

	"github.com/mcplimit/mcplimit/internal/policydoc"
)

// testdata/errors.txt has the names that do collide.
func TestDerivedBuckets_NameWithoutCollisionLoads(t *testing.T) {
	for name, buckets := range map[string]string{
		"other_per_address":          `"other": {"limit": 1, "per": "caller"}`,
		"oauth_per_address":          `"oauth": {"limit": 1}`,
		"submission_new":             `"submission": {"limit": 1}`,
		"submission_per_address":     `"submission": {"callers_per_address": 0}`,
		"submission_new_per_address": `"submission": {"enabled": false}`,
		"catalog_per_address":        `"catalog": {"per": "ip"}`,
		"unfinished_bodies_new":      `"unfinished_bodies": {"limit": 1, "enabled": false}`,
	} {
		p := mustLoad(t, `{"buckets": {"`+name+`": {"limit": 1}, `+buckets+`}}`)
		if p.Bucket(name) == nil {
			t.Errorf("%s beside %s: the bucket is missing", name, buckets)
		}
	}
}

// testdata/errors.txt has the same keys written by the user.
func TestLoad_IgnoresInapplicableInheritedKey(t *testing.T) {
	for document, key := range map[string]string{
		`{"buckets": {"catalog": {"per": "ip"}}}`:                                     "buckets.catalog.callers_per_address",
		`{"identities": {"caller": "ip"}}`:                                            "buckets.status.callers_per_address",
		`{"buckets": {"attempts": {"before_auth": false, "refund_verified": false}}}`: "buckets.attempts.count",
	} {
		p := mustLoad(t, document)
		if gjson.GetBytes(policydoc.Marshal(p), key).Exists() {
			t.Errorf("%s: the merged document has %s", document, key)
		}
		if snapshotPolicy(t, mustLoad(t, string(policydoc.Marshal(p)))) != snapshotPolicy(t, p) {
			t.Errorf("%s: the merged document loads as a different policy: %s", document, policydoc.Marshal(p))
		}
	}
}
