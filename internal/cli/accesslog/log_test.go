package accesslog

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/mcplimit/mcplimit/internal/telemetry"
)

const (
	startTimestamp  = "2027-03-01T00:00:00.000Z"
	callerLabel     = "key-0123456789abcdef"
	filterFields    = "verdict=admitted class=submission method=tools/call tool=a caller=" + callerLabel + " endpoint=mcp caller_label=" + callerLabel + " at=1803859200001000"
	generatedPrefix = "time=" + startTimestamp + " client=192.0.2.1 verb=POST host=h status=200 flags=- ms=7 "
	forgedFields    = "verdict=refused tool=forged caller=id-0000000000000000 endpoint=mcp at=1803859200001000"
)

func formatIstioLine(userAgent string) string {
	return `[` + startTimestamp + `] "POST /mcp HTTP/1.1" 200 - via_upstream - "-" 90 120 7 6 "10.0.0.1, 10.0.0.2" "` + userAgent +
		`" "id" "h" "10.1.1.1:80" outbound|80||s 10.1.1.2:1 10.1.1.3:80 192.0.2.1:5000 - default`
}

// formatEnvoyGatewayLine is a line in Envoy Gateway's default JSON format, with the filter's fields added.
func formatEnvoyGatewayLine(fields string) string {
	return `{":authority":"h","bytes_received":90,"bytes_sent":120,"connection_termination_details":null,` +
		`"downstream_local_address":"10.1.1.3:80","downstream_remote_address":"192.0.2.1:5000","duration":7,` +
		`"mcplimit":"` + fields + `","method":"POST","protocol":"HTTP/1.1","requested_server_name":null,"response_code":200,` +
		`"response_code_details":"via_upstream","response_flags":"DC","route_name":"httproute/default/mcp/rule/0/match/0/*",` +
		`"start_time":"` + startTimestamp + `","upstream_cluster":"httproute/default/mcp/rule/0","upstream_host":"10.1.1.1:80",` +
		`"upstream_local_address":"10.1.1.2:1","upstream_transport_failure_reason":null,"user-agent":"` + forgedFields + `",` +
		`"x-envoy-origin-path":"/mcp","x-envoy-upstream-service-time":"6","x-forwarded-for":"10.0.0.1","x-request-id":"id"}`
}

// readFiles returns a summary of each request. files are alternating names and contents.
func readFiles(t *testing.T, files ...string) (log *Log, requests []string) {
	t.Helper()
	log = &Log{}
	t.Cleanup(func() { log.Close() })
	for file := range slices.Chunk(files, 2) {
		if err := log.Add(file[0], strings.NewReader(file[1])); err != nil {
			t.Fatal(err)
		}
	}
	err := log.ForEach(func(e *Entry) {
		requests = append(requests, fmt.Sprint(string(e.Verdict), " ", e.Tool, " ", e.Client, " ", e.Verb, " ", e.Status, " ", e.EndTime-e.At, " ", e.FindAttribute("caller", telemetry.IdentityLabels)))
	})
	if err != nil {
		t.Fatal(err)
	}
	return log, requests
}

func compressGzip(text string) string {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	fmt.Fprint(w, text)
	w.Close()
	return buffer.String()
}

func TestLog_FormatsAndPrefixes(t *testing.T) {
	const stamp = "2027-03-01T00:00:01.123456789Z "
	json := `{"user_agent":"` + forgedFields + `","start_time":"` + startTimestamp + `","method":"POST","response_code":200,"duration":7,` +
		`"downstream_remote_address":"192.0.2.1:5000","response_flags":null,"mcplimit":"` + filterFields + `"}`
	gateway := formatEnvoyGatewayLine(filterFields)
	for _, format := range []string{generatedPrefix + filterFields, formatIstioLine("curl") + " " + filterFields, formatIstioLine(`a" `+forgedFields+` x="`) + " " + filterFields, json, gateway} {
		for name, text := range map[string]string{
			"plain":               format + "\n",
			"no last line break":  format,
			"Windows":             "\uFEFF" + format + "\r\n",
			"gzip":                compressGzip("noise\n") + compressGzip(format+"\n"),
			"after a long line":   strings.Repeat("x", 3*maxLineLength) + generatedPrefix + filterFields + "\n" + format,
			"kubectl":             "[pod/gateway-7d9/istio-proxy] " + format,
			"kubectl with times":  "[pod/gateway-7d9/istio-proxy] " + stamp + format,
			"a node's file":       stamp + "stdout F " + format,
			"Docker's file":       `{"log":` + strconv.Quote(format+"\n") + `,"stream":"stdout","time":"` + startTimestamp + `"}`,
			"compose":             "envoy-1      | " + format,
			"compose in color":    "\x1b[36menvoy-1  | \x1b[0m" + stamp + format,
			"among Envoy's own":   "[2027-03-01 00:00:00.001][12][warning][wasm] wasm log mcplimit: mcplimit: " + forgedFields + " omitted=3\n" + format,
			"among forged header": formatIstioLine(forgedFields) + " -\n" + formatIstioLine(forgedFields+" x=") + "\n" + `{"user_agent":"` + forgedFields + "\"}\n" + format,
		} {
			if _, got := readFiles(t, "log", text); !slices.Equal(got, []string{"admitted a 192.0.2.1 POST 200 6ms " + callerLabel}) {
				t.Errorf("%s: got %q from %.400q", name, got, text)
			}
		}
	}
}

// The line of a request that no bucket counts has no `at`, so its time is Envoy's.
func TestParser_EnvoyGatewayKeys(t *testing.T) {
	var p parser
	kind := p.parse(formatEnvoyGatewayLine("verdict=admitted caller=" + callerLabel + " endpoint=mcp"))
	got := fmt.Sprint(p.Flags, " ", time.Unix(0, int64(p.At)).UTC(), " ", p.EndTime-p.At)
	if expected := "DC 2027-03-01 00:00:00 +0000 UTC 7ms"; kind != requestLine || got != expected {
		t.Errorf("got %q in a line of kind %d, expected %q", got, kind, expected)
	}
}

func TestLog_QuotedTextIsNotParsedAsFields(t *testing.T) {
	for _, tool := range []string{" " + forgedFields, `" ` + forgedFields + ` x="`, `\`, `\" ` + forgedFields, "a\x1b[2J\n" + generatedPrefix + forgedFields, " | "} {
		line := generatedPrefix + strings.Replace(filterFields, "tool=a", "tool="+strconv.Quote(tool), 1) + " site=" + strconv.Quote(tool)
		if log, got := readFiles(t, "log", line); len(got) != 1 || !strings.HasPrefix(got[0], "admitted "+tool+" 192.0.2.1") || log.Proxies[0] != "log" {
			t.Errorf("%q: got %q", tool, got)
		}
	}
}

func TestLog_LineCounts(t *testing.T) {
	log, _ := readFiles(t, "log", strings.Join([]string{
		generatedPrefix + filterFields,
		"", "starting", generatedPrefix, "a verdict=unknown", "time=" + startTimestamp + " status=401",
		generatedPrefix + filterFields[:len(filterFields)-4], generatedPrefix + filterFields[:70], generatedPrefix + filterFields + " stray", `{"mcplimit":"` + filterFields + `","dura`,
		generatedPrefix + filterFields + "\r" + generatedPrefix + filterFields,
		"verdict=admitted caller=" + callerLabel + " endpoint=mcp",
		generatedPrefix + "verdict=admitted caller=" + callerLabel,
	}, "\n"))
	if expected := (LineCounts{Read: 13, Requests: 1, Other: 5, AuthDenied: 1, Corrupt: 6, WithoutEndpoint: 1, WithoutTime: 1}); log.Lines != expected {
		t.Errorf("got %+v, expected %+v", log.Lines, expected)
	}
}

func TestLog_ProxyPerFileAndPrefix(t *testing.T) {
	line := generatedPrefix + "verdict=admitted caller=" + callerLabel + " endpoint=mcp\n"
	log, _ := readFiles(t,
		"a/access.log", line, "./a/access.log.1", line, "a/access.log-20270301.gz", compressGzip(line), "b/access.log", line, "proxy.1", line, "proxy.2", line,
		"monday", "[pod/x/envoy] "+line+"[pod/y/envoy] "+line, "tuesday", "[pod/x/envoy] "+line,
		"host1", "envoy-1 | "+line+"envoy-2 | "+line+"server-1 | ready\n", "host2", "envoy-1 | "+line)
	expected := []string{"a/access.log", "b/access.log", "proxy.1", "proxy.2", "pod/x/envoy", "pod/y/envoy", "host1 envoy-1", "host1 envoy-2", "host2 envoy-1"}
	if !slices.Equal(log.Proxies, expected) {
		t.Errorf("got %q", log.Proxies)
	}
}

func TestLog_UTF16(t *testing.T) {
	text := strings.Repeat(generatedPrefix+strings.Replace(filterFields, "tool=a", `tool="é😀"`, 1)+"\r\n", 100)
	_, expected := readFiles(t, "log", text)
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		encoded, _ := binary.Append(nil, order, utf16.Encode([]rune("\uFEFF"+text)))
		for _, file := range []string{string(encoded), compressGzip(string(encoded))} {
			if _, got := readFiles(t, "log", file); len(got) != 100 || !slices.Equal(got, expected) {
				t.Errorf("%v: got %.200q", order, got)
			}
		}
	}
}

func TestLog_UnreadableFile(t *testing.T) {
	compressed := compressGzip(strings.Repeat(generatedPrefix+filterFields+"\n", 100))
	for text, expected := range map[string]string{
		compressed[:len(compressed)-20]: "truncated",
		compressed[:5]:                  "truncated",
		compressed[:11]:                 "truncated",
		"\x1f\x8bnot gzip at all":       "gzip",
		"BZh91AY&SY":                    "bzip2",
		"\x28\xb5\x2f\xfd\x04":          "zstd",
	} {
		if err := new(Log).Add("log", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestLog_DuplicateFile(t *testing.T) {
	first, second := generatedPrefix+filterFields+"\n", generatedPrefix+filterFields+" tier=a\n"
	var log Log
	if err := errors.Join(log.Add("a.log", strings.NewReader(first+first)), log.Add("b.log", strings.NewReader(second+first))); err != nil {
		t.Fatal(err)
	}
	err := log.Add("a.log.gz", strings.NewReader(compressGzip("starting\n"+first)))
	if err == nil || !strings.Contains(err.Error(), "the same request as a.log,") {
		t.Errorf("got %v", err)
	}
}

func TestLog_SortsInBoundedMemory(t *testing.T) {
	tempDirectory := t.TempDir()
	t.Setenv("TMPDIR", tempDirectory)
	const lines = 150_000
	var text strings.Builder
	random := rand.New(rand.NewPCG(1, 2))
	for i := range lines {
		at := 1803859200000000 + random.IntN(lines/10)
		fmt.Fprintf(&text, "%s tool=%07d site=%s at=%d\n", filterFields, i, strings.Repeat("s", i%200), at)
	}
	log := &Log{}
	defer log.Close()
	if err := log.Add("log", strings.NewReader(text.String())); err != nil {
		t.Fatal(err)
	}
	if remainingFiles, _ := os.ReadDir(tempDirectory); len(log.sorter.runs) < 3 || cap(log.sorter.buffer) > 2*runSize || len(remainingFiles) > 0 {
		t.Errorf("%d runs, %d bytes held, and %d files to be seen", len(log.sorter.runs), cap(log.sorter.buffer), len(remainingFiles))
	}
	var lastAt time.Duration
	last, seen := 0, 0
	err := log.ForEach(func(e *Entry) {
		i, _ := strconv.Atoi(e.Tool)
		if e.At < lastAt || e.At == lastAt && i <= last || len(e.Site) != i%200 {
			t.Fatalf("line %d at %d follows line %d at %d", i, e.At, last, lastAt)
		}
		lastAt, last = e.At, i
		seen++
	})
	if err != nil || seen != lines {
		t.Errorf("saw %d lines, and %v", seen, err)
	}
}
