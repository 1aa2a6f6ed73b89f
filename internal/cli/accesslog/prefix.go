package accesslog

import (
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// proxyID identifies the proxy that wrote a line.
type proxyID struct{ file, container string }

func (o proxyID) String() string { return strings.TrimSpace(o.file + " " + o.container) }

// rotationSuffix matches what logrotate and the kubelet append to the name of a rotated log.
var rotationSuffix = regexp.MustCompile(`(\.log)[.-][\d.-]+$`)

// trimRotationSuffix returns the name that all the rotated files of one log share.
func trimRotationSuffix(file string) string {
	return rotationSuffix.ReplaceAllString(strings.TrimSuffix(filepath.Clean(file), ".gz"), "$1")
}

var ansiColors = regexp.MustCompile(`\x1b\[[\d;]*m`)

// cutPrefixes removes what kubectl, Docker Compose or a container runtime has put ahead of a line.
func cutPrefixes(file, line string) (proxy proxyID, rest string) {
	// Docker's own files, named *-json.log, wrap each line in an object.
	if strings.HasPrefix(line, `{"log":"`) {
		return proxyID{file: file}, strings.TrimSpace(gjson.Get(line, "log").Str)
	}
	if strings.HasPrefix(line, "\x1b") {
		line = ansiColors.ReplaceAllString(line, "")
	}
	word, rest, _ := strings.Cut(line, " ")
	// A pod's name is unique, but a Compose project has the same container names on every host.
	if strings.HasPrefix(word, "[pod/") {
		return proxyID{container: strings.Trim(word, "[]")}, cutTimestamp(rest)
	}
	if rest, isCompose := strings.CutPrefix(strings.TrimLeft(rest, " "), "| "); isCompose {
		return proxyID{file: file, container: word}, cutTimestamp(rest)
	}
	return proxyID{file: file}, cutTimestamp(line)
}

// cutTimestamp removes the time that --timestamps adds, or that begins each line of a pod's log on its node.
func cutTimestamp(line string) string {
	if line == "" || line[0] != '2' {
		return line
	}
	word, rest, _ := strings.Cut(line, " ")
	if _, err := time.Parse(time.RFC3339Nano, word); err != nil {
		return line
	}
	return strings.TrimPrefix(rest, "stdout F ")
}
