package kubetest

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/mcplimit/mcplimit/e2e/harness"
)

// Page is the text of a page of the docs.
type Page string

// ReadPage reads a page, given relative to docs/.
func ReadPage(name string) Page { return Page(harness.Must(os.ReadFile(harness.Path("docs", name)))) }

// FindBlocks returns the code blocks of one language between a heading and the next.
func (p Page) FindBlocks(t *testing.T, heading, language string) (blocks []string) {
	t.Helper()
	_, section, _ := strings.Cut(string(p), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("the page has no %s under %q", language, heading)
	}
	return blocks
}
