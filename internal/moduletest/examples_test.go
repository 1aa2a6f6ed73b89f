package moduletest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/internal/cli/explain"
	"github.com/mcplimit/mcplimit/internal/cli/policyfile"
	"github.com/mcplimit/mcplimit/internal/cli/policytest"
	"github.com/mcplimit/mcplimit/internal/emulator"
	"github.com/mcplimit/mcplimit/internal/lint"
)

const examplesDirectory = "../../envoy/examples"

func readExample(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(examplesDirectory, name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// Each NAME.yaml has a NAME.cases.yaml that shows what its comments claim. Either without the other fails.
func TestExamples_PassTheirCases(t *testing.T) {
	files, err := os.ReadDir(examplesDirectory)
	if err != nil || len(files) == 0 {
		t.Fatalf("found no examples: %v", err)
	}
	for _, file := range files {
		if name, isCases := strings.CutSuffix(file.Name(), ".cases.yaml"); isCases {
			readExample(t, name+".yaml")
			continue
		}
		t.Run(file.Name(), func(t *testing.T) {
			runCases(t, file.Name(), strings.TrimSuffix(file.Name(), ".yaml")+".cases.yaml")
		})
	}
}

// readSpendsFromMetrics replaces policytest.InspectSpends, which cannot read the memory of the built module.
func readSpendsFromMetrics(proxy *explain.Proxy, request explain.Example) (*emulator.Stream, []string) {
	before := proxy.Scrape()
	stream := proxy.Send(request)
	return stream, listAdmittingBuckets(before, proxy.Scrape())
}

func runCases(t *testing.T, policyName, casesName string) {
	sources, err := policyfile.Parse(policyName, readExample(t, policyName))
	if err != nil {
		t.Fatal(err)
	}
	// The other warnings are about a deployment, which an example does not have.
	policyWarnings := []lint.Name{lint.NoEffect, lint.PossibleCredential}
	for _, warning := range sources[0].Warnings {
		if slices.Contains(policyWarnings, warning.Name) || warning.Name == lint.NoAuthFilter && warning.Path != nil {
			t.Errorf("%s: %v", policyName, warning)
		}
	}
	file, err := policytest.Read(casesName, readExample(t, casesName), sources[0])
	if err != nil {
		t.Fatal(err)
	}
	results, err := file.Run(explain.Runtime{Engine: engine, Workers: 2}, "", readSpendsFromMetrics)
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range results {
		if result.Failure != nil {
			t.Errorf("%s:%d: %+v", casesName, result.Line, *result.Failure)
		}
	}
}

// A cases file cannot read metrics, which this example tells its reader to watch.
func TestExamples_ShadowMetrics(t *testing.T) {
	g := startGateway(t, string(readExample(t, "shadow.yaml")), holdHeaders)
	g.requireAdmitted(121, newToolCall("a").withKey("k"))
	g.checkMetrics(map[string]int{"bucket_calls_total;bucket=submission;outcome=would_refuse": 1})
}
