package policy_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/policy"
)

// readErrorCases reads testdata/errors.txt: a policy on one line, its error on the next, and a blank line.
func readErrorCases(t testing.TB) (cases [][2]string) {
	text, err := os.ReadFile("testdata/errors.txt")
	if err != nil {
		t.Fatal(err)
	}
	for errorCase := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		document, expected, _ := strings.Cut(errorCase, "\n")
		cases = append(cases, [2]string{document, expected})
	}
	return append(cases,
		[2]string{"{\n\n'a': 1}", `not valid JSON at line 3, byte 4: invalid character '\'' at start of value`},
		[2]string{"{\"replies\": {\"r\": {\"body\": \"caf\xe9\"}}}", "not valid UTF-8"},
		[2]string{`{"name": "` + strings.Repeat("é", 99) + `"}`, `name: the name "` + strings.Repeat("é", 40) + `…" must be 1 to 64 letters, digits, _ or -`},
	)
}

func TestLoad_ErrorHasPath(t *testing.T) {
	for _, errorCase := range readErrorCases(t) {
		_, err := policy.Load([]byte(errorCase[0]))
		if policyErr, ok := errors.AsType[*policy.Error](err); !ok || policyErr.Error() != errorCase[1] {
			t.Errorf("%s\ngot      %v\nexpected %s", errorCase[0], err, errorCase[1])
		}
	}
}
