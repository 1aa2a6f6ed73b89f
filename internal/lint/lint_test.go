package lint

import (
	"slices"
	"testing"
	"time"

	"github.com/mcplimit/mcplimit/policy"
)

func runCheck(t *testing.T, policyJSON string, in Input) Result {
	t.Helper()
	loaded, err := policy.Load([]byte(policyJSON))
	if err != nil {
		t.Fatal(err)
	}
	in.Policy, in.JSON = loaded, []byte(policyJSON)
	result, err := Check(in)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestCheck_WarningNamesInOrder(t *testing.T) {
	const expiring = `{"shadow": true, "on_failure": "local", "overrides": {"match": {"ip": "10.0.0.1"}, "until": "2030-01-01"}}`
	until := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		in       Input
		expected []Name
	}{
		"policy alone":            {Input{}, []Name{Shadow, NoAuthFilter, NoEffect}},
		"auth filter":             {Input{AuthFilter: true}, []Name{Shadow, NoEffect}},
		"before until":            {Input{AuthFilter: true, Now: until.Add(-time.Nanosecond)}, []Name{Shadow, NoEffect}},
		"at until, with replicas": {Input{AuthFilter: true, Replicas: 2, Now: until}, []Name{Shadow, NoEffect, Replicas, Expired}},
	} {
		result := runCheck(t, expiring, c.in)
		var names []Name
		for _, diagnostic := range result.Diagnostics {
			names = append(names, diagnostic.Name)
		}
		if !slices.Equal(names, c.expected) || result.FirstError() != nil {
			t.Errorf("%s: got %v, expected the warnings %v", name, result.Diagnostics, c.expected)
		}
	}
}

// The loader ignores inherited keys that this policy makes inapplicable. That must not make the preset's buckets look
// like the user's, which would be reported for matching nothing on an http endpoint.
func TestCheck_NoWarningForUnchangedPresetBuckets(t *testing.T) {
	result := runCheck(t, `{"identities": {"caller": "ip"}, "endpoints": {"mcp": {"protocol": "http"}}}`, Input{})
	for _, diagnostic := range result.Diagnostics {
		if diagnostic.Name == NoEffect || diagnostic.Name == "" {
			t.Errorf("unexpected diagnostic: %v", diagnostic)
		}
	}
}

func TestCheck_ErrorHasPathAndNoName(t *testing.T) {
	diagnostic := runCheck(t, `{"buckets": {"catalog": {"cost": {"search": 5}}}}`, Input{}).FirstError()
	if diagnostic == nil || diagnostic.Name != "" || !slices.Equal(diagnostic.Path, policy.Path{"buckets", "catalog", "cost", "search"}) {
		t.Fatalf("got %#v", diagnostic)
	}
	if expected := "buckets.catalog.cost.search: " + diagnostic.Message; diagnostic.String() != expected {
		t.Errorf("got %q, expected %q", diagnostic, expected)
	}
}

func TestDiagnostic_StringRedactsPath(t *testing.T) {
	diagnostic := Diagnostic{Path: policy.Path{"buckets", "sk-live-hunter2"}, Message: "has no effect"}
	if expected := "buckets.(hidden): has no effect"; diagnostic.String() != expected {
		t.Errorf("got %q, expected %q", diagnostic, expected)
	}
}
