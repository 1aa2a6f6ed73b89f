package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/mcplimit/mcplimit/internal/lint"
)

const repositoryRoot = "../.."

// readPages returns the text of every Markdown page in the repository's root and under docs/, by its relative path.
func readPages(t *testing.T) map[string]string {
	t.Helper()
	root := os.DirFS(repositoryRoot)
	names := must(fs.Glob(root, "*.md"))
	err := fs.WalkDir(root, "docs", func(name string, _ fs.DirEntry, err error) error {
		if filepath.Ext(name) == ".md" {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	pages := map[string]string{}
	for _, name := range names {
		pages[name] = string(must(fs.ReadFile(root, name)))
	}
	for _, pattern := range []string{"README.md", "docs/guides/*", "docs/reference/*", "docs/design/*"} {
		if !slices.ContainsFunc(names, func(name string) bool { return must(filepath.Match(pattern, name)) }) {
			t.Fatalf("no page matches %s", pattern)
		}
	}
	return pages
}

// readCurrentPages is readPages without the changelog, whose examples may be for an earlier version.
func readCurrentPages(t *testing.T) map[string]string {
	t.Helper()
	pages := readPages(t)
	delete(pages, "CHANGELOG.md")
	return pages
}

// requireChecked fails for each kind of item whose count is 0, since the pattern that finds it then checks nothing.
func requireChecked(t *testing.T, counts map[string]int, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		if counts[kind] == 0 {
			t.Errorf("found no %s to check", kind)
		}
	}
}

var (
	yamlBlock      = regexp.MustCompile("(?ims)^( *)```ya?ml[^\n]*\n(.*?)^ *```")
	casesFor       = regexp.MustCompile(`^# Cases for the (\S+) preset\n`)
	customResource = regexp.MustCompile(`(?m)^apiVersion: \S+\.(istio|envoyproxy)\.io/`)
)

// A YAML example is one of three things: a policy, or config that holds one, which must pass check;
// cases that begin "# Cases for the NAME preset", which must pass test; or another resource of Istio or
// Envoy Gateway, which e2e/manifests validates against its CRD.
func TestDocs_YAMLExamples(t *testing.T) {
	counts := map[string]int{}
	for page, text := range readCurrentPages(t) {
		for _, block := range yamlBlock.FindAllStringSubmatch(text, -1) {
			indent := block[1]
			example := strings.ReplaceAll("\n"+block[2], "\n"+indent, "\n")[1:]
			kind, line := "policy", "check -"
			if preset := casesFor.FindStringSubmatch(example); preset != nil {
				kind, line = "file of cases", "test "+preset[1]+" -"
			}
			got := runCommand(t, example, line)
			if indent == "" && customResource.MatchString(example) && got.contains("no policy here") {
				kind = "custom resource"
			} else if got.code != 0 {
				t.Errorf("%s: %s in:\n%s", page, got.stdout+got.stderr, example)
			}
			counts[kind]++
		}
	}
	requireChecked(t, counts, "policy", "file of cases", "custom resource")
}

var (
	// commandLine matches the command at the start of a line, after a pipe, or in a command substitution.
	commandLine = regexp.MustCompile(`(?m)(?:^ *(?:\$ )?|\| *|\$\()(?:dist/)?mcplimit ((?:\\\n|\$\w|[^\n|$])+)`)
	longFlag    = regexp.MustCompile(` --([a-z][a-z-]*)`)
	codeBlock   = regexp.MustCompile("(?ms)^ *```(?:sh|bash|console)\n.*?```")
)

func TestDocs_CommandFlagsExist(t *testing.T) {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	counts := map[string]int{}
	checkCommandLines := func(kind, location, text string) {
		for _, line := range commandLine.FindAllStringSubmatch(text, -1) {
			counts["command in "+kind]++
			cmd, _, err := root.Find(strings.Fields(line[1]))
			if err != nil || cmd == root && !strings.HasPrefix(line[1], "--") {
				t.Errorf("%s: no such command: %s", location, line[0])
				continue
			}
			for _, flag := range longFlag.FindAllStringSubmatch(line[1], -1) {
				counts["flag in "+kind]++
				if cmd.Flag(flag[1]) == nil && flag[1] != "help" {
					t.Errorf("%s: no flag --%s: %s", location, flag[1], line[0])
				}
			}
		}
	}
	for page, text := range readCurrentPages(t) {
		checkCommandLines("a page", page, strings.Join(codeBlock.FindAllString(text, -1), "\n"))
	}
	var checkHelp func(*cobra.Command)
	checkHelp = func(cmd *cobra.Command) {
		checkCommandLines("a help text", "help of "+cmd.CommandPath(), cmd.Example)
		for _, subcommand := range cmd.Commands() {
			checkHelp(subcommand)
		}
	}
	checkHelp(root)
	requireChecked(t, counts, "command in a page", "flag in a page", "command in a help text", "flag in a help text")
}

func TestDocs_ListsEveryWarning(t *testing.T) {
	reference := readPages(t)["docs/reference/command.md"]
	for _, name := range lint.Names {
		if !strings.Contains(reference, "\n| `"+string(name)+"` |") {
			t.Errorf("docs/reference/command.md has no row for the warning %s", name)
		}
	}
	requireChecked(t, map[string]int{"warning name": len(lint.Names)}, "warning name")
}

var (
	fencedBlock       = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan          = regexp.MustCompile("`[^`\n]*`")
	linkTarget        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading           = regexp.MustCompile(`(?m)^#{1,6} +(.+)$`)
	anchorPunctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// listAnchors returns the fragment that GitHub generates for each heading of a page.
func listAnchors(text string) (anchors []string) {
	occurrences := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(text, ""), -1) {
		title := strings.ToLower(strings.TrimSpace(linkTarget.ReplaceAllString(match[1], "")))
		anchor := strings.ReplaceAll(anchorPunctuation.ReplaceAllString(title, ""), " ", "-")
		occurrences[anchor]++
		if occurrences[anchor] > 1 {
			anchor += "-" + strconv.Itoa(occurrences[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

// Only relative links are checked, so the test needs no network.
func TestDocs_LinksResolve(t *testing.T) {
	counts := map[string]int{}
	for page, text := range readPages(t) {
		prose := codeSpan.ReplaceAllString(fencedBlock.ReplaceAllString(text, ""), "")
		for _, link := range linkTarget.FindAllStringSubmatch(prose, -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			if strings.Contains(file, ":") {
				continue
			}
			target := filepath.Join(repositoryRoot, page)
			if file != "" {
				counts["link to a file"]++
				target = filepath.Join(filepath.Dir(target), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: link to %s: %v", page, link[1], err)
			} else if anchor != "" && filepath.Ext(target) == ".md" {
				counts["link to a heading"]++
				if !slices.Contains(listAnchors(string(must(os.ReadFile(target)))), anchor) {
					t.Errorf("%s: link to %s: no heading has that anchor", page, link[1])
				}
			}
		}
	}
	requireChecked(t, counts, "link to a file", "link to a heading")
}
